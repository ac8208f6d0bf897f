"""`cfsr sweep` validates all runs first, continues after a failure, and compares the results."""

import shlex

import pytest
from support.experiments import run_cfsr
from support.recipe import Recipe

from espnet_plugins.pipeline.stages.train_captioner import CaptionerStage
from espnet_plugins.utils.filesystem import get_file_state


@pytest.fixture(scope="module")
def unused_recipe(tmp_path_factory):
    """A recipe in which no test may start a stage."""
    return Recipe.create(tmp_path_factory.mktemp("sweep") / "recipe")


def run_sweep(recipe, arguments):
    shared_arguments = ["--corpus", "tiny", "--metrics", "cider_d"]
    return run_cfsr(recipe.directory, "sweep", *shared_arguments, *shlex.split(arguments))


def test_sweep_with_dry_run_lists_distinct_runs_and_writes_nothing(unused_recipe, capsys):
    paths = set(unused_recipe.directory.rglob("*"))
    variants = "--variant 'off=--proxy_weight 0' --variant on= --variant 'same=--proxy_weight 0.0'"
    grid = "--grid optim_conf.lr 0.1 --grid search_conf.beam_size 1 2"
    assert run_sweep(unused_recipe, f"--tag t {variants} {grid} --seeds 1 2 --dry_run") == 0
    assert capsys.readouterr().out.splitlines() == [
        f"./run.sh --corpus tiny --metrics cider_d {options}--train_args '--optim_conf lr=0.1' "
        f"--train_args '--search_conf beam_size={beam_size}' --seed {seed} "
        f"--tag t_{name}_optim_conf.lr_0.1_seed{seed}"
        for seed in (1, 2)
        for name, options in [("off", "--proxy_weight 0 "), ("on", "")]
        for beam_size in (1, 2)
    ]
    assert set(unused_recipe.directory.rglob("*")) == paths


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--grid max_epochs 1 2", "did you mean 'max_epoch'"),
        ("--grid max_epoch 1 two", "max_epoch must be an integer"),
        ("--grid optim_conf.rate 0.1", "rate"),
        ("--grid decoder_conf.hiden_size 8", "hiden_size"),
        ("--grid freeze_param encoder encodre", "encodre"),
        ("--grid config conf/default.yaml conf/missing.yaml", "conf/missing.yaml"),
        ("--grid proxy_weight 0 -1", "must be at least 0"),
        ("--grid proxy_weight=0,1", "has no values"),
        ("--grid proxy_weight 0 --grid model_conf.proxy_weight 1", "given twice"),
        ("--grid seed 1 2", "--seeds 1 2"),
        ("--seed 1 --seeds 2", "cannot be combined"),
        ("--variant a= --variant 'b=--proxy_wieght 0'", "b: run.sh has no option"),
        ("--variant a= --variant 'b=--corpus missing'", "missing"),
        ("--variant a= --variant 'a=--proxy_weight 0'", "same name"),
        ("--variant baseline", "NAME=OPTIONS"),
        ("--split validation --test_sets evaluation", "not decoded"),
        (f"--grid max_epoch {'1 ' * 40} --seeds {'1 ' * 40}", "1,600 runs"),
    ],
)
def test_sweep_with_invalid_run_fails_before_any_stage(unused_recipe, arguments, message, capsys):
    assert run_sweep(unused_recipe, arguments) == 1
    assert message in capsys.readouterr().err
    assert not any((unused_recipe.directory / name).exists() for name in ("data", "dump", "exp"))


def test_sweep_continues_after_failed_run_then_resumes_and_compares(recipe, monkeypatch, capsys):
    recipe.update_config(max_epoch=1, num_iters_per_epoch=1)
    expdir = recipe.directory / "exp"
    train = CaptionerStage.run

    def train_or_fail(stage):
        if stage.context.settings.seed == 1:
            raise RuntimeError("out of memory")
        train(stage)

    shared_arguments = "--tag t --proxy_weight 0 --stop_stage 9 --test_sets validation --seeds 1 2"
    arguments = f"{shared_arguments} --grid search_conf.beam_size 1 2 --train_args '--patience 7'"
    with monkeypatch.context() as patch:
        patch.setattr(CaptionerStage, "run", train_or_fail)
        assert run_sweep(recipe, arguments) == 1
    output = capsys.readouterr()
    assert "2 of 4 runs failed" in output.err
    assert "| search_conf.beam_size=2 vs search_conf.beam_size=1: difference" in output.out
    checkpoint_state = get_file_state(expdir / "t_seed2/checkpoint.pth")

    assert run_sweep(recipe, arguments) == 0
    table = capsys.readouterr().out
    assert get_file_state(expdir / "t_seed2/checkpoint.pth") == checkpoint_state
    assert sorted(path.name for path in expdir.iterdir()) == ["t_seed1", "t_seed2"]
    groups = ["--group", "search_conf.beam_size=1", *sorted(expdir.glob("*/decode_validation"))]
    groups += ["--group", "search_conf.beam_size=2", *sorted(expdir.glob("*/*_beam_size_2_*"))]
    assert run_cfsr(recipe.directory, "compare", *groups) == 0
    assert table == capsys.readouterr().out

    # An omitted option is not restored, which would report the old results for new settings.
    assert run_sweep(recipe, shared_arguments) == 1
    assert "different patience" in capsys.readouterr().err.replace("settings.", "")
