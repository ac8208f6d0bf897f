"""Parallelism across clips on a CPU.

A clip's operations are small, so one thread per clip is faster than torch's intra-op parallelism.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def disable_intra_op_parallelism() -> Iterator[int]:
    """Limit each torch operation to one thread within the block. Yield the former thread count."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield thread_count
    finally:
        torch.set_num_threads(thread_count)


def map_across_cores[R](function: Callable[[Tensor], R], items: Sequence[Tensor]) -> list[R]:
    """Apply `function` to each of the non-empty `items`, and return the results in order.

    The calls run in a thread pool if the items are on the CPU, gradients are disabled, and there
    is at least one item for each of torch's threads. Otherwise they run sequentially.
    """
    is_cpu_inference = items[0].is_cpu and not torch.is_grad_enabled()
    can_use_all_threads = 1 < torch.get_num_threads() <= len(items)
    if not (is_cpu_inference and can_use_all_threads):
        return [function(item) for item in items]

    autocast_dtype = torch.get_autocast_dtype("cpu")
    is_autocast_enabled = torch.is_autocast_enabled("cpu")

    def call_in_worker(item: Tensor) -> R:
        # Gradient mode and autocast are thread-local, so the workers do not inherit them.
        with torch.no_grad(), torch.autocast("cpu", autocast_dtype, enabled=is_autocast_enabled):
            return function(item)

    with disable_intra_op_parallelism() as thread_count, ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(call_in_worker, items))
