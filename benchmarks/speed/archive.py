"""Time the index on archives of increasing size: filling it, an unchanged rerun, and a search.

The files are tiny, and the first run gets random results instead of the model's, so the times are
those of the index alone. Every other step is the unmodified program, with its start-up.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sized
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.speed.runner import CommandResult, CommandRunner
from benchmarks.speed.timing import Measurements, run_in_subprocess
from espnet_plugins import update_index
from espnet_plugins.inference.results import CaptionResult, ScoredCaption
from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.text.audioset_classes import load_audioset_classes

_FILES_PER_DIRECTORY = 200
_SEARCH_REPEAT_COUNT = 5
_QUERY = "a dog barking in the rain"
_LOG_PROBABILITY_RANGE = (-14, 0)
_UPDATE_CODE = "import espnet_plugins; espnet_plugins.update_index('index.db', 'audio')"
_SEARCH_CODE = f"import espnet_plugins; espnet_plugins.search_index('index.db', {_QUERY!r})"


def write_files(directory: Path, clip_count: int) -> None:
    """Write `clip_count` distinct files, which no step decodes."""
    for index in range(clip_count):
        subdirectory = directory / str(index // _FILES_PER_DIRECTORY)
        if not index % _FILES_PER_DIRECTORY:
            subdirectory.mkdir(parents=True)
        (subdirectory / f"{index}.wav").write_text(str(index))


def generate_results(clips: Sized, segments: bool) -> Iterator[CaptionResult]:
    """Yield a result with random tags for each clip, as a substitute for `Audio2Text.listen`."""
    rng = np.random.default_rng(0)
    labels = [audioset_class.label for audioset_class in load_audioset_classes()]
    for _ in range(len(clips)):
        tags = np.exp(rng.uniform(*_LOG_PROBABILITY_RANGE, len(labels))).astype(np.float32)
        caption = f"a {labels[tags.argmax()]} is heard in the background"
        yield CaptionResult([ScoredCaption(caption, -1, 0.5)], [], [TaggedWindow(0, 10, tags, -6)])


def measure_first_run(directory: Path) -> Measurements:
    """Fill the index, and return the time without that of importing torch."""
    from espnet_plugins import Audio2Text

    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    with patch.object(Audio2Text, "listen", staticmethod(generate_results)):
        update_index(directory / "index.db", directory / "audio")
    return {
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - start_cpu_time,
    }


def print_row(clip_count: int, step: str, results: list[CommandResult]) -> None:
    """Print the medians of `results`."""
    medians = [
        statistics.median(getattr(result, name) for result in results)
        for name in ("seconds", "cpu_seconds", "peak_mb")
    ]
    print(clip_count, step, *(f"{median:.2f}" for median in medians), sep=",", flush=True)


def measure_archive(directory: Path, clip_count: int) -> None:
    """Print a row for each step on a new archive in `directory`."""
    runner = CommandRunner.create(directory)
    write_files(directory / "audio", clip_count)
    first_run = CommandResult(**run_in_subprocess(measure_first_run, directory), stdout="")
    print_row(clip_count, "first run", [first_run])
    rerun = runner.run_cfsr("caption", "base", "audio", "--index", "index.db")
    print_row(clip_count, "cfsr caption", [rerun])
    print_row(clip_count, "update_index", [runner.run_code(_UPDATE_CODE)])
    repeats = range(_SEARCH_REPEAT_COUNT)
    searches = [runner.run_cfsr("search", "index.db", _QUERY) for _ in repeats]
    print_row(clip_count, "cfsr search", searches)
    print_row(clip_count, "search_index", [runner.run_code(_SEARCH_CODE) for _ in repeats])
    size_mb = (directory / "index.db").stat().st_size / 2**20
    print(f"{clip_count} clips: the index has {size_mb:.0f} MB", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    print("clips,step,seconds,cpu_seconds,peak_mb")
    for clip_count in args.clips:
        with tempfile.TemporaryDirectory() as directory:
            measure_archive(Path(directory), clip_count)


if __name__ == "__main__":
    main()
