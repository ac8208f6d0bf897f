"""The shipped configs on real recordings."""

import shutil

import pytest
import torch
from support.paths import load_json
from support.recipe import write_overfitting_corpus

from espnet_plugins import Audio2Text
from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.tables.captions import read_captions, read_predictions, write_captions
from espnet_plugins.text.normalizer import normalize_caption

PAPER_SYSTEMS = ["pann_gru", "pann_transformer", "atcnn_gru", "atcnn_transformer"]


def select_subset(corpus_directory, output_directory, clips_per_split):
    """Return a corpus of evenly spaced clips, or the full one if `clips_per_split` is None."""
    if clips_per_split is None:
        return corpus_directory
    for split in SPLITS:
        rows = list(read_captions(get_captions_path(corpus_directory, split)).items())
        subset = dict(rows[:: len(rows) // clips_per_split][:clips_per_split])
        write_captions(get_captions_path(output_directory, split), subset)
        (output_directory / split).symlink_to(corpus_directory / split)
    return output_directory


def read_evaluation_predictions(recipe):
    return read_predictions(recipe.experiment_directory / "decode_evaluation/predictions.csv")


@pytest.mark.parametrize(
    ("system", "clips_per_split"),
    [
        ("atcnn_transformer", 2),
        *(pytest.param(system, None, marks=pytest.mark.slow) for system in PAPER_SYSTEMS),
    ],
)
def test_paper_system_fine_tunes_pretrained_encoder_and_decodes(
    system, clips_per_split, recipe, real_data, stub_weights, monkeypatch
):
    for variable, path in stub_weights.items():
        monkeypatch.setenv(variable, path)
    corpus = select_subset(real_data / "clotho_mini", recipe.directory / "subset", clips_per_split)
    train_args = "--max_epoch 1 --num_iters_per_epoch 2 --batch_size 2"
    options = ["--config", f"conf/paper/{system}.yaml", "--train_args", train_args]
    recipe.run("--corpus", corpus, *options, "--tag", "tiny", "--stop_stage", 8)

    predictions = read_evaluation_predictions(recipe)
    assert list(predictions) == list(read_captions(get_captions_path(corpus, "evaluation")))
    assert all(predictions.values())
    # Both stub checkpoints hold the same values.
    pretrained = torch.load(stub_weights["ATCNN_WEIGHTS"])["features.9.3.weight"]
    mean_change = (recipe.load_weights()["encoder.convs.7.weight"] - pretrained).abs().mean()
    assert 0 < mean_change < 0.3 * pretrained.abs().mean()


@pytest.mark.parametrize(
    "decoder", ["attention_gru", pytest.param("cached_transformer", marks=pytest.mark.slow)]
)
def test_decoder_overfits_four_clips(decoder, recipe, real_data):
    corpus = recipe.directory / "four_clips"
    captions = write_overfitting_corpus(real_data / "clotho_mini", corpus)
    recipe.update_config(
        decoder=decoder,
        decoder_conf={"hidden_size": 64, "dropout_rate": 0},
        encoder_conf={"channels": [4, 4, 8, 32], "dropout_rate": 0},
        specaug=None,
        optim_conf={"lr": 0.005},
        scheduler_conf={"final_lr": 0.001},
        num_iters_per_epoch=50,
        max_epoch=2,
    )
    recipe.run("--corpus", corpus, "--proxy_weight", 0, "--tag", "tiny", "--stop_stage", 8)
    expected = {name: normalize_caption(caption) for name, caption in captions.items()}
    assert read_evaluation_predictions(recipe) == expected


@pytest.mark.slow
@pytest.mark.parametrize("clips_per_split", [2, None])
def test_frozen_whisper_trains_and_packs_self_contained_model(
    clips_per_split, recipe, real_data, monkeypatch
):
    corpus = select_subset(real_data / "esc10", recipe.directory / "subset", clips_per_split)
    options = ["--config", "conf/whisper.yaml", "--train_args", "--max_epoch 3", "--tag", "tiny"]
    recipe.run("--corpus", corpus, *options)
    experiment = recipe.experiment_directory
    history = load_json(experiment / "history.json")
    assert history[-1]["train_loss_ce"] < history[0]["train_loss_ce"]

    name, expected_caption = read_evaluation_predictions(recipe).popitem()
    audio_path = corpus / "evaluation" / name
    archive_path = shutil.move(experiment / "model.zip", recipe.directory.parent)
    expected_features = Audio2Text.from_pretrained(experiment).extract_features(audio_path)
    monkeypatch.delattr("espnet_plugins.nn.huggingface.loading.resolve_model_directory")
    audio2text = Audio2Text.from_pretrained(archive_path)
    assert audio2text(audio_path) == expected_caption
    torch.testing.assert_close(audio2text.extract_features(audio_path), expected_features)
