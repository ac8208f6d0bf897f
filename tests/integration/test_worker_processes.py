"""With a launcher or several GPUs, workers do all training and the parent does not use CUDA."""

import pickle
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from espnet_plugins.training import distributed

PHASES = {"tagger": {"task": "keywords"}, "vectors": {"task": "word2vec"}}


@pytest.fixture
def launched_tasks(monkeypatch):
    """The task files that are given to workers. Each worker runs in this process, as `rank`."""
    tasks = SimpleNamespace(paths=[], ranks=[0], prefixes=[], weight_files=[])

    @contextmanager
    def run_workers(command, **_):
        task_path = Path(command[-1])
        tasks.paths.append(task_path)
        tasks.prefixes.append(command[: command.index(sys.executable)])
        is_phase = task_path.parents[1].name.startswith("phase_")
        for rank in tasks.ranks if is_phase else []:
            monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
            monkeypatch.setenv("SLURM_PROCID", str(rank))
            monkeypatch.setenv("SLURM_LOCALID", str(rank))
            distributed.run_worker(task_path)
            tasks.weight_files.append(any(task_path.parents[1].glob("*.pth")))
        yield SimpleNamespace(stdout=[], wait=lambda: 0 if is_phase else 3)

    monkeypatch.setattr(distributed, "spawn_supervised", run_workers)
    return tasks


def test_phases_with_launcher_train_in_first_worker_only(
    on_cpu, recipe, launched_tasks, monkeypatch
):
    monkeypatch.setenv("CFSR_LAUNCHER", "srun --nodes 2")
    launched_tasks.ranks = [1, 0]
    recipe.update_config(max_epoch=1, phases=PHASES)
    assert recipe.get_exit_code("--proxy_weight", 0) == 1  # the last phase's workers fail
    directory_names = [path.parents[1].name for path in launched_tasks.paths]
    assert directory_names == ["phase_tagger", "phase_vectors", "tiny_weight0"]
    assert launched_tasks.prefixes == [["srun", "--nodes", "2"]] * 3
    assert launched_tasks.weight_files == [False, True] * 2


@pytest.mark.parametrize(("launcher", "options"), [("srun", []), ("", ["--ngpu", 2])])
def test_parent_of_workers_runs_no_kernel_before_they_exit(
    recipe, launched_tasks, monkeypatch, launcher, options
):
    state = SimpleNamespace(is_child=False, kernels_in_child=[])

    def call_as_child(function, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        state.is_child = True
        result = function(*arguments)
        state.is_child = False
        return result

    def use_cpu_for_cuda(function):
        def call_on_cpu(*arguments, **keywords):
            if str(keywords.get("device")) == "cuda":
                keywords["device"] = "cpu"
                state.kernels_in_child.append(state.is_child)
            elif any(type(value) in (str, torch.device) for value in arguments):
                state.kernels_in_child += [state.is_child for value in arguments if is_cuda(value)]
                arguments = ["cpu" if is_cuda(value) else value for value in arguments]
            return function(*arguments, **keywords)

        return call_on_cpu

    def is_cuda(value):
        return type(value) in (str, torch.device) and str(value) == "cuda"

    monkeypatch.setenv("CFSR_LAUNCHER", launcher)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", use_cpu_for_cuda(torch.ones))
    monkeypatch.setattr(torch.Tensor, "to", use_cpu_for_cuda(torch.Tensor.to))
    monkeypatch.setattr(torch.nn.Module, "to", use_cpu_for_cuda(torch.nn.Module.to))
    monkeypatch.setattr(torch.cuda, "get_device_properties", use_cpu_for_cuda(lambda _: None))
    monkeypatch.setattr("espnet_plugins.pipeline.context.call_in_subprocess", call_as_child)
    assert recipe.get_exit_code("--proxy_weight", 0, *options) == 1
    assert len(launched_tasks.paths) == 1
    assert set(state.kernels_in_child) == {True}
