"""Packed models, and the resolution of model names."""

import json
import sys
import zipfile
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.stubs import are_weights_equal
from support.tiny_model import build_tiny_model

from espnet_plugins import Audio2Text, CfsrError
from espnet_plugins.inference.loading.archive import pack_model, read_packed_model
from espnet_plugins.inference.loading.builtin import BASE_ARCHIVE_PATH
from espnet_plugins.inference.loading.resolver import load_model


@pytest.fixture
def archive_path(tmp_path):
    path = tmp_path / "model.zip"
    pack_model(build_tiny_model(), path)
    return path


def edit_member(archive_path, member_name, edit):
    """Replace the content of one member with `edit(content)`."""
    with zipfile.ZipFile(archive_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member_name] = edit(members[member_name])
    with zipfile.ZipFile(archive_path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def remove_one_weight(content):
    weights = safetensors.torch.load(content)
    del weights["decoder.key.bias"]
    return safetensors.torch.save(weights)


def update_json(**changes):
    return lambda content: json.dumps(json.loads(content) | changes)


@pytest.mark.parametrize("card", [None, "# Model card\n\nCafé recordings.\n"])
def test_packed_model_round_trips_with_or_without_card(card, tmp_path):
    model = build_tiny_model(card)
    pack_model(model, tmp_path / "model.zip")
    loaded_model = read_packed_model(tmp_path / "model.zip")
    assert loaded_model.card == card
    assert loaded_model.config == model.config
    assert are_weights_equal(loaded_model.weights, model.weights)
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        assert ("README.md" in archive.namelist()) == (card is not None)


@pytest.mark.parametrize(
    ("member_name", "edit", "message"),
    [
        ("model.safetensors", remove_one_weight, "decoder.key.bias is missing"),
        ("model.safetensors", lambda content: content[:99], "corrupt"),
        ("model.json", update_json(format=5), "newer release"),
        ("model.json", update_json(config={}), "not a packed model"),
    ],
)
def test_from_pretrained_rejects_invalid_archive(archive_path, member_name, edit, message):
    edit_member(archive_path, member_name, edit)
    with pytest.raises(CfsrError, match=f"(?s)model.zip.*{message}"):
        Audio2Text.from_pretrained(archive_path)


def test_from_pretrained_rejects_torch_checkpoint(tmp_path):
    torch.save(build_tiny_model().weights, tmp_path / "checkpoint.pth")
    with pytest.raises(CfsrError, match="not a packed model"):
        Audio2Text.from_pretrained(tmp_path / "checkpoint.pth")


def test_from_pretrained_without_allow_import_does_not_import(archive_path, tmp_path, monkeypatch):
    def set_external_encoder(content):
        manifest = json.loads(content)
        manifest["config"]["encoder"] = "external_module.Encoder"
        return json.dumps(manifest)

    (tmp_path / "external_module.py").write_text("class Encoder: ...")
    monkeypatch.syspath_prepend(tmp_path)
    edit_member(archive_path, "model.json", set_external_encoder)
    with pytest.raises(CfsrError, match=r"model\.zip.*allow_import"):
        Audio2Text.from_pretrained(archive_path)
    assert "external_module" not in sys.modules


def test_from_pretrained_extracts_no_files(archive_path, tmp_path, monkeypatch):
    (tmp_path / "working_directory").mkdir()
    monkeypatch.chdir(tmp_path / "working_directory")
    with zipfile.ZipFile(archive_path, "a") as archive:
        archive.writestr("../outside.txt", "text")
    Audio2Text.from_pretrained(archive_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model.zip", "working_directory"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("consensus_samples", 10**6), ("repeat_penalty", -1), ("rarity_bonus", "high")],
)
def test_from_pretrained_rejects_invalid_search_option(archive_path, name, value):
    with pytest.raises(CfsrError, match=f"{name} must be"):
        Audio2Text.from_pretrained(archive_path, **{name: value})


def test_load_model_downloads_repository_id_but_not_mistyped_path(archive_path, monkeypatch):
    requests = []

    def download_stub(repository_id, file_name):
        requests.append((repository_id, file_name))
        return archive_path

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_stub)
    assert are_weights_equal(load_model("lab/model").weights, load_model(archive_path).weights)
    with pytest.raises(CfsrError, match="no such file"):
        load_model("lab/model.zip")
    assert requests == [("lab/model", "model.zip")]


def test_load_model_treats_base_as_directory_only_if_given_as_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("base").mkdir()
    assert load_model("base").source == BASE_ARCHIVE_PATH
    for name in ("./base", Path("base")):
        with pytest.raises(CfsrError, match="is not a model directory"):
            load_model(name)
