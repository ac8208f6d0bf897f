"""Measurement of wall-clock time and peak memory."""

import multiprocessing
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

type Measurements = dict[str, float]


def measure_median_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Call `function` `repeat_count` times and return the median wall-clock time."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def run_in_subprocess(function: Callable[..., Measurements], *arguments: Any) -> Measurements:
    """Call `function` in a new process, and add that process's `peak_mb` to its result."""
    string_arguments = [argument for argument in arguments if isinstance(argument, str)]
    print(function.__name__, *string_arguments, file=sys.stderr)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_call_with_peak_memory, function, *arguments).result()


def _call_with_peak_memory(function: Callable[..., Measurements], *arguments: Any) -> Measurements:
    measurements = function(*arguments)
    # `getrusage` is unsuitable, because a process inherits its parent's peak.
    (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return measurements | {"peak_mb": int(peak_kb) / 1024}
