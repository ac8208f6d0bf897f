"""Run the speed benchmarks and print their results as Markdown tables.

A case whose results are already in the work directory is not run again.
"""

import argparse
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.speed.cases import BenchmarkCases, ResultRow
from benchmarks.speed.feature_commands import FEATURE_GROUPS
from benchmarks.speed.features import INTERFACES, FeatureTiming, measure_features
from espnet_plugins.utils.filesystem import read_json, write_json

_CASE_NAMES = ("recipe", "decoder", "cnn10", "captioning", "scoring", "repeat", *FEATURE_GROUPS)


def describe_hardware() -> str:
    """Describe the CPU and the torch version, on Linux."""
    cpu_info = Path("/proc/cpuinfo").read_text()

    def get_field(name: str) -> str:
        return re.findall(rf"^{name}\s*: (.*)", cpu_info, re.MULTILINE)[0]

    flags = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in cpu_info]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {get_field('model name')} "
        f"(family {get_field('cpu family')}, model {get_field('model')}; {', '.join(flags)}), "
        f"torch {version('torch')}"
    )


def format_result_table(rows: Iterable[ResultRow]) -> str:
    """Format the results. A ratio is the baseline's time divided by CFSR's."""
    lines = ["| Work | CFSR | Baseline | Note |", "|---|---|---|---|"]
    for row in rows:
        baseline = ""
        if row.baseline_seconds is not None:
            ratio = row.baseline_seconds / row.seconds
            baseline = (
                f"{_format_duration(row.baseline_seconds)}, **{ratio:.1f}\N{MULTIPLICATION SIGN}**"
            )
        lines.append(
            _format_row([row.description, _format_duration(row.seconds), baseline, row.note])
        )
    return "\n".join(lines)


def format_feature_table(timings: Iterable[FeatureTiming]) -> str:
    """Format one row per feature and one column per interface, with a time per input size."""
    input_sizes: dict[str, list[str]] = defaultdict(list)
    times: dict[tuple[str, str], list[str]] = defaultdict(list)
    for timing in timings:
        if timing.input_size not in input_sizes[timing.feature]:
            input_sizes[timing.feature].append(timing.input_size)
        times[timing.feature, timing.interface].append(f"{timing.cpu_seconds:.1f}")
    lines = ["| CPU seconds | Inputs | `run.sh` | `cfsr` | Python |", "|---|---|---|---|---|"]
    for feature, sizes in input_sizes.items():
        time_cells = [" / ".join(times[feature, interface]) for interface in INTERFACES]
        lines.append(_format_row([feature, " / ".join(sizes), *time_cells]))
    return "\n".join(lines)


def run_case(cases: BenchmarkCases, name: str) -> list[dict[str, Any]]:
    """Return the results of one case, running it only if they are not saved."""
    results_path = cases.work_directory / f"{name}.json"
    if not results_path.exists():
        if group := FEATURE_GROUPS.get(name):
            directory = cases.work_directory / name
            results = measure_features(group, cases.runner, cases.data_directory, directory)
        else:
            results = getattr(cases, f"measure_{name}")()
        write_json(results_path, [asdict(result) for result in results])
    return read_json(results_path)


def _format_duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="the real test data")
    parser.add_argument("work_directory", type=Path, help="needs 15 GB of free space")
    parser.add_argument("--cases", nargs="+", choices=_CASE_NAMES, default=_CASE_NAMES)
    parser.add_argument(
        "--peer-java", type=Path, help="the bin directory of Java 11, for pycocoevalcap"
    )
    args = parser.parse_args()
    if "scoring" in args.cases and not args.peer_java:
        parser.error(
            "the scoring case requires --peer-java: pycocoevalcap's SPICE fails on Java 15 or later"
        )
    args.work_directory.mkdir(parents=True, exist_ok=True)
    cases = BenchmarkCases(
        args.data_directory.resolve(),
        args.work_directory.resolve(),
        args.peer_java.resolve() if args.peer_java else None,
    )
    results = {name: run_case(cases, name) for name in args.cases}
    feature_results = [fields for name in FEATURE_GROUPS for fields in results.pop(name, [])]
    rows = [ResultRow(**fields) for case_results in results.values() for fields in case_results]
    sections = [describe_hardware(), format_result_table(rows)]
    if feature_results:
        sections.append(format_feature_table(FeatureTiming(**fields) for fields in feature_results))
    print("\n\n".join(sections))


if __name__ == "__main__":
    main()
