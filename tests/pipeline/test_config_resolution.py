"""The order of precedence of settings, and the options that a tag restores."""

import json
from pathlib import Path

import pytest
import yaml

from espnet_plugins.errors import CfsrError
from espnet_plugins.models.decoders.gru import AttentionGruDecoder
from espnet_plugins.pipeline.config_resolution import resolve_config
from espnet_plugins.pipeline.experiments.saved_run import SavedRun, restore_options
from espnet_plugins.pipeline.options import RunOptions


@pytest.fixture(autouse=True)
def recipe_directory(tmp_path, monkeypatch):
    """Change to a directory with minimal default configs."""
    monkeypatch.chdir(tmp_path)
    write_config("conf/default.yaml", {"batch_size": 15})
    write_config("conf/proxy.yaml", {"word_embedding": "random"})


def write_config(path, config):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(yaml.safe_dump(config))


def resolve_options(**cli_options):
    return resolve_config(*restore_options(cli_options))


def save_experiment(is_trained=True, **cli_options):
    """Write the files from which a later command restores these options."""
    directory = RunOptions(**cli_options).experiment_directory
    saved_run = resolve_options(**cli_options).saved_run
    directory.mkdir(parents=True)
    saved_run.write(directory)
    if is_trained:
        (directory / "latest.pth").touch()


def test_resolve_config_applies_sources_in_documented_order():
    # Each value is the rank of the source that sets it.
    write_config("base.yaml", {"nbpe": 1, "batch_size": 1, "patience": 1, "accum_grad": 1})
    write_config("child.yaml", {"extends": "base.yaml", "batch_size": 2, "patience": 2})
    save_experiment(tag="x", config=Path("child.yaml"), train_args="--patience 3 --accum_grad 3")
    settings = resolve_options(tag="x", train_args="--accum_grad 4 --seed 4", seed=5).captioner
    assert settings.max_epoch == 40
    assert settings.nbpe == 1
    assert settings.batch_size == 2
    assert settings.patience == 3
    assert settings.accum_grad == 4
    assert settings.seed == 5


def test_resolve_config_keeps_trained_defaults_when_class_defaults_change(monkeypatch):
    monkeypatch.setattr(AttentionGruDecoder.__init__, "__defaults__", (16, 0.5, False))
    save_experiment(tag="trained")
    monkeypatch.setattr(AttentionGruDecoder.__init__, "__defaults__", (24, 0.5, False))
    assert resolve_options(tag="trained").captioner.decoder.conf["hidden_size"] == 16
    assert resolve_options(tag="new").captioner.decoder.conf["hidden_size"] == 24


@pytest.mark.parametrize(("stage", "expected_batch_size"), [(7, 7), (8, 15)])
def test_resolve_config_ignores_training_edits_only_after_stage_7(stage, expected_batch_size):
    save_experiment(tag="x")
    write_config("conf/default.yaml", {"batch_size": 7})
    assert resolve_options(tag="x", stage=stage).captioner.batch_size == expected_batch_size


def test_resolve_config_applies_decoding_edits_after_stage_7():
    save_experiment(tag="x")
    write_config("conf/default.yaml", {"batch_size": 15, "search_conf": {"beam_size": 9}})
    assert resolve_options(tag="x", stage=8).captioner.search_conf.beam_size == 9


def test_resolve_config_uses_saved_copy_of_deleted_config():
    save_experiment(tag="x")
    Path("conf/default.yaml").unlink()
    assert resolve_options(tag="x").captioner.batch_size == 15


def test_resolve_config_reads_proxy_config_named_by_config_unless_option_is_given():
    write_config("custom/space.yaml", {"extends": "../conf/proxy.yaml", "batch_size": 7})
    write_config("custom/named.yaml", {"proxy_config": "space.yaml"})
    write_config("child.yaml", {"extends": "custom/named.yaml"})
    config = Path("child.yaml")
    assert resolve_options(config=config).proxy.batch_size == 7
    explicit = resolve_options(config=config, proxy_config=Path("conf/proxy.yaml"))
    assert explicit.proxy.batch_size == 64

    save_experiment(tag="x", config=config)
    write_config("custom/named.yaml", {"proxy_config": "../conf/proxy.yaml"})
    assert resolve_options(tag="x", stage=8).proxy.batch_size == 7
    assert resolve_options(tag="x", stage=7).proxy.batch_size == 64


def test_resolve_config_raises_on_missing_proxy_config():
    write_config("custom/named.yaml", {"proxy_config": "spice.yaml"})
    with pytest.raises(CfsrError, match=r"proxy_config must name a file .*spice\.yaml"):
        resolve_options(config=Path("custom/named.yaml"))


def test_resolve_config_reads_no_proxy_config_for_baseline():
    Path("conf/proxy.yaml").unlink()
    assert resolve_options(proxy_weight=0.0).proxy is None


def test_resolve_config_raises_on_config_that_stage_7_overwrites():
    with pytest.raises(CfsrError, match="stage 7 writes this file"):
        resolve_options(tag="x", config=Path("exp/x/config.yaml"))


@pytest.mark.parametrize(
    ("is_trained", "cli_options", "expected_seed"),
    [
        (True, {}, 3),
        (True, {"corpus": "birds"}, 3),
        (False, {}, 3),
        (False, {"corpus": "birds"}, None),
    ],
)
def test_restore_options_discards_only_untrained_tag_given_corpus(
    is_trained, cli_options, expected_seed
):
    save_experiment(is_trained, tag="x", corpus="birds", seed=3, stop_stage=2)
    options, _ = restore_options({"tag": "x", **cli_options})
    assert (options.corpus, options.seed, options.stop_stage) == ("birds", expected_seed, 10)


def test_restore_options_without_tag_restores_no_overrides():
    save_experiment(corpus="birds", train_args="--max_epoch 2")
    assert resolve_options(corpus="birds").captioner.max_epoch == 40
    assert resolve_options(tag="birds").captioner.max_epoch == 2


def test_saved_run_read_raises_on_future_format(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 2}')
    with pytest.raises(CfsrError, match=r"got 2.*newer release"):
        SavedRun.read(tmp_path)


@pytest.mark.parametrize(
    ("options", "expected_tag"),
    [
        ({}, "clotho_v2"),
        ({"config": Path("conf/scratch.yaml"), "seed": 2}, "clotho_v2_scratch_seed2"),
        ({"proxy_weight": 0.0, "seed": 0}, "clotho_v2_weight0_seed0"),
        ({"corpus": "a/my birds", "more_corpora": ("demo",)}, "my_birds+demo"),
        ({"init_model": "exp/trial/model.zip"}, "clotho_v2_from_trial"),
        ({"tag": "x", "seed": 2}, "x"),
    ],
)
def test_experiment_directory_is_named_after_options(options, expected_tag):
    assert RunOptions(**options).experiment_directory == Path("exp", expected_tag)


def test_resolve_config_prefers_new_train_args_to_restored_options():
    save_experiment(is_trained=False, tag="x", seed=3, proxy_weight=0.25)
    settings = resolve_options(tag="x", train_args="--model_conf lsm_weight=0").captioner
    assert (settings.seed, settings.model_conf.proxy_weight) == (3, 0.25)

    config = resolve_options(tag="x", train_args="--seed 4 --model_conf proxy_weight=1")
    config.saved_run.write(Path("exp/x"))
    for settings in (config.captioner, resolve_options(tag="x").captioner):
        assert (settings.seed, settings.model_conf.proxy_weight) == (4, 1)


def test_resolve_config_keeps_init_model_unless_experiment_predates_setting():
    write_config("conf/default.yaml", {"model_conf": {"proxy_weight": 0}})
    save_experiment(tag="x", init_model="base:tags")
    assert resolve_options(tag="x").captioner.keep_init_model

    run_path = Path("exp/x/run.json")
    saved_run = json.loads(run_path.read_text())
    del saved_run["captioner"]["settings"]["keep_init_model"]
    run_path.write_text(json.dumps(saved_run))
    assert not resolve_options(tag="x").captioner.keep_init_model
