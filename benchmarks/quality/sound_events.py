"""Measure `cfsr tag --segments` and subtitles on ESC-50's clips, mixed over real ambience.

Settings are chosen on fold 1, and results are reported on fold 2. Intervals are Wilson's, at 95%.
A label names a clip if its phrase, such as "dog barks", matches the pattern of the clip's class.
"""

import argparse
import re
from collections.abc import Sequence
from itertools import batched, cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.quality.long_recordings import format_fraction, is_named_at_its_time
from benchmarks.quality.mixtures import (
    CLEAR_CLASSES,
    SAMPLE_RATE_HZ,
    Event,
    list_ambiences,
    list_clips,
    mix_overlapping_events,
)
from espnet_plugins import Audio2Text, AudioTagger, Segment
from espnet_plugins.text.audioset_classes import load_audioset_classes

_EVENTS_PER_RECORDING = 8
_MAX_TIME_ERROR_SECONDS = 1


class Outcome(NamedTuple):
    """A mixed event, and the outputs that name it during its time, in order of their start."""

    event: Event
    is_overlapped: bool
    matches: list[Segment]


def match_events(events: Sequence[Event], outputs: Sequence[Segment]) -> list[Outcome]:
    """Pair each event of one recording with its outputs."""
    return [
        Outcome(
            event,
            any(_are_overlapping(event, other) for other in events if other is not event),
            [output for output in outputs if _is_match(event, output)],
        )
        for event in events
    ]


def print_detection_rows(outcomes: Sequence[Outcome]) -> None:
    """Print how many events are detected, and how many of those have accurate times."""
    for name, is_overlapped in (("alone", False), ("overlapping another", True)):
        group = [outcome for outcome in outcomes if outcome.is_overlapped == is_overlapped]
        detections = (
            is_named_at_its_time(event, _merge_segments(matches)) for event, _, matches in group
        )
        print(f"| Detected for half of its time, {name} | {format_fraction(detections)} |")
    matched = [(event, _merge_segments(matches)) for event, _, matches in outcomes if matches]
    _print_time_errors("Start", [matches[0].start - event.start for event, matches in matched])
    _print_time_errors("End", [matches[-1].end - event.end for event, matches in matched])


def print_cue_rows(outcomes: Sequence[Outcome]) -> None:
    """Print how many events have a cue, and how many of those cues start on time."""
    for name, is_overlapped in (("alone", False), ("overlapping another", True)):
        group = [outcome for outcome in outcomes if outcome.is_overlapped == is_overlapped]
        print(f"| Has a cue, {name} | {format_fraction(bool(item.matches) for item in group)} |")
    errors = [matches[0].start - event.start for event, _, matches in outcomes if matches]
    _print_time_errors("Cue's start", errors)


def _are_overlapping(first: Event, second: Event | Segment) -> bool:
    return first.start < second.end and second.start < first.end


def _is_match(event: Event, output: Segment) -> bool:
    return _are_overlapping(event, output) and event.clip.is_named_by(output.caption)


def _merge_segments(segments: Sequence[Segment]) -> list[Segment]:
    """Join the overlapping ones of `segments`, which are in order of their start."""
    merged: list[Segment] = []
    for segment in segments:
        if merged and segment.start <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(segment.end, merged[-1].end))
        else:
            merged.append(segment)
    return merged


def _print_time_errors(name: str, signed_errors_seconds: Sequence[float]) -> None:
    errors = np.abs(signed_errors_seconds)
    fraction = format_fraction((errors <= _MAX_TIME_ERROR_SECONDS).tolist())
    median = f"median error {np.median(errors):.1f} s"
    print(f"| {name} within {_MAX_TIME_ERROR_SECONDS} s | {fraction}; {median} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with esc10/, esc50/, real_clips/")
    parser.add_argument("--fold", type=int, choices=(1, 2), default=2)
    parser.add_argument("--clips", type=int, default=48, help="the number of events")
    args = parser.parse_args()
    tagger = AudioTagger()
    audio2text = Audio2Text.from_pretrained("base")
    phrase_by_label = {label: phrase for label, _, phrase in load_audioset_classes()}
    clips = list_clips(args.data, args.fold, CLEAR_CLASSES)[: args.clips]
    any_class_pattern = re.compile("|".join({clip.pattern for clip in clips}))
    ambience_paths = cycle(list_ambiences(args.data, args.fold))
    rng = np.random.default_rng(0)
    detection_outcomes = []
    cue_outcomes = []
    are_detections_correct = []
    are_cues_during_events = []
    total_seconds = 0.0
    for group in batched(clips, _EVENTS_PER_RECORDING):
        waveform, events = mix_overlapping_events(group, next(ambience_paths), rng)
        total_seconds += len(waveform) / SAMPLE_RATE_HZ
        detections = [
            Segment(start, end, phrase_by_label[label])
            for start, end, label, _ in tagger.detect_events(waveform, SAMPLE_RATE_HZ)
        ]
        cues = [Segment(*cue) for cue in audio2text.generate_subtitles(waveform, SAMPLE_RATE_HZ)]
        detection_outcomes += match_events(events, detections)
        cue_outcomes += match_events(events, cues)
        are_detections_correct += [
            any(_is_match(event, detection) for event in events)
            for detection in detections
            if any_class_pattern.search(detection.caption)
        ]
        are_cues_during_events += [
            any(_are_overlapping(event, cue) for event in events) for cue in cues
        ]
    print(f"| {len(clips)} events in {total_seconds:.0f} s | Result |")
    print_detection_rows(detection_outcomes)
    print(f"| Correct rows of these classes | {format_fraction(are_detections_correct)} |")
    print_cue_rows(cue_outcomes)
    print(f"| Cues of background alone | {are_cues_during_events.count(False)} |")


if __name__ == "__main__":
    main()
