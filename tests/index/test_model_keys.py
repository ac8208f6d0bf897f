"""A stored result is reused only for the same model, options and code."""

import shutil
from dataclasses import replace
from importlib import import_module

import pytest
import torch
from support.archives import write_archive
from support.tiny_model import build_tiny_model

from espnet_plugins import Audio2Text, CfsrError, update_index
from espnet_plugins.index import model_keys
from espnet_plugins.index.model_keys import (
    compute_model_key,
    compute_signature,
    hash_package,
    is_covered_by_signature,
)
from espnet_plugins.inference.loading.archive import pack_model
from espnet_plugins.inference.loading.builtin import BASE_ARCHIVE_PATH, build_tagger_config
from espnet_plugins.models.tag_captioner.matcher import TagMatcher


def write_model(path, weight_offset=0):
    model = build_tiny_model()
    weights = {key: tensor + weight_offset for key, tensor in model.weights.items()}
    pack_model(replace(model, weights=weights), path)
    return path


@pytest.fixture
def count_captioned(tmp_path):
    """A function that updates an index of one clip, and returns 1 if it captioned the clip."""
    write_archive(tmp_path / "audio", ["a.wav"])

    def run(model, **options):
        update = update_index(tmp_path / "index.db", tmp_path / "audio", model, **options)
        assert len(update.clips) == 1
        return update.captioned_count

    return run


def test_each_option_has_its_own_results(count_captioned, tmp_path):
    model = write_model(tmp_path / "model.zip")
    member = write_model(tmp_path / "member.zip", 0.1)
    option_sets = [
        {},
        {"beam_size": 2},
        {"silence_threshold": -60},
        {"segments": True},
        {"segments": True, "min_segment": 3},
        {"ensemble": [member]},
    ]
    assert [count_captioned(model, **options) for options in option_sets] == [1] * 6
    assert [count_captioned(model, **options) for options in option_sets] == [0] * 6
    write_model(member, 0.2)
    assert count_captioned(model, ensemble=[member]) == 1


def test_model_is_identified_by_content_and_not_by_path(count_captioned, tmp_path):
    model = write_model(tmp_path / "model.zip")
    assert count_captioned(model) == 1
    assert count_captioned(shutil.copy(model, tmp_path / "copy.zip"), device="cpu") == 0
    assert count_captioned(tmp_path) == 0
    write_model(model, 0.1)
    assert count_captioned(tmp_path) == 1


def test_changed_code_is_not_reused(count_captioned, tmp_path, monkeypatch):
    model = write_model(tmp_path / "model.zip")
    assert count_captioned(model) == 1
    monkeypatch.setattr(model_keys, "hash_package", lambda: "another release")
    assert count_captioned(model) == 1


def test_invalid_model_creates_no_index(count_captioned, tmp_path):
    with pytest.raises(CfsrError, match="no such file"):
        count_captioned(tmp_path / "absent.zip")
    assert not (tmp_path / "index.db").exists()


@pytest.mark.parametrize(
    ("name", "is_hashed"),
    [
        ("audio/segmentation.py", True),
        ("inference/loading/base.zip", True),
        ("new_package/module.py", True),
        ("audio/__pycache__/segmentation.pyc", False),
        ("report/page.py", False),
    ],
)
def test_hash_package_covers_files_that_captioning_uses(tmp_path, monkeypatch, name, is_hashed):
    monkeypatch.setattr(model_keys, "_PACKAGE_DIRECTORY", tmp_path)
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name.partition("/")[0] / "__init__.py").touch()
    hashes = set()
    for content in ("old", "new"):
        (tmp_path / name).write_text(content)
        hashes.add(hash_package.__wrapped__())
    assert len(hashes) == 1 + is_hashed


def test_model_key_covers_matcher_and_frontend_weights():
    audio2text = Audio2Text(build_tiny_model(), "cpu")
    keys = [compute_model_key(audio2text, False)]
    for terms in (["dog"], ["cat"]):
        torch.manual_seed(0)
        audio2text.trained_model = replace(audio2text.trained_model, matcher=TagMatcher(terms))
        keys.append(compute_model_key(audio2text, False))
    audio2text.extractor.frontend.register_buffer("weight", torch.ones(1))
    keys.append(compute_model_key(audio2text, False))
    assert len(set(keys)) == len(keys)


def test_model_key_covers_source_of_custom_class(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source_path = tmp_path / "edited_encoder.py"
    source = (
        "from espnet_plugins.models.encoders.projection import ProjectionEncoder\n"
        "class Encoder(ProjectionEncoder):\n    gain = {}\n"
    )
    source_path.write_text(source.format(1))
    import_module("edited_encoder")
    model = build_tiny_model()
    encoder = replace(model.config.encoder, name="edited_encoder.Encoder")
    audio2text = Audio2Text(replace(model, config=replace(model.config, encoder=encoder)), "cpu")
    first_key = compute_model_key(audio2text, False)
    source_path.write_text(source.format(2))
    assert compute_model_key(audio2text, False) != first_key
    assert compute_signature("base:tags", {"allow_import": [encoder.name]}, False) is None


def test_signature_of_base_covers_file_of_its_tagger(tmp_path, monkeypatch):
    monkeypatch.setenv("MN04_WEIGHTS", str(tmp_path / "mn04.pt"))
    signatures = set()
    for content in ("old", "newer"):
        (tmp_path / "mn04.pt").write_text(content)
        signatures.add(compute_signature("base:mn04", {}, False))
    assert len(signatures) == 2


def test_signature_does_not_cover_model_whose_tagger_is_stored_elsewhere():
    audio2text = Audio2Text(build_tiny_model(), "cpu")
    assert is_covered_by_signature(audio2text)
    config = replace(audio2text.trained_model.config, frontend=build_tagger_config("mn04"))
    audio2text.trained_model = replace(audio2text.trained_model, config=config)
    assert not is_covered_by_signature(audio2text)
    audio2text.trained_model = replace(audio2text.trained_model, source=BASE_ARCHIVE_PATH)
    assert is_covered_by_signature(audio2text)


def test_signature_ignores_unset_options_but_not_zero():
    signature = compute_signature("base:tags", {}, False)
    assert compute_signature("base:tags", {"style": None, "ensemble": []}, False) == signature
    assert compute_signature("base:tags", {"min_segment": 0}, False) != signature
