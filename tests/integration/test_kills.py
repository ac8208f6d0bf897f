"""Interrupt a run at a seeded file operation, resume it, and compare with an uninterrupted run."""

import contextlib
import json
import multiprocessing
import os
import random
import signal
from collections import defaultdict

import psutil
import pytest
from support.fault_injection import run_with_fault
from support.recipe import Recipe
from support.stubs import are_weights_equal

RESULT_FILES = ["model.zip", "decode_evaluation/predictions.csv", "decode_evaluation/scores.json"]
EXIT_CODES = {"kill": -signal.SIGKILL, "interrupt": 130, "full disk": 1}
FAULTS = list(EXIT_CODES)
# `make test` injects one fault in each of these stages, and `make test-slow` the rest.
DEFAULT_STAGES = (1, 2, 5, 9, 10)
FAULT_POINTS = [
    pytest.param(
        stage, trial, marks=[] if trial == 0 and stage in DEFAULT_STAGES else [pytest.mark.slow]
    )
    for trial in range(6)
    for stage in range(1, 11)
]

# Forking from a server that has done the imports saves seconds on each run.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(
    ["espnet_plugins.pipeline.runner", "espnet_plugins.training.tasks.captioning", "torch._dynamo"]
)


def run_in_subprocess(recipe, event_index=None, fault=None):
    """Return the exit code and stderr of a run, and check that it leaves no process behind."""
    pipe_path = recipe.directory / "errors"  # a full disk does not affect a pipe
    pipe_path.unlink(missing_ok=True)
    os.mkfifo(pipe_path)
    pipe = os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK)
    process = context.Process(target=run_with_fault, args=(recipe.directory, event_index, fault))
    process.start()
    process.join(300)
    stderr = (recipe.directory / "stderr.txt").read_text() + os.read(pipe, 2**16).decode()
    os.close(pipe)
    _, survivors = psutil.wait_procs(list(find_session_processes(process.pid)), timeout=10)
    assert not survivors
    return process.exitcode, stderr


def find_session_processes(session_id):
    for process in psutil.process_iter(["status"]):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(process.pid) == session_id and process.info["status"] != "zombie":
                yield process


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """An uninterrupted recipe, and the (index, name) of its file operations by stage."""
    recipe = Recipe.create(tmp_path_factory.mktemp("reference") / "recipe")
    exit_code, stderr = run_in_subprocess(recipe)
    assert exit_code == 0, stderr
    events_by_stage = defaultdict(list)
    events = json.loads((recipe.directory / "events.json").read_text())
    for index, (stage, name) in enumerate(events):
        events_by_stage[stage].append((index, name))
    return recipe, events_by_stage


def assert_resumed_run_matches(recipe, reference, event_index, fault):
    """Inject `fault`, resume, compare with `reference`, and return the second run's stderr."""
    exit_code, stderr = run_in_subprocess(recipe, event_index, fault)
    assert exit_code == EXIT_CODES[fault], stderr
    assert "Traceback" not in stderr
    exit_code, stderr = run_in_subprocess(recipe)
    assert exit_code == 0, stderr
    for name in RESULT_FILES:
        expected = (reference.experiment_directory / name).read_bytes()
        assert (recipe.experiment_directory / name).read_bytes() == expected, name
    assert are_weights_equal(recipe.load_weights(), reference.load_weights())
    assert not list(recipe.directory.rglob("*.part"))
    return stderr


@pytest.mark.parametrize(("stage", "trial"), FAULT_POINTS)
def test_recipe_resumes_after_fault_in_any_stage(stage, trial, recipe, reference_run):
    reference, events_by_stage = reference_run
    candidates = events_by_stage[stage][:-1]
    shuffled = random.Random(stage).sample(candidates, len(candidates))
    event_index, _ = shuffled[trial % len(shuffled)]
    fault = FAULTS[(stage + trial) % len(FAULTS)]
    assert_resumed_run_matches(recipe, reference, event_index, fault)


@pytest.mark.parametrize(
    ("event_name", "occurrence", "fault"),
    [
        pytest.param("saving checkpoint.pth", 0, "kill", marks=pytest.mark.slow),
        ("saving checkpoint.pth", 2, "kill"),
        ("saving checkpoint.pth", 1, "full disk"),
        pytest.param("saving 3epoch.pth", 0, "kill", marks=pytest.mark.slow),
        # This is just before the first best model is linked.
        pytest.param("1epoch.pth", 1, "kill", marks=pytest.mark.slow),
    ],
)
def test_training_resumes_after_fault_during_checkpoint(
    event_name, occurrence, fault, recipe, reference_run
):
    reference, events_by_stage = reference_run
    event_index = [index for index, name in events_by_stage[7] if name == event_name][occurrence]
    stderr = assert_resumed_run_matches(recipe, reference, event_index, fault)
    is_first_epoch_lost = (event_name, occurrence) == ("saving checkpoint.pth", 0)
    assert ("Epoch 1/3" in stderr) == is_first_epoch_lost
