"""The asynchronous training loop in two processes on gloo."""

import pytest
import torch
from support.distributed_loop import compare_loops


@pytest.mark.slow
def test_two_processes_give_weights_of_distributed_data_parallel(tmp_path, on_cpu):
    """`compare_loops` asserts, and a failure in either process is raised here."""
    context = torch.multiprocessing.start_processes(
        compare_loops, (tmp_path / "rendezvous",), nprocs=2, join=False, start_method="forkserver"
    )
    while not context.join():
        pass
    assert [process.exitcode for process in context.processes] == [0, 0]
