"""The migration of format 1 manifests, against the format 2 manifests of the same commands."""

import copy

import pytest
from support.experiments import extract_fixture
from support.paths import REPOSITORY_ROOT

from espnet_plugins.config.loading import read_config
from espnet_plugins.config.serialization import get_training_settings
from espnet_plugins.pipeline.artifacts.dependencies import describe_changes
from espnet_plugins.pipeline.artifacts.manifest import read_manifest
from espnet_plugins.pipeline.artifacts.migration import parse_format1_captioner_settings
from espnet_plugins.training.config import parse_captioner_settings
from espnet_plugins.utils.yaml import read_yaml


@pytest.fixture(scope="module")
def format1_recipe(tmp_path_factory):
    return extract_fixture("format1", tmp_path_factory.mktemp("format1"))


@pytest.fixture(scope="module")
def format2_recipe(tmp_path_factory):
    return extract_fixture("format2", tmp_path_factory.mktemp("format2"))


@pytest.mark.parametrize(
    ("tag", "expected_changes"),
    # gru.yaml omits captions_per_clip, whose default changed between the releases.
    [("gru", ["captions_per_clip"]), ("transformer", []), ("frozen", [])],
)
def test_format1_captioner_settings_migrate_to_those_of_format2(
    tag, expected_changes, format1_recipe, format2_recipe
):
    migrated = read_manifest(format1_recipe / "exp" / tag, "captioner").get_dependencies()
    expected = read_manifest(format2_recipe / "exp" / tag, "captioner").get_dependencies()
    assert list(describe_changes(migrated["settings"], expected["settings"])) == expected_changes
    assert migrated["front end"] == expected["front end"]


@pytest.mark.parametrize(
    ("directory", "name"),
    [
        ("exp/alone", "proxy_space"),
        ("exp/gru", "captioner"),
        ("exp/phases", "captioner"),
        ("exp/tuned", "captioner"),
        ("exp/transformer", "model"),
        ("exp/gru/decode_evaluation", "predictions"),
    ],
)
def test_migration_keeps_format2_dependencies(directory, name, format2_recipe, monkeypatch):
    monkeypatch.syspath_prepend(format2_recipe)  # for custom_loss.py
    manifest = read_manifest(format2_recipe / directory, name)
    expected = copy.deepcopy(manifest.stored_dependencies)
    if name == "captioner":  # format 2 predates this setting, and always replaced the init model
        expected["settings"]["keep_init_model"] = False
    assert describe_changes(expected, manifest.get_dependencies()) == {}


def test_only_format1_data_directories_are_deprecated(format1_recipe, format2_recipe):
    assert read_manifest(format1_recipe / "data/tiny", "data").is_deprecated
    assert not read_manifest(format1_recipe / "exp/gru", "captioner").is_deprecated
    assert not read_manifest(format2_recipe / "data/tiny", "data").is_deprecated


def test_shipped_configs_resolve_to_their_format1_settings(format1_recipe):
    compared_count = 0
    for old_path in format1_recipe.glob("conf/**/*.yaml"):
        new_path = REPOSITORY_ROOT / "egs2/clotho_cfsr" / old_path.relative_to(format1_recipe)
        if not new_path.exists() or "proxy" in old_path.stem or "downloads" in old_path.stem:
            continue
        expected = get_training_settings(parse_format1_captioner_settings(read_yaml(old_path)))
        if old_path.stem == "default":
            expected["captions_per_clip"] = 1
        actual = get_training_settings(parse_captioner_settings(read_config(new_path)))
        assert actual == expected, old_path.name
        compared_count += 1
    assert compared_count > 0
