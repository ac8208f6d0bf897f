"""Identification of the columns that give a clip's time range, and of their units."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.errors import CfsrError

_SOURCE_TIME_HINT = "if they are not positions in that file, start their names with source_"

# The standard names, as in segment_start_time or start_(mm:ss). They take precedence.
_STANDARD_PREFIX = "(?:(?:segment|clip|time|t)_)?"
_STANDARD_SUFFIX = r"(?:_?time)?(?:_?[(\[]?(?:in_)?(?:s|secs?|seconds|ms|(?:h+:)?m+:s+)[)\]]?)?"
# Each start pattern with its end patterns, in order of priority. "offset" is the end of an event
# after "onset", but the start in manifests such as NeMo's.
_STANDARD_PATTERNS = (
    (
        f"{_STANDARD_PREFIX}(?:start|begin|onset)",
        (f"{_STANDARD_PREFIX}(?:end|stop)", f"{_STANDARD_PREFIX}offset", "duration"),
    ),
    ("offset", ("duration",)),
    ("from", ("to",)),
)

_START_WORDS = (
    *("start", "begin", "beginning", "beg", "onset"),
    *("début", "debut", "inicio", "anfang", "beginn"),
)
_END_WORDS = ("end", "stop", "finish", "offset", "fin", "ende")
_DURATION_WORDS = ("duration", "dur", "length", "len", "durée", "duree", "dauer")
# The words that can follow each word for a start. A duration can follow any of them.
_END_WORDS_BY_START_WORD = {
    **dict.fromkeys(_START_WORDS, _END_WORDS),
    **{"from": ("to", "until"), "in": ("out",), "offset": (), "timestamp": (), "time": ()},
    **{"tmin": ("tmax",), "xmin": ("xmax",), "t0": ("t1",), "t1": ("t2",)},
    **{"t_min": ("t_max",), "time_min": ("time_max",), "min_t": ("max_t",)},
    **{"min_time": ("max_time",), "t_0": ("t_1",), "t_1": ("t_2",), "st": ("et", "ed")},
}
_ALL_WORDS = {*_DURATION_WORDS, *_END_WORDS_BY_START_WORD}.union(*_END_WORDS_BY_START_WORD.values())
# The length of each unit in seconds, or None if a table alone does not determine it.
_UNIT_SECONDS = {
    r"|s|secs?|seconds?|(?:h+_?)?m+_?s+(?<!ms)(?:_m?s+|_f+)?|hms": 1.0,
    r"ms|msecs?|millis|millisecs?|milliseconds?": 1e-3,
    r"us|µs|usecs?|micros|microseconds?": 1e-6,
    r"ns|nsecs?|nanoseconds?": 1e-9,
    r"mins?|minutes?": 60.0,
    r"samples?|samp|frames?|idx|index|ticks?|cs|h|hours?|h+_m+": None,
}
_FILLER = r"(?:_?(?:time|timestamp|timecode|tc|ts|offset|pos|position|point|at|t))?"
_NAME_SUFFIX = re.compile(rf"{_FILLER}_?(?:in_)?(?P<unit>{'|'.join(_UNIT_SECONDS)})")
# Times in the recording that a file was cut from, and times of day.
_OTHER_CLOCK_PREFIX = re.compile(r"(?:^|_)(?:source|src|orig|original|parent|utc|local|clock)")
_POSITION_WORDS = "|".join([*_START_WORDS, *_END_WORDS, "tmin", "tmax", "xmin", "xmax"])
_POSSIBLE_TIME_COLUMN = re.compile(
    rf"(?:.*[\W_])?(?:{_POSITION_WORDS})(?:time)?(?:[\W_].*)?"
    r"|(?:t|times?|time_?(?:stamps?|code|range|span)|position|interval|range|span|segment|secs?"
    r"|seconds?)(?:_?\W*(?:s|secs?|seconds|ms|m+:s+|1)\W*)?"
)
_MAX_NAME_CHARACTERS = 64


class TimeColumn(NamedTuple):
    """A column of times, and the length of its unit in seconds."""

    name: str
    unit_seconds: float = 1.0


class TimeColumns(NamedTuple):
    """The time columns of a table.

    Attributes:
        start: The start column. Without `end`, it only distinguishes clips.
        end: The end or duration column.
        is_duration: Whether `end` contains durations.
        is_inferred: Whether the names are other than the standard ones, such as `seg_start`.
    """

    start: TimeColumn | None = None
    end: TimeColumn | None = None
    is_duration: bool = False
    is_inferred: bool = False


class _ParsedName(NamedTuple):
    """A column name as a prefix, a word and a unit, such as `event`, `start` and `ms`."""

    column: str
    prefix: str
    word: str
    unit_seconds: float | None


def find_time_columns(path: Path, columns: Sequence[str], find_end: bool = True) -> TimeColumns:
    """Return the start column and, if `find_end` is true, its end or duration column.

    Raises:
        CfsrError: If the unit is unsupported, or several pairs of columns are equally likely.
            `path` starts the message.
    """
    standard_columns = _find_standard_columns(columns)
    if not find_end:
        return TimeColumns(standard_columns.start)
    names = [name for column in columns for name in _parse_name(column)]
    time_columns = standard_columns
    if not standard_columns.end:
        time_columns = _infer_columns(path, names) or standard_columns
    if time_columns.start and time_columns.end:
        _reject_separate_minutes(path, time_columns.start, names)
    return time_columns


def find_possible_time_columns(columns: Sequence[str]) -> list[str]:
    """Return the columns whose names suggest a position in the audio file."""
    return [
        column
        for column in columns
        if len(column) <= _MAX_NAME_CHARACTERS and _POSSIBLE_TIME_COLUMN.fullmatch(column)
    ]


def is_other_clock_column(column: str) -> bool:
    """Return whether `column` is a time in another recording, as `source_start` is."""
    return _OTHER_CLOCK_PREFIX.search(column) is not None


def _find_standard_columns(columns: Sequence[str]) -> TimeColumns:
    """Return a pair with standard names, or else a start column in any unit."""

    def find_column(pattern: str) -> TimeColumn | None:
        for column in columns:
            if re.fullmatch(pattern, column):
                return TimeColumn(column, 1e-3 if re.search(r"ms\W?$", column) else 1.0)
        return None

    for start_pattern, end_patterns in _STANDARD_PATTERNS:
        start = find_column(start_pattern + _STANDARD_SUFFIX)
        ends = (find_column(pattern + _STANDARD_SUFFIX) for pattern in end_patterns)
        if start and (end := next(filter(None, ends), None)):
            return TimeColumns(start, end, is_duration=end.name.startswith("duration"))
        if start and start_pattern == _STANDARD_PATTERNS[0][0]:
            return TimeColumns(start)
    return TimeColumns(find_column("(?:start|begin|onset)_.*"))


def _parse_name(column: str) -> Iterator[_ParsedName]:
    """Yield each reading of a column's name. Case folding has joined words such as segStartMs."""
    if len(column) > _MAX_NAME_CHARACTERS or is_other_clock_column(column):
        return
    name = re.sub(r"[\W_]+", "_", column).strip("_")
    for word in sorted(_ALL_WORDS):
        prefix, separator, suffix = name.rpartition(word)
        suffix_match = _NAME_SUFFIX.fullmatch(suffix) if separator else None
        # Only a word such as "start" is unlikely to be the end of an unrelated word.
        is_delimited = prefix[-1:] in ("", "_") or word in (*_START_WORDS, *_END_WORDS, "duration")
        if suffix_match and is_delimited:
            unit_seconds = next(
                seconds
                for pattern, seconds in _UNIT_SECONDS.items()
                if re.fullmatch(pattern, suffix_match["unit"])
            )
            yield _ParsedName(column, prefix.rstrip("_"), word, unit_seconds)


def _generate_pairs(
    names: Sequence[_ParsedName],
) -> Iterator[tuple[int, _ParsedName, _ParsedName]]:
    """Yield each start with each possible end, and a rank that is lower for a likelier pair."""
    for start in names:
        if start.word not in _END_WORDS_BY_START_WORD:
            continue
        is_start_word = start.word in _START_WORDS
        for end in names:
            has_same_prefix = start.prefix == end.prefix
            if end.column == start.column:
                continue
            if has_same_prefix and end.word in _END_WORDS_BY_START_WORD[start.word]:
                yield int(end.word == "offset"), start, end
            elif end.word not in _DURATION_WORDS:
                continue
            elif has_same_prefix and (is_start_word or start.word == "offset" or not start.prefix):
                yield 2 if is_start_word else 4, start, end
            elif is_start_word and not end.prefix:
                yield 3, start, end


def _infer_columns(path: Path, names: Sequence[_ParsedName]) -> TimeColumns | None:
    """Return the likeliest pair of columns, preferring a supported unit, or None."""
    pairs = list(_generate_pairs(names))
    if not pairs:
        return None

    def get_priority(pair: tuple[int, _ParsedName, _ParsedName]) -> tuple[int, ...]:
        rank, start, end = pair
        units = (start.unit_seconds, end.unit_seconds)
        return None in units, rank, units[0] != units[1], units[0] != 1

    best_pair = min(pairs, key=get_priority)
    _, start, end = best_pair
    if start.unit_seconds is None or end.unit_seconds is None:
        raise CfsrError(
            f"{path}: times must be in seconds, milliseconds or minutes, got the column "
            f"{start.column if end.unit_seconds else end.column}; convert the times, or, "
            f"{_SOURCE_TIME_HINT}"
        )
    for pair in pairs:
        other_start = pair[1]
        is_other_time = other_start.prefix != start.prefix and other_start.column != start.column
        if is_other_time and get_priority(pair)[:2] == get_priority(best_pair)[:2]:
            raise CfsrError(
                f"{path}: both {start.column} and {other_start.column} may be a clip's start in "
                "its file; name the correct pair of columns start and end"
            )
    is_duration = end.word in _DURATION_WORDS
    return TimeColumns(
        TimeColumn(start.column, start.unit_seconds),
        TimeColumn(end.column, end.unit_seconds),
        is_duration,
        is_inferred=True,
    )


def _reject_separate_minutes(path: Path, start: TimeColumn, names: Sequence[_ParsedName]) -> None:
    """Raise `CfsrError` for columns such as start_min and start_sec, which may be one time."""
    stems = {(name.prefix, name.word) for name in names if name.column == start.name}
    for name in names:
        is_minutes = name.unit_seconds == 60 and name.column != start.name
        if is_minutes and (name.prefix, name.word) in stems:
            raise CfsrError(
                f"{path}: {name.column} and {start.name} may be parts of one time; "
                "give each time in one column, as 75.5 or 1:15.5"
            )
