"""Detection of files that are already cut to the times in their table."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.audio.feature_files import is_array_file
from espnet_plugins.audio.loading import inspect_audio, read_header_duration
from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.captions import TableEntry
from espnet_plugins.utils.limits import MAX_CORPUS_CLIP_SECONDS

_TOLERANCE_SECONDS = 0.05  # for rounded times, as in the audio loader
_RELATIVE_TOLERANCE = 0.1  # for codec padding, and for cuts at frame boundaries
_SAMPLE_FILE_COUNT = 32
_TIMES_IN_STEM = re.compile(r".*?[_@-](\d+(?:\.\d+)?)[_-](\d+(?:\.\d+)?)")


class _Candidate(NamedTuple):
    """An entry whose span is the only one of its file."""

    start: float
    end: float
    path: Path
    entry: TableEntry


def remove_source_spans(entries: Sequence[TableEntry], paths: Sequence[Path | None]) -> None:
    """Remove each entry's span if it is the position of its file in a longer recording.

    Only a file with one span can be such an excerpt. The evidence is that the span ends after the
    file and is as long as the file, or that every file's name ends with its times.

    Args:
        entries: The entries of a table, which are modified.
        paths: The file of each entry, or `None` if it is missing.
    """
    entry_counts = Counter(
        path or entry.file_name for entry, path in zip(entries, paths, strict=True)
    )
    candidates = [
        _Candidate(*entry.span, path, entry)
        for entry, path in zip(entries, paths, strict=True)
        if entry.span and path and entry_counts[path] == 1
    ]
    excerpts = _select_excerpts(candidates)
    for excerpt in excerpts:
        excerpt.entry.remove_span()
    if excerpts and not any(entry.span for entry, path in zip(entries, paths, strict=True) if path):
        for entry, path in zip(entries, paths, strict=True):
            if entry.span and not path and entry_counts[entry.file_name] == 1:
                entry.remove_span()


def _select_excerpts(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Return the candidates whose span must not be applied to their file."""
    has_offsets = any(candidate.start for candidate in candidates)
    if len(candidates) > 1 and has_offsets and all(map(_has_times_in_name, candidates)):
        return list(candidates)
    # Reading every header is slow, so a table with standard columns is sampled first.
    latest_candidates = sorted(candidates, key=lambda item: item[:3])[-_SAMPLE_FILE_COUNT:]
    is_inferred = any(candidate.entry.is_span_inferred for candidate in candidates)
    if not is_inferred and not any(
        _is_excerpt(candidate, _read_duration(candidate.path)) for candidate in latest_candidates
    ):
        return []

    durations = [_read_duration(candidate.path) for candidate in candidates]
    has_excerpts = any(map(_is_excerpt, candidates, durations))
    excerpts = []
    for candidate, duration in zip(candidates, durations, strict=True):
        if duration is None:
            is_entire_file = is_inferred and is_array_file(candidate.path)
        else:
            surplus = duration - (candidate.end - candidate.start)
            # An excerpt is shorter than its span if its source ended early.
            is_short = has_excerpts and surplus < 0
            is_entire_file = is_short or abs(surplus) <= _TOLERANCE_SECONDS
        if is_entire_file or _is_excerpt(candidate, duration):
            excerpts.append(candidate)
    return excerpts


def _is_excerpt(candidate: _Candidate, duration: float | None) -> bool:
    """Return whether the span does not fit in a file of `duration` seconds, but is as long."""
    if duration is None or not candidate.start or candidate.end <= duration + _TOLERANCE_SECONDS:
        return False
    span_seconds = candidate.end - candidate.start
    return abs(duration - span_seconds) <= _TOLERANCE_SECONDS + _RELATIVE_TOLERANCE * span_seconds


def _has_times_in_name(candidate: _Candidate) -> bool:
    """Return whether the file's stem ends with the span, in seconds or milliseconds."""
    match = _TIMES_IN_STEM.fullmatch(candidate.path.stem)
    if not match:
        return False
    times = [round(float(text), 3) for text in match.groups()]
    return any(times == [round(time * scale, 3) for time in candidate[:2]] for scale in (1, 1000))


def _read_duration(path: Path) -> float | None:
    """Return the duration in seconds, or None if it is unknown. Validation reports any error."""
    if is_array_file(path):
        return None
    try:
        return read_header_duration(path) or inspect_audio(path, MAX_CORPUS_CLIP_SECONDS).seconds
    except CfsrError:
        return None
