"""Convert the probabilities of consecutive frames to sound events, which may overlap."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from espnet_plugins.models.tag_captioner.windows import TaggedWindow
from espnet_plugins.text.audioset_classes import load_audioset_classes

# An event must reach the minimum probability, and lasts while it has this fraction of that.
_CONTINUATION_FRACTION = 0.25
_TIME_DECIMALS = 3
# Broad classes, whose event is omitted if events of their descendants cover enough of it.
_CATEGORY_LABELS = frozenset(
    [
        "Animal",
        "Domestic animals, pets",
        "Livestock, farm animals, working animals",
        "Wild animals",
        "Fowl",
        "Musical instrument",
        "Plucked string instrument",
        "Keyboard (musical)",
        "Bowed string instrument",
        "Wind instrument, woodwind instrument",
        "Vehicle",
        "Motor vehicle (road)",
        "Rail transport",
        "Mechanisms",
        "Tools",
        "Liquid",
    ]
)
_MIN_CATEGORY_COVERAGE = 0.5


class SoundEvent(NamedTuple):
    """An AudioSet class that is audible from `start` to `end`, in seconds.

    Attributes:
        label: The display name of the class.
        probability: Its highest probability in any frame of the event.
    """

    start: float
    end: float
    label: str
    probability: float


def find_events(
    frames: Iterable[TaggedWindow], min_probability: float, max_label_count: int | None = None
) -> list[SoundEvent]:
    """Return the events of one clip, ordered by start and then by falling probability.

    Classes that describe a place or a recording, such as "Reverberation", have no events.

    Args:
        frames: Consecutive frames. They are consumed one at a time.
        min_probability: The probability that an event must reach.
        max_label_count: If given, only the events of this many of the strongest labels are kept.
    """
    events = _omit_categories(list(_track_events(frames, min_probability)))
    events.sort(key=lambda event: -event.probability)
    labels = set(list(dict.fromkeys(event.label for event in events))[:max_label_count])
    return sorted(
        (event for event in events if event.label in labels), key=lambda event: event.start
    )


def _track_events(frames: Iterable[TaggedWindow], min_probability: float) -> Iterator[SoundEvent]:
    """Yield each event when it ends."""
    classes = load_audioset_classes()
    is_sound = np.array([bool(audioset_class.phrase) for audioset_class in classes])
    starts = np.zeros(len(classes))
    ends = np.zeros(len(classes))
    peaks = np.zeros(len(classes))  # 0 for a class that is not active

    def close_events(is_ending: np.ndarray) -> Iterator[SoundEvent]:
        for index in np.flatnonzero(is_ending & (peaks >= min_probability)):
            yield SoundEvent(
                start=round(float(starts[index]), _TIME_DECIMALS),
                end=round(float(ends[index]), _TIME_DECIMALS),
                label=classes[index].label,
                probability=float(peaks[index]),
            )

    for frame in frames:
        is_active = is_sound & (frame.probabilities > _CONTINUATION_FRACTION * min_probability)
        yield from close_events((peaks > 0) & ~is_active)
        starts[peaks == 0] = frame.start
        ends[is_active] = frame.end
        peaks[:] = np.maximum(peaks, frame.probabilities) * is_active
    yield from close_events(peaks > 0)


def _omit_categories(events: Sequence[SoundEvent]) -> list[SoundEvent]:
    """Remove each event of a broad class, such as "Animal", that more specific events explain."""
    classes = load_audioset_classes()
    ancestors_by_label = {label: ancestors for label, ancestors, _ in classes}
    descendant_events = defaultdict(list)
    category_events = defaultdict(list)
    kept_events = []
    for event in events:
        for ancestor in ancestors_by_label[event.label]:
            descendant_events[classes[ancestor].label].append(event)
        if event.label in _CATEGORY_LABELS:
            category_events[event.label].append(event)
        else:
            kept_events.append(event)
    for label, candidates in category_events.items():
        coverages = _measure_coverages(candidates, descendant_events[label])
        kept_events += [
            event
            for event, coverage in zip(candidates, coverages, strict=True)
            if coverage < _MIN_CATEGORY_COVERAGE
        ]
    return kept_events


def _measure_coverages(
    events: Sequence[SoundEvent], covering_events: Iterable[SoundEvent]
) -> list[float]:
    """Return the fraction of each of `events` during which one of `covering_events` is audible."""
    times = [0.0]
    covered_seconds = [0.0]  # up to each of `times`
    for event in sorted(covering_events):
        start = max(event.start, times[-1])
        if event.end > start:
            times += [start, event.end]
            covered_seconds += [covered_seconds[-1], covered_seconds[-1] + event.end - start]
    spans = np.array([(event.start, event.end) for event in events])
    overlaps = np.diff(np.interp(spans, times, covered_seconds))
    return (overlaps / np.diff(spans).clip(10**-_TIME_DECIMALS))[:, 0].tolist()
