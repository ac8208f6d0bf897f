"""The `srun` launcher of cmd.sh, with a stub that sets the variables of Slurm's tasks."""

import os
import re
import sys

import pytest
import torch
import yaml
from espnet2.train.distributed_utils import DistributedOption, resolve_distributed_mode
from espnet2.utils.build_dataclass import build_dataclass
from support.paths import REPOSITORY_ROOT, load_json
from support.recipe import TINY_CONFIG

from espnet_plugins import CfsrError
from espnet_plugins.training import distributed
from espnet_plugins.training.config import parse_captioner_settings

SRUN_STUB = """
import argparse, os, subprocess, sys
parser = argparse.ArgumentParser()
parser.add_argument("--kill-on-bad-exit", action="store_true")
for option in ("--nodes", "--ntasks-per-node", "--gpus-per-node"):
    parser.add_argument(option, type=int)
parser.add_argument("command", nargs=argparse.REMAINDER)
command = parser.parse_args().command
tasks = [subprocess.Popen(command, env=os.environ | variables) for variables in TASKS]
status = os.wait()[1] or os.wait()[1]
for task in tasks:
    task.kill()
sys.exit(bool(status))
"""


def build_slurm_variables(rank, tasks_per_node):
    """Return the environment of one task of a job step on two nodes."""
    variables = {
        "PROCID": rank,
        "LOCALID": rank % tasks_per_node,
        "NODEID": rank // tasks_per_node,
        "NTASKS": 2 * tasks_per_node,
        "STEP_ID": 0,
        "STEP_NUM_TASKS": 2 * tasks_per_node,
        "STEP_NUM_NODES": 2,
        "STEP_NODELIST": "gpu-node[01-02]",
    }
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


@pytest.mark.slow
def test_srun_line_of_cmd_sh_trains_on_two_nodes(on_cpu, recipe, tmp_path, monkeypatch):
    tasks = [build_slurm_variables(rank, tasks_per_node=1) for rank in range(2)]
    (tmp_path / "srun").write_text(f"#!{sys.executable}\nTASKS = {tasks}{SRUN_STUB}")
    (tmp_path / "srun").chmod(0o755)
    cmd_sh = (REPOSITORY_ROOT / "egs2/clotho_cfsr/cmd.sh").read_text()
    (launcher,) = re.findall('"(srun .*)"', cmd_sh)
    monkeypatch.setenv("CFSR_LAUNCHER", launcher)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    expdir = recipe.directory / "exp/two nodes"
    recipe.update_config(inference_model="latest.pth")
    recipe.run("--expdir", expdir, "--stop_stage", 9)

    config = yaml.safe_load((expdir / "tiny/config.yaml").read_text())
    assert (config["distributed"], config["dist_world_size"]) == (True, 2)
    distributed_score = load_json(expdir / "tiny/history.json")[-1]["valid_cider_d"]
    single_process_score = load_json(expdir / "tiny/decode_validation/scores.json")["cider_d"]
    assert single_process_score > 0
    assert distributed_score == pytest.approx(single_process_score)


@pytest.fixture
def start_worker(tmp_path, monkeypatch):
    """A function that starts a worker and returns the options that torch.distributed would get."""

    def start(variables, gpu_count, ngpu=None, device_error=None, directory=tmp_path):
        options = []

        def record_options(args):
            resolve_distributed_mode(args)
            options.append(build_dataclass(DistributedOption, args))
            options[0].init_options()

        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count))))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
        monkeypatch.setattr(distributed, "find_device_error", lambda _: device_error)
        monkeypatch.setattr(distributed.CaptioningTask, "main", record_options)
        task_path = directory / "task.yaml"
        if not task_path.exists():
            settings = parse_captioner_settings(TINY_CONFIG)
            distributed.write_worker_task(task_path, settings, {"ngpu": ngpu}, True)
        distributed.run_worker(task_path)
        return options[0]

    return start


@pytest.mark.parametrize(
    ("gpu_count", "local_rank"), [(4, 2), (1, 0)], ids=["gpus per node", "gpu per task"]
)
def test_worker_gets_rank_and_gpu_from_slurm(start_worker, tmp_path, gpu_count, local_rank):
    (tmp_path / "rendezvous").write_text("left by a killed run")
    option = start_worker(build_slurm_variables(6, tasks_per_node=4), gpu_count)
    assert (option.dist_rank, option.dist_world_size, option.local_rank) == (6, 8, local_rank)
    assert (option.distributed, option.ngpu, option.dist_backend) == (True, 1, "nccl")
    assert option.dist_init_method == f"file://{tmp_path}/rendezvous"
    assert not (tmp_path / "rendezvous").exists()


@pytest.mark.parametrize(("gpu_count", "ngpu"), [(0, None), (1, 0)])
def test_worker_on_cpu_uses_gloo(start_worker, gpu_count, ngpu):
    option = start_worker(build_slurm_variables(6, tasks_per_node=4), gpu_count, ngpu)
    assert (option.dist_rank, option.ngpu, option.dist_backend) == (6, 0, "gloo")


def test_worker_under_torchrun_inside_slurm_uses_torchrun_ranks(start_worker):
    torchrun_variables = {
        "RANK": "5",
        "LOCAL_RANK": "1",
        "WORLD_SIZE": "8",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29400",
    }
    variables = build_slurm_variables(1, tasks_per_node=1) | torchrun_variables
    option = start_worker(variables, gpu_count=4)
    assert (option.dist_rank, option.dist_world_size, option.local_rank) == (5, 8, 1)
    assert (option.ngpu, option.dist_init_method) == (1, "tcp://127.0.0.1:29400")


def test_worker_with_unusable_gpu_raises_before_rendezvous(start_worker):
    variables = build_slurm_variables(6, tasks_per_node=4)
    with pytest.raises(CfsrError, match=r"cannot use cuda:2 on .* \(no kernel image\)"):
        start_worker(variables, gpu_count=4, device_error="no kernel image")


def test_worker_rejects_rendezvous_path_with_url_fragment(start_worker, tmp_path):
    variables = build_slurm_variables(0, tasks_per_node=1)
    with pytest.raises(CfsrError, match=r"contains '#' or '\?'"):
        start_worker(variables, gpu_count=0, directory=tmp_path / "run #2")


@pytest.mark.parametrize(("options", "expected_ngpu"), [((), 1), (("--ngpu", 0), 0)])
def test_worker_uses_its_gpu_when_login_node_has_none(
    on_cpu, recipe, start_worker, tmp_path, monkeypatch, capsys, options, expected_ngpu
):
    # The launcher copies the task file, which is the fourth argument after `python`, and fails.
    monkeypatch.setenv("CFSR_LAUNCHER", f"sh -c 'cp $4 {tmp_path} && exit 3'")
    assert recipe.get_exit_code("--proxy_weight", 0, *options) == 1
    assert "training failed with exit code 3" in capsys.readouterr().err
    option = start_worker(build_slurm_variables(6, tasks_per_node=4), gpu_count=4)
    assert option.ngpu == expected_ngpu
