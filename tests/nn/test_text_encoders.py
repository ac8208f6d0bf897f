"""Loading and pooling of Hugging Face text models."""

import json
import shutil

import huggingface_hub
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from support.paths import load_json
from support.stubs import write_tiny_bert

from espnet_plugins import CfsrError
from espnet_plugins.downloads.huggingface import get_sentence_model_identity
from espnet_plugins.nn.huggingface.sentence_encoder import SentenceEncoder, embed_sentences
from espnet_plugins.nn.huggingface.text_encoder import TextEncoder

SENTENCES = ["rain", "A dog barks in a yard", "wind blows", "a bell rings " * 9]
HIDDEN_SIZE = 16  # of the tiny BERT
DENSE_SIZE = 5


@pytest.fixture
def bert_directory(tmp_path):
    return write_tiny_bert(tmp_path / "bert")


def save_sentence_transformer(bert_directory, pooling_mode, has_dense_layer=False):
    """Save a model with sentence-transformers. Return its directory and its own embeddings."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    layers = [
        modules.Transformer(str(bert_directory), max_seq_length=24),
        modules.Pooling(HIDDEN_SIZE, pooling_mode),
    ]
    if has_dense_layer:
        layers += [modules.Dense(HIDDEN_SIZE, DENSE_SIZE), modules.Normalize()]
    model = SentenceTransformer(modules=layers, device="cpu")
    directory = bert_directory.parent / "sentences"
    model.save(str(directory), create_model_card=False)
    return directory, model.encode(SENTENCES, normalize_embeddings=True)


@pytest.mark.parametrize(
    ("pooling_mode", "has_dense_layer"),
    [
        ("cls", False),
        ("max", False),
        ("mean", False),
        ("weightedmean", False),
        ("lasttoken", False),
        (["mean_sqrt_len_tokens", "cls"], False),
        ("cls", True),
    ],
)
def test_sentence_encoder_with_each_pooling_mode_matches_sentence_transformer(
    bert_directory, pooling_mode, has_dense_layer
):
    directory, expected = save_sentence_transformer(bert_directory, pooling_mode, has_dense_layer)
    assert embed_sentences(str(directory), SENTENCES) == pytest.approx(expected, abs=1e-5)
    encoder = SentenceEncoder(str(directory))
    assert encoder.output_size == expected.shape[1]
    assert encoder.state_dict().keys() == TextEncoder(str(bert_directory)).state_dict().keys()


def test_sentence_encoder_with_legacy_pooling_config_matches_sentence_transformer(bert_directory):
    directory, expected = save_sentence_transformer(bert_directory, "cls")
    original_identity = get_sentence_model_identity(str(directory))
    legacy_config = {
        "word_embedding_dimension": HIDDEN_SIZE,
        "pooling_mode_cls_token": True,
        "pooling_mode_mean_tokens": False,
    }
    (directory / "1_Pooling/config.json").write_text(json.dumps(legacy_config))
    assert embed_sentences(str(directory), SENTENCES) == pytest.approx(expected, abs=1e-5)
    assert get_sentence_model_identity(str(directory)) != original_identity


@torch.no_grad()
def test_text_encoder_with_cls_pooling_config_uses_mean_pooling(bert_directory):
    directory, _ = save_sentence_transformer(bert_directory, "cls")
    actual = F.normalize(TextEncoder(str(directory)).eval()(["rain"]))
    expected = embed_sentences(str(bert_directory), ["rain"])
    assert actual.numpy() == pytest.approx(expected, abs=1e-6)


def test_sentence_encoder_with_unsupported_module_raises(bert_directory):
    modules = [{"type": "sentence_transformers.models.CNN", "path": ""}]
    (bert_directory / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(CfsrError, match="module type CNN is not supported"):
        SentenceEncoder(str(bert_directory))


def test_sentence_encoder_with_custom_activation_raises(bert_directory):
    directory, _ = save_sentence_transformer(bert_directory, "cls", has_dense_layer=True)
    config_path = directory / "2_Dense/config.json"
    config = load_json(config_path) | {"activation_function": "my_package.Swish"}
    config_path.write_text(json.dumps(config))
    with pytest.raises(CfsrError, match=r"2_Dense: activation_function .*my_package\.Swish"):
        SentenceEncoder(str(directory))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({}, "cannot be loaded as Dense"),
        ({"linear.weight": torch.full((DENSE_SIZE, HIDDEN_SIZE), torch.nan)}, "not finite"),
    ],
)
def test_sentence_encoder_with_invalid_dense_weights_raises(bert_directory, weights, message):
    directory, _ = save_sentence_transformer(bert_directory, "cls", has_dense_layer=True)
    bias = {"linear.bias": torch.zeros(DENSE_SIZE)}
    save_file(weights | bias, directory / "2_Dense/model.safetensors")
    with pytest.raises(CfsrError, match=f"2_Dense: .*{message}"):
        SentenceEncoder(str(directory))


@pytest.mark.parametrize("unrelated_file", [None, "other.model"])
def test_text_encoder_without_tokenizer_file_raises(bert_directory, unrelated_file):
    (bert_directory / "tokenizer.json").unlink()
    if unrelated_file:
        (bert_directory / unrelated_file).touch()
    with pytest.raises(CfsrError, match=r"bert: .*(?i:tokenizer)"):
        TextEncoder(str(bert_directory))


@pytest.mark.parametrize("is_online", [True, False])
def test_text_encoder_with_uncached_tokenizer_downloads_it_or_raises(
    bert_directory, tmp_path, monkeypatch, is_online
):
    cache_directory = tmp_path / "cache"
    shutil.copytree(bert_directory, cache_directory, ignore=shutil.ignore_patterns("token*"))

    def download_snapshot(name, local_files_only, **options):
        if local_files_only:
            return cache_directory
        if not is_online:
            raise OSError("no network")
        return shutil.copytree(bert_directory, cache_directory, dirs_exist_ok=True)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    if is_online:
        assert TextEncoder("some/bert").compute_unknown_fraction(["rain", "wind"]) == 0
    else:
        with pytest.raises(CfsrError, match=r"some/bert: neither .*no network"):
            TextEncoder("some/bert")


def test_compute_unknown_fraction_with_mixed_scripts_counts_words(bert_directory):
    encoder = TextEncoder(str(bert_directory))
    assert encoder.compute_unknown_fraction(["rain", "дождь", "雨", "a-dog"]) == 0.75
