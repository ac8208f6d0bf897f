"""Reading of YAML configs, `extends`, and the configs that ship with the recipe."""

import dataclasses

import pytest
from support.paths import REPOSITORY_ROOT

from espnet_plugins.config.loading import read_config
from espnet_plugins.config.serialization import to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.training.config import parse_captioner_settings, parse_proxy_settings
from espnet_plugins.training.tasks.captioning import CaptioningTask

CONF_DIRECTORY = REPOSITORY_ROOT / "egs2/clotho_cfsr/conf"
RECIPE_CONFIG_NAMES = sorted(
    str(path.relative_to(CONF_DIRECTORY))
    for path in CONF_DIRECTORY.rglob("*.yaml")
    if path.stem != "downloads"
)


@pytest.mark.parametrize("name", RECIPE_CONFIG_NAMES)
def test_recipe_config_is_valid_and_survives_a_round_trip(name):
    parse = parse_proxy_settings if "proxy" in name else parse_captioner_settings
    config = read_config(CONF_DIRECTORY / name)
    config.pop("proxy_config", None)  # the pipeline consumes this key before parsing
    settings = parse(config)
    CaptioningTask.validate_trainer_settings(settings)
    assert parse(to_dict(settings)) == settings
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.seed = 1


def test_read_config_with_extends_merges_and_drops_the_conf_of_a_replaced_component(tmp_path):
    (tmp_path / "parent.yaml").write_text(
        "{seed: 4, optim_conf: {lr: 5e-4, eps: 0.1}, decoder: attention_gru, decoder_conf: {a: 1}}"
    )
    (tmp_path / "variants").mkdir()
    (tmp_path / "variants/child.yaml").write_text(
        "{extends: ../parent.yaml, optim_conf: {eps: 0.2}, decoder: cached_transformer}"
    )
    settings = parse_captioner_settings(read_config(tmp_path / "variants/child.yaml"))
    assert settings.seed == 4
    assert settings.optim.conf == {"lr": 0.0005, "eps": 0.2}
    assert settings.decoder.name == "cached_transformer"


def test_read_config_resolves_proxy_config_relative_to_the_file_that_names_it(tmp_path):
    (tmp_path / "proxy.yaml").write_text("seed: 1")
    (tmp_path / "parent.yaml").write_text("proxy_config: proxy.yaml")
    (tmp_path / "variants").mkdir()
    (tmp_path / "variants/child.yaml").write_text("extends: ../parent.yaml")
    config = read_config(tmp_path / "variants/child.yaml")
    assert (tmp_path / "proxy.yaml").samefile(config["proxy_config"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nmax_epoch: 2\nseed: 3", "a.yaml, line 3: duplicate key 'seed'"),
        ("a_conf:\n  seed: 1\n  seed: 3", "a.yaml, line 3: duplicate key 'seed'"),
        ("seed: [1", "a.yaml: invalid YAML"),
        ("- seed", "a.yaml: the top level must be a mapping.*got list"),
        ("", "a.yaml: the top level must be a mapping.*got an empty file"),
        ("extends: missing.yaml", "extends must name a file relative to .*, got 'missing.yaml'"),
        ("proxy_config: 3", "proxy_config must name a file relative to .*, got 3"),
        ("extends: a.yaml", "a.yaml: circular extends"),
        ("extends: extends_a.yaml", "a.yaml: circular extends"),
    ],
)
def test_read_config_raises_on_invalid_file(text, message, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    (tmp_path / "extends_a.yaml").write_text("extends: a.yaml")
    with pytest.raises(CfsrError, match=message):
        read_config(tmp_path / "a.yaml")
