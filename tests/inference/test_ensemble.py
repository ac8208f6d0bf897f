"""Ensembles against plain loops and single models, and as packed models."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soxr
import torch
from support.tiny_model import build_tiny_model

from espnet_plugins import Audio2Text, CfsrError
from espnet_plugins.cli.main import main
from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.corpora.identity import AudioIdentity
from espnet_plugins.inference.loading.archive import pack_model, read_packed_model
from espnet_plugins.inference.loading.ensemble import build_ensemble
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.inference.loading.training_audio import (
    TRAINING_AUDIO_FILE,
    build_training_audio,
    collect_training_audio,
)
from espnet_plugins.inference.search.predictors import build_predictor
from espnet_plugins.inference.search.sampling import sample_captions
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.ensemble import average_distributions
from espnet_plugins.models.frontends.log_mel import LogMelFrontend
from espnet_plugins.models.registry import DECODERS, ENCODERS, FRONTENDS, build_networks
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.training.fine_tuning import build_fallback, parse_fine_tuning_settings

TINY_MODEL = build_tiny_model()
TOKENS = TINY_MODEL.config.token_list
END_ID = len(TOKENS) - 1
FEATURE_SIZE = TINY_MODEL.config.input_size
SAMPLE_RATE_HZ = 32_000
SAMPLING_TEMPERATURE = 0.85
CNN_ENCODER = ComponentConfig("cnn10", {"channels": [4, 6], "pretrained": None})


def build_member(seed, decoder_name="attention_gru", **changes):
    """Return a model with the tokens of `TINY_MODEL` and peaked, random distributions."""
    decoder_config = ComponentConfig(decoder_name, {"hidden_size": 16})
    config = replace(
        TINY_MODEL.config, decoder=DECODERS.resolve_defaults(decoder_config), **changes
    )
    config = replace(config, encoder=ENCODERS.resolve_defaults(config.encoder))
    torch.manual_seed(seed)
    encoder, decoder = build_networks(
        config.encoder, config.decoder, config.input_size, len(TOKENS)
    )
    decoder.output_layer.weight.data *= 3
    weights = torch.nn.ModuleDict({"encoder": encoder, "decoder": decoder}).state_dict()
    return replace(TINY_MODEL, source=Path(f"seed{seed}.zip"), config=config, weights=weights)


def build_member_with_other_frontend(seed):
    frontend_config = ComponentConfig("log_mel", {"n_mels": 12, "fs": 16_000, "fmax": 8000})
    return build_member(seed, frontend=FRONTENDS.resolve_defaults(frontend_config), input_size=12)


@pytest.fixture(scope="module")
def members():
    """Models whose encoders differ in their output size and frame rate."""
    return [
        build_member(1),
        build_member(2, "cached_transformer", encoder=CNN_ENCODER),
        build_member(3, "gated_lstm"),
    ]


@pytest.fixture(scope="module")
def base_model():
    return load_model("base:tags").with_search(beam_size=3, consensus_samples=8)


def generate_features():
    torch.manual_seed(0)
    return [3 * torch.randn(frame_count, FEATURE_SIZE) for frame_count in (9, 40, 5, 22)]


def generate_tags():
    torch.manual_seed(0)
    return list((3 * torch.randn(2, 1, NUM_AUDIOSET_CLASSES) - 10).sigmoid())


def generate_waveforms():
    generator = np.random.default_rng(0)
    return [generator.uniform(-0.3, 0.3, size).astype(np.float32) for size in (4000, 9000)]


def caption_features(model, features, **search):
    return list(Audio2Text(model.with_search(**search), "cpu").caption_features(features))


def assert_same_nbest_lists(actual_lists, expected_lists):
    for actual, expected in zip(actual_lists, expected_lists, strict=True):
        assert [caption for caption, _ in actual] == [caption for caption, _ in expected]
        assert dict(actual) == pytest.approx(dict(expected), abs=1e-5)


@torch.no_grad()
def compute_mean_probabilities(member_networks, member_features, prefix):
    """Return the distribution of the token after `prefix`, one member and one clip at a time."""
    total = 0
    for networks, features in zip(member_networks, member_features, strict=True):
        encoded, lengths, _ = networks.encoder(*pad_batch([features]))
        tokens = pad_batch([torch.tensor([END_ID, *prefix])])
        total += networks.decoder(encoded, lengths, *tokens)[0][0, -1].softmax(0)
    return total / len(member_networks)


def assert_scores_match_loops(nbest, models, member_features):
    member_networks = [model.build_networks() for model in models]
    assert nbest
    for caption, score in nbest:
        token_ids = [*map(TOKENS.index, caption.split()), END_ID]
        log_probabilities = [
            compute_mean_probabilities(member_networks, member_features, token_ids[:step])[token_id]
            .log()
            .item()
            for step, token_id in enumerate(token_ids)
        ]
        assert score == pytest.approx(np.mean(log_probabilities), abs=1e-4)


def test_average_distributions_keeps_impossible_tokens():
    first = torch.tensor([0.0, 0.0, 1.0])
    second = torch.tensor([0.0, 0.5, 0.5])
    average = average_distributions([first.log(), second.log()])
    assert average.exp().tolist() == pytest.approx([0, 0.25, 0.75])


def test_ensemble_beam_scores_match_loops(members):
    features = generate_features()
    for clip, nbest in zip(
        features, caption_features(build_ensemble(members), features), strict=True
    ):
        assert_scores_match_loops(nbest, members, [clip] * len(members))


@torch.no_grad()
def test_ensemble_samples_follow_mean_distribution(members):
    clip = generate_features()[0]
    networks = build_ensemble(members).build_networks()
    predictor = build_predictor(networks.decoder, *networks.encoder(*pad_batch([clip]))[:2])
    shortlist = [2, 3, 5, END_ID]
    (samples,) = sample_captions(predictor, torch.tensor([shortlist]), 1000, max_length=1)
    first_ids = [sample[0] if sample else END_ID for sample in samples]

    member_networks = [member.build_networks() for member in members]
    probabilities = compute_mean_probabilities(member_networks, [clip] * len(members), [])
    weights = probabilities[shortlist] ** (1 / SAMPLING_TEMPERATURE)
    frequencies = [first_ids.count(token_id) / len(samples) for token_id in shortlist]
    assert frequencies == pytest.approx((weights / weights.sum()).tolist(), abs=0.002)


@pytest.mark.parametrize("search", [{}, {"consensus_samples": 12}, {"max_length": 1}])
def test_ensemble_of_one_model_with_itself_gives_its_captions(members, search):
    features = generate_features()
    for model in members:
        actual = caption_features(build_ensemble([model] * 3), features, **search)
        assert actual == caption_features(model, features, **search)


@pytest.mark.parametrize("search", [{}, {"consensus_samples": 12}])
@pytest.mark.parametrize("member_indices", [(0, 1, 2), (0, 2)])
def test_ensemble_decodes_the_same_in_any_batch(members, member_indices, search):
    ensemble = build_ensemble([members[index] for index in member_indices]).with_search(**search)
    audio2text = Audio2Text(ensemble, "cpu")
    features = generate_features()
    expected = [next(audio2text.caption_features([clip])) for clip in features]
    assert_same_nbest_lists(audio2text.caption_features(features), expected)
    assert_same_nbest_lists(audio2text.caption_features(features[:0:-1]), expected[:0:-1])


def test_ensemble_runs_each_distinct_frontend_once(members, monkeypatch):
    models = [build_member_with_other_frontend(4), members[0], members[1]]
    waveforms = generate_waveforms()
    sample_rates = []
    forward = LogMelFrontend.forward

    def record_sample_rate(frontend, *arguments):
        sample_rates.append(frontend.fs)
        return forward(frontend, *arguments)

    monkeypatch.setattr(LogMelFrontend, "forward", record_sample_rate)
    nbest_lists = Audio2Text(build_ensemble(models), "cpu").nbest(waveforms, 3, SAMPLE_RATE_HZ)
    assert sorted(sample_rates) == [16_000, 16_000, SAMPLE_RATE_HZ, SAMPLE_RATE_HZ]
    for waveform, nbest in zip(waveforms, nbest_lists, strict=True):
        member_features = []
        for frontend in (model.build_frontend() for model in models):
            samples = torch.from_numpy(soxr.resample(waveform, SAMPLE_RATE_HZ, frontend.fs))
            member_features.append(frontend(*pad_batch([samples]))[0][0])
        assert_scores_match_loops(nbest, models, member_features)


def test_ensemble_of_base_with_itself_keeps_matcher_and_fallback(base_model):
    tags = generate_tags()
    config = replace(
        base_model.config, token_list=tuple(map(str.upper, base_model.config.token_list))
    )
    tuned_model = replace(base_model, config=config, fallback=build_fallback(base_model, tags[:1]))
    actual = caption_features(build_ensemble([tuned_model, tuned_model]), tags)
    expected = caption_features(tuned_model, tags)
    assert actual == expected
    assert [nbest[0].caption.isupper() for nbest in actual] == [True, False]
    assert actual[0][0].confidence == expected[0][0].confidence is not None


def test_with_style_applies_to_every_member(base_model):
    members = build_ensemble([base_model, base_model]).with_style("audiocaps").list_members()
    assert [member.config.encoder.conf["style"] for member in members] == ["audiocaps"] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"token_list": ("<blank>", "<unk>", "cat", *TOKENS[3:])}, "id 2 is 'cat'"),
        ({"token_list": (*TOKENS, "cat")}, "expected the same 7 tokens, got 8"),
        ({"frontend": TINY_MODEL.config.frontend}, "same kind of input"),
        ({"input_size": 5}, "features of size 16, got 5"),
    ],
)
def test_build_ensemble_rejects_incompatible_model(changes, message):
    model = replace(TINY_MODEL, config=replace(TINY_MODEL.config, frontend=None))
    other_model = replace(model, source=Path("other.zip"), config=replace(model.config, **changes))
    with pytest.raises(CfsrError, match=rf"other\.zip.*tiny\.zip.*{message}"):
        build_ensemble([model, other_model])


def test_build_ensemble_rejects_different_fallbacks(base_model):
    first, second = (
        replace(base_model, fallback=build_fallback(base_model, [clip])) for clip in generate_tags()
    )
    for other_model in (second, base_model):
        with pytest.raises(CfsrError, match="keep_init_model"):
            build_ensemble([first, other_model])


def test_fine_tuning_rejects_ensemble(members):
    with pytest.raises(CfsrError, match="is an ensemble"):
        parse_fine_tuning_settings({}, build_ensemble(members))


def write_member(model, path, content_hash=None):
    pack_model(model, path)
    if content_hash:
        with zipfile.ZipFile(path, "a") as archive:
            record = build_training_audio([AudioIdentity(content_hash)])
            archive.writestr(TRAINING_AUDIO_FILE, record.serialize())
    return str(path)


def build_card(corpus, terms):
    return f"# Model card\n\n## Training data\n\n- {corpus}\n\n## Terms\n\n- {terms}\n"


def test_pack_command_keeps_captions_terms_and_training_audio_of_every_member(members, tmp_path):
    paths = [
        write_member(replace(members[0], card=build_card("A.", "MIT.")), tmp_path / "a.zip", "a"),
        write_member(replace(members[1], card=build_card("B.", "GPL.")), tmp_path / "b.zip", "b"),
        write_member(build_member_with_other_frontend(4), tmp_path / "c.zip"),
    ]
    pair_path, output_path = str(tmp_path / "pair.zip"), str(tmp_path / "all.zip")
    assert main(["pack", paths[0], "--ensemble", paths[1], "--output", pair_path]) == 0
    assert collect_training_audio(load_model(pair_path)).is_complete
    assert main(["pack", pair_path, "--ensemble", paths[2], "--output", output_path]) == 0

    unpacked = Audio2Text.from_pretrained(paths[0], ensemble=paths[1:])
    packed = Audio2Text.from_pretrained(output_path)
    arguments = (generate_waveforms(), 3, SAMPLE_RATE_HZ)
    assert packed.nbest(*arguments) == unpacked.nbest(*arguments)
    for model in (unpacked.trained_model, packed.trained_model):
        training_audio = collect_training_audio(model)
        assert [clip.content for clip in training_audio.all_clips] == ["a", "b"]
        assert not training_audio.is_complete
        for text in ("ensemble of 3", "- A.", "- B.", "- MIT.", "- GPL.", "has no card"):
            assert text in model.card
    with zipfile.ZipFile(output_path) as archive:
        assert json.loads(archive.read("model.json"))["format"] == 4
        frontend_names = [name for name in archive.namelist() if "frontend" in name]
    assert frontend_names == ["frontend.safetensors", "ensemble/2/frontend.safetensors"]


def test_pack_command_does_not_overwrite_a_file(members, tmp_path, capsys):
    path = write_member(members[0], tmp_path / "a.zip")
    assert main(["pack", path, "--ensemble", path, "--output", path]) == 1
    assert "a.zip: exists" in capsys.readouterr().err
    assert not read_packed_model(Path(path)).other_members


def test_from_pretrained_rejects_external_class_in_member(members, tmp_path):
    external_model = build_member(1)
    path = write_member(external_model, tmp_path / "a.zip")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "b.zip", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'"attention_gru"', b'"other.Decoder"'))
    with pytest.raises(CfsrError, match=r"--allow-import other\.Decoder"):
        Audio2Text.from_pretrained(path, ensemble=tmp_path / "b.zip")
