"""Time each training step and the search beside plain PyTorch, on one device.

The two implementations alternate, after an untimed pass over the same inputs.
"""

import argparse
import logging
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch

from benchmarks.speed.plain_autograd import run_with_plain_autograd
from benchmarks.speed.searches import build_search_pairs
from benchmarks.speed.training_steps import (
    SYSTEMS,
    build_baseline_epoch,
    build_cfsr_epoch,
    generate_batches,
)

_CASES = [*SYSTEMS, "search"]


def measure_alternately(
    functions: Sequence[Callable[[], object]], device: torch.device, round_count: int
) -> list[list[float]]:
    """Return the seconds of each of `functions` in each round."""
    durations: list[list[float]] = [[] for _ in functions]
    for round_index in range(1 + round_count):
        for function, function_durations in zip(functions, durations, strict=True):
            torch.manual_seed(round_index)
            start_time = time.perf_counter()
            function()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            function_durations.append(time.perf_counter() - start_time)
    return [function_durations[1:] for function_durations in durations]


def format_row(name: str, durations: Sequence[Sequence[float]], item_count: int) -> str:
    """Format milliseconds per item and their ratio, each as the median and range of the rounds."""
    columns = [[1000 * seconds / item_count for seconds in rounds] for rounds in durations]
    columns.append([baseline / current for current, baseline in zip(*durations, strict=True)])
    cells = [
        f"{statistics.median(column):.2f} ({min(column):.2f}-{max(column):.2f})"
        for column in columns
    ]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=_CASES)
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batches", type=int, default=20, help="in each round")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument(
        "--against-autograd",
        action="store_true",
        help="make the baseline CFSR's own step without its hand-written backward passes",
    )
    args = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)

    print("| Case | CFSR, ms | Baseline, ms | Ratio |\n|---|---|---|---|")
    for name in args.cases:
        if name == "search":
            for search_name, searches in build_search_pairs(args.batch_size, args.device):
                durations = measure_alternately(searches, args.device, args.rounds)
                print(format_row(search_name, durations, 1), flush=True)
            continue
        batches = generate_batches(SYSTEMS[name], args.batches, args.batch_size)
        if args.device.type == "cuda":
            batches = [
                {key: value.pin_memory() for key, value in batch.items()} for batch in batches
            ]
        functions = [
            build_epoch(SYSTEMS[name], batches, args.device, args.precision)
            for build_epoch in (build_cfsr_epoch, build_baseline_epoch)
        ]
        if args.against_autograd:
            train_epoch = build_cfsr_epoch(SYSTEMS[name], batches, args.device, args.precision)
            functions[1] = partial(run_with_plain_autograd, train_epoch)
        durations = measure_alternately(functions, args.device, args.rounds)
        print(format_row(name, durations, len(batches)), flush=True)


if __name__ == "__main__":
    main()
