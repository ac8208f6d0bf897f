"""Runs that take minutes: the demo, fresh installs, Table I and full-size proxy-space training."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.paths import REPOSITORY_ROOT, load_json
from support.recipe import TINY_CLIP_COUNTS
from support.shell import run_shell

from espnet_plugins.corpora import demo
from espnet_plugins.corpora.data_directory import read_prepared_clips
from espnet_plugins.metrics.cider import compute_cider_d
from espnet_plugins.tables.captions import read_predictions
from espnet_plugins.utils.filesystem import get_file_state


def assert_demo_beats_constant_caption(recipe_directory):
    clips = read_prepared_clips(recipe_directory / "data/demo/evaluation")
    references = [clip.captions for clip in clips]
    candidates = {caption for captions in references for caption in captions}
    best_constant_score = max(
        compute_cider_d([candidate] * len(references), references)[0] for candidate in candidates
    )
    decode_directory = recipe_directory / "exp/demo/decode_evaluation"
    score = load_json(decode_directory / "scores.json")["cider_d"]
    assert score >= max(0.5, 2 * best_constant_score)
    assert len(set(read_predictions(decode_directory / "predictions.csv").values())) >= 10
    assert "Synthetic" in (recipe_directory / "exp/demo/report.html").read_text()


@pytest.mark.slow
def test_demo_beats_constant_caption(recipe):
    recipe.run("--corpus", "demo")
    assert_demo_beats_constant_caption(recipe.directory)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_includes_working_recipe(source, tmp_path):
    """Installs the last commit, and not the working tree."""
    uv = Path(sys.executable).with_name("uv")
    requirement = f"git+file://{REPOSITORY_ROOT}"
    if source == "wheel":
        run_shell(f'git clone -q "{REPOSITORY_ROOT}" clone', tmp_path)
        run_shell(f'"{uv}" build -q --python "{sys.executable}" --out-dir dist clone', tmp_path)
        (requirement,) = tmp_path.glob("dist/*.whl")
    run_shell(f'"{uv}" venv -q --python "{sys.executable}" env', tmp_path)
    run_shell(f'"{uv}" pip install -q --python env/bin/python "{requirement}"', tmp_path)
    run_shell("env/bin/cfsr init recipe", tmp_path)
    run_shell("./run.sh --corpus demo --metrics cider_d", tmp_path / "recipe")
    assert_demo_beats_constant_caption(tmp_path / "recipe")
    assert (tmp_path / "recipe/exp/demo/model.zip").exists()


@pytest.mark.slow
def test_table1_script_resumes_after_kill(recipe, stub_weights, monkeypatch):
    for variable, path in stub_weights.items():
        monkeypatch.setenv(variable, path)
    recipe.update_config("paper/proxy", max_epoch=1)
    for split, clip_count in TINY_CLIP_COUNTS.items():
        monkeypatch.setitem(demo.DEFAULT_CLIP_COUNTS, split, clip_count)
    recipe.run("--corpus", "demo", "--stop_stage", 1)
    train_args = "--max_epoch 1 --num_iters_per_epoch 1 --batch_size 4"
    command = ["local/table1.sh", "--corpora", "demo", "--seeds", "1 2", "--train_args", train_args]
    command += ["--pairs", "atcnn_gru pann_transformer", "--metrics", "cider_d"]
    expdir = recipe.directory / "exp"
    with subprocess.Popen(command, cwd=recipe.directory, start_new_session=True) as first_run:
        while not (expdir / "table1_demo_atcnn_gru_cfsr_seed1/train.log").exists():
            assert first_run.poll() is None
            time.sleep(0.1)
        os.killpg(first_run.pid, signal.SIGKILL)
    completed_checkpoint = expdir / "table1_demo_atcnn_gru_baseline_seed1/checkpoint.pth"
    state_before = get_file_state(completed_checkpoint)

    table = subprocess.check_output(command, cwd=recipe.directory, text=True)
    assert "CIDEr-D" in table
    assert get_file_state(completed_checkpoint) == state_before
    assert len(list(expdir.glob("table1_*/decode_evaluation/scores.json"))) == 8
    assert len(list(expdir.glob("proxy_*"))) == 1
    assert len(list(recipe.directory.glob("dump/features_*"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "validation_r_at_1", "r_at_1", "r_at_10"),
    [("proxy", 0.370, 0.362, 0.722), ("proxy_sentence", 0.533, 0.565, 0.804)],
)
def test_proxy_space_on_clotho_captions_reproduces_documented_recall(
    real_data, recipe, config, validation_r_at_1, r_at_1, r_at_10
):
    """The bounds are two-sided, so a leak fails too. Precision and threads move R@1 by 0.008."""
    arguments = f'"{real_data}/clotho_v2" "{recipe.directory}/keywords"'
    run_shell(
        f'"{sys.executable}" -m benchmarks.quality.keyword_corpus {arguments}', REPOSITORY_ROOT
    )
    proxy_config = REPOSITORY_ROOT / f"egs2/clotho_cfsr/conf/{config}.yaml"
    configs = ["--config", "conf/precomputed.yaml", "--proxy_config", proxy_config]
    recipe.run("--corpus", "keywords", *configs, "--stop_stage", 6)
    (retrieval_path,) = recipe.directory.glob("exp/proxy_*/retrieval.json")
    recall = load_json(retrieval_path)
    assert recall["validation"]["r_at_1"] == pytest.approx(validation_r_at_1, abs=0.012)
    assert recall["evaluation"]["r_at_1"] == pytest.approx(r_at_1, abs=0.012)
    assert recall["evaluation"]["r_at_10"] == pytest.approx(r_at_10, abs=0.012)
