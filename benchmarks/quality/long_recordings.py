"""Measure a model on quiet, long and continuous recordings, made from the real test data.

Settings are chosen on fold 1, and results are reported on fold 2. Intervals are Wilson's, at 95%.
"""

import argparse
import io
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from itertools import batched, cycle
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import soundfile

from benchmarks.quality.mixtures import (
    CLEAR_CLASSES,
    SAMPLE_RATE_HZ,
    Event,
    generate_pink_noise,
    list_ambiences,
    list_clips,
    loop_ambience,
    mix_events,
    quantize_to_16_bits,
    to_amplitude,
)
from benchmarks.speed.timing import Measurements, run_in_subprocess
from espnet_plugins.cli.main import run_console_script
from espnet_plugins.tables.reader import read_table

if TYPE_CHECKING:
    from espnet_plugins.inference.audio2text import Audio2Text
    from espnet_plugins.inference.results import Segment

_DC_OFFSET = 0.3
_ROOM_SECONDS = 45
_ROOM_DBFS = -60
_EVENTS_PER_RECORDING = 6
_STEADY_SCENE_SECONDS = 60


def scale_peak(waveform: np.ndarray, peak_dbfs: float) -> np.ndarray:
    """Return `waveform` with a peak of `peak_dbfs`."""
    return waveform * (to_amplitude(peak_dbfs) / np.abs(waveform).max())


def format_fraction(outcomes: Iterable[bool]) -> str:
    """Format the count and the percentage of true `outcomes`, with its interval."""
    from scipy.stats import binomtest  # Slow to import, which would count in `speed`.

    values = list(outcomes)
    lower, upper = binomtest(sum(values), len(values)).proportion_ci(method="wilson")
    return f"{sum(values)} of {len(values)}, {np.mean(values):.0%} [{lower:.0%}, {upper:.0%}]"


def print_level_table(audio2text: "Audio2Text", data: Path, fold: int, clip_count: int) -> None:
    """Print how many 16-bit clips are named at each level, with an offset and in a quiet room."""
    room = generate_pink_noise(_ROOM_SECONDS * SAMPLE_RATE_HZ, _ROOM_DBFS)
    rng = np.random.default_rng(0)

    def place_in_room(waveform: np.ndarray) -> np.ndarray:
        margin = len(room) - len(waveform)
        offset = rng.integers(margin)
        return room + np.pad(scale_peak(waveform, -6), (offset, margin - offset))

    conditions: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "At a peak of -6 dBFS": lambda waveform: scale_peak(waveform, -6),
        "At -45 dBFS": lambda waveform: scale_peak(waveform, -45),
        "At -60 dBFS": lambda waveform: scale_peak(waveform, -60),
        f"At -30 dBFS, with a DC offset of {_DC_OFFSET}": (
            lambda waveform: scale_peak(waveform, -30) + _DC_OFFSET
        ),
        f"At -6 dBFS, inside {_ROOM_SECONDS} s of quiet room": place_in_room,
    }
    clips = list_clips(data, fold)[:clip_count]
    waveforms = [clip.read() for clip in clips]
    first_outcomes: np.ndarray | None = None
    print("| The same clips | Named | Gained, lost |")
    for name, transform in conditions.items():
        inputs = (quantize_to_16_bits(transform(waveform)) for waveform in waveforms)
        pairs = zip(clips, audio2text(inputs, SAMPLE_RATE_HZ), strict=True)
        outcomes = np.array([clip.is_named_by(caption) for clip, caption in pairs])
        if first_outcomes is None:
            first_outcomes = outcomes
        changes = f"{sum(outcomes & ~first_outcomes)}, {sum(first_outcomes & ~outcomes)}"
        print(f"| {name} | {format_fraction(outcomes.tolist())} | {changes} |", flush=True)


def is_named_at_its_time(event: Event, segments: Sequence["Segment"]) -> bool:
    """Return whether segments that name `event` cover at least half of its time."""
    named_seconds = sum(
        max(0, min(end, event.end) - max(start, event.start))
        for start, end, caption in segments
        if event.clip.is_named_by(caption)
    )
    return named_seconds >= (event.end - event.start) / 2


def print_event_table(audio2text: "Audio2Text", data: Path, fold: int, event_count: int) -> None:
    """Print how many clear events over real ambience are named at their time."""
    clips = list_clips(data, fold, CLEAR_CLASSES)[:event_count]
    ambience_paths = list_ambiences(data, fold)
    rng = np.random.default_rng(0)
    outcomes = []
    all_segments = []
    for group, path in zip(batched(clips, _EVENTS_PER_RECORDING), cycle(ambience_paths)):
        waveform, events = mix_events(group, path, rng)
        segments = audio2text.segments(quantize_to_16_bits(waveform), SAMPLE_RATE_HZ)
        outcomes += [is_named_at_its_time(event, segments) for event in events]
        all_segments += segments
    durations = np.array([end - start for start, end, _ in all_segments])
    is_silent = np.array([segment.caption == "silence" for segment in all_segments])
    print(f"| Events named at their time | {format_fraction(outcomes)} |")
    print(f"| Time called silence | {durations[is_silent].sum():.0f} of {durations.sum():.0f} s |")
    print(f"| Segments | {len(durations)}, the shortest {durations.min():.1f} s |", flush=True)

    pairs = zip(clips, audio2text([clip.path for clip in clips]), strict=True)
    control = format_fraction(clip.is_named_by(caption) for clip, caption in pairs)
    print(f"| Control: each clip alone, without ambience | {control} |")
    sample_count = _STEADY_SCENE_SECONDS * SAMPLE_RATE_HZ
    scenes = [loop_ambience(path, sample_count) for path in ambience_paths]
    segment_counts = [len(segments) for segments in audio2text.segments(scenes, SAMPLE_RATE_HZ)]
    print(f"| Segments in {_STEADY_SCENE_SECONDS} s of each ambience alone | {segment_counts} |")


def print_strong_labels(audio2text: "Audio2Text", data: Path) -> None:
    """Print the timed captions of `real_clips` below AudioSet's timed labels, for reading."""
    directory = data / "real_clips"
    header = ("file_name", "folder", "onset", "offset", "label")
    spans_by_path: dict[Path, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in read_table(directory / "strong_labels.tsv", [header]).rows:
        file_name, subdirectory, onset, offset, label = (row.cells[column] for column in header)
        span = f"{float(onset):.1f}-{float(offset):.1f}"
        spans_by_path[directory / subdirectory / file_name][label].append(span)
    paths = list(spans_by_path)
    for path, segments in zip(paths, audio2text.segments(paths), strict=True):
        print(path.relative_to(directory))
        for label, spans in spans_by_path[path].items():
            print(f"  {label}:", *spans)
        for start, end, caption in segments:
            print(f"  > {start:.1f}-{end:.1f} {caption}")


def write_recording(path: Path, data: Path, fold: int, minutes: float) -> None:
    """Write `minutes` of events over continuous ambience, so that no part is skipped as silence."""
    groups = cycle(batched(list_clips(data, fold), _EVENTS_PER_RECORDING))
    ambience_paths = cycle(list_ambiences(data, fold))
    rng = np.random.default_rng(0)
    sample_count = round(minutes * 60 * SAMPLE_RATE_HZ)
    with soundfile.SoundFile(path, "w", SAMPLE_RATE_HZ, 1, "PCM_16") as file:
        while file.frames < sample_count:
            waveform, _ = mix_events(next(groups), next(ambience_paths), rng)
            file.write(quantize_to_16_bits(waveform[: sample_count - file.frames]))


def measure_captioning(model: str, path: Path) -> Measurements:
    """Time `cfsr caption --segments`, including the imports and the loading of the model."""
    sys.argv = ["cfsr", "caption", model, str(path), "--segments", "--device", "cpu"]
    start_time = time.perf_counter()
    with redirect_stdout(io.StringIO()) as output:
        exit_code = run_console_script()
    if exit_code:
        sys.exit(f"cfsr caption failed with exit code {exit_code}")
    return {
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time(),
        "segments": output.getvalue().count("\n") - 1,  # excluding the header
    }


def print_speed(models: Sequence[str], data: Path, fold: int, minutes: float) -> None:
    """Print each model's time and peak memory on one long WAV file."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "long.wav")
        write_recording(path, data, fold, minutes)
        for model in models:
            measurements = run_in_subprocess(measure_captioning, model, path)
            values = (f"{name} {value:.1f}" for name, value in measurements.items())
            print(f"{model}, {minutes:g} minutes:", *values, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=("levels", "events", "labels", "speed"))
    parser.add_argument("data", type=Path, help="the directory with esc10/, esc50/, real_clips/")
    parser.add_argument("--models", nargs="+", default=["base"])
    parser.add_argument("--fold", type=int, choices=(1, 2), default=2)
    parser.add_argument("--clips", type=int, default=100, help="the size of levels and of events")
    parser.add_argument("--minutes", type=float, default=60, help="the size of speed")
    args = parser.parse_args()
    if args.measure == "speed":
        print_speed(args.models, args.data, args.fold, args.minutes)
        return
    # Imported here, so that `measure_captioning` includes the import time in its own process.
    from espnet_plugins.inference.audio2text import Audio2Text

    for model in args.models:
        print(model)
        audio2text = Audio2Text.from_pretrained(model)
        if args.measure == "levels":
            print_level_table(audio2text, args.data, args.fold, args.clips)
        elif args.measure == "events":
            print_event_table(audio2text, args.data, args.fold, args.clips)
        else:
            print_strong_labels(audio2text, args.data)


if __name__ == "__main__":
    main()
