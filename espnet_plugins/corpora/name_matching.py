"""Approximate matching of a table's clip names against file names or the names of predictions.

Names may differ in case, Unicode normalization, surrounding whitespace, path separator, leading
directories and extension. The file names that AudioCaps downloaders write also match.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

from espnet_plugins.audio.feature_files import ARRAY_SUFFIX
from espnet_plugins.audio.loading import AUDIO_SUFFIXES
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.tables.captions import TableEntry
from espnet_plugins.tables.columns import find_split_keyword

_KNOWN_SUFFIXES = "|".join(map(re.escape, [*AUDIO_SUFFIXES, ARRAY_SUFFIX]))
# Up to three extensions, as in `.wav.npy`, at the end of a name or before its `@start-end`.
_SUFFIX_PATTERN = re.compile(rf"(?:{_KNOWN_SUFFIXES}){{1,3}}(?=(?:@[\d.-]+)?$)", re.IGNORECASE)
_YOUTUBE_ID_PATTERN = re.compile(r"Y?([\w-]{11})", re.ASCII)
_YOUTUBE_ID_WITH_TIMES_PATTERN = re.compile(
    _YOUTUBE_ID_PATTERN.pattern + r"(?:_[\d.]+(?:[_-][\d.]+)?)?", re.ASCII
)
_AUDIOCAPS_CLIP_SECONDS = 10
_DURATION_INFIX_PATTERN = re.compile(r"\d+_?(s|secs?|mins?)", re.IGNORECASE)  # as in `a.2min.mp3`
_MAX_LISTED_ALTERNATIVES = 5
_MAX_LISTED_AMBIGUOUS_NAMES = 20

type _PathParts = tuple[str, ...]


class ParsedName(NamedTuple):
    """A name split into its directories, stem and known extensions."""

    directories: _PathParts
    stem: str
    suffix: str

    @classmethod
    def parse(cls, name: str) -> Self:
        *directories, base_name = re.split(r"[/\\]", unicodedata.normalize("NFC", name))
        base_name = base_name.rstrip()
        suffix_match = _SUFFIX_PATTERN.search(base_name)
        return cls(
            directories=tuple(part for part in directories if part not in ("", ".", "..")),
            stem=_SUFFIX_PATTERN.sub("", base_name),
            suffix=suffix_match[0] if suffix_match else "",
        )

    @property
    def key(self) -> _PathParts:
        """The case-folded directories and stem."""
        return tuple(part.strip().casefold() for part in (*self.directories, self.stem))


class _Match(NamedTuple):
    distance: tuple[int, ...]  # compared lexicographically; the smallest is the best match
    candidate: str


def match_names(
    queries: Sequence[tuple[str, TableEntry]],
    candidates: Iterable[str],
    is_usable: Callable[[str], bool] = bool,
) -> list[str | None]:
    """Return the closest of `candidates` for each `(name, entry)` in `queries`.

    A query's result is `None` if nothing matches it, or if another query is closer to its match.
    `is_usable` is called only for a candidate that matches but has no known extension.

    Raises:
        CfsrError: A name has several equally close candidates, or a candidate has several equally
            close names.
    """
    index = _NameIndex(candidates, is_usable)
    matches_by_query = []
    ambiguous_names: dict[str, str] = {}
    names_by_match: dict[_Match, set[str]] = defaultdict(set)
    for name, entry in queries:
        matches = index.find_closest(name, entry)
        matches_by_query.append(matches)
        if len(matches) == 1:
            names_by_match[matches[0]].add(name)
        elif matches and name not in ambiguous_names:
            alternatives = _format_alternatives([match.candidate for match in matches])
            ambiguous_names[name] = f"{entry.location}: {name!r} matches {alternatives}"
            # Each ambiguous name can be compared with every candidate.
            if len(ambiguous_names) == _MAX_LISTED_AMBIGUOUS_NAMES:
                break

    ambiguities = list(ambiguous_names.values())
    best_matches: dict[str, _Match] = {}
    for match in names_by_match:
        best_matches[match.candidate] = min(match, best_matches.get(match.candidate, match))
    for candidate, match in best_matches.items():
        if len(names_by_match[match]) > 1:
            quoted_names = [repr(name) for name in sorted(names_by_match[match])]
            ambiguities.append(f"{candidate} matches {_format_alternatives(quoted_names)}")

    if ambiguities:
        qualifier = "at least " if len(matches_by_query) < len(queries) else ""
        heading = (
            f"{qualifier}{len(ambiguities)} file name(s) are ambiguous; "
            "use the relative path with its extension"
        )
        raise CfsrError(format_list(heading, ambiguities))
    results = {match: candidate for candidate, match in best_matches.items()}
    return [results.get(matches[0]) if matches else None for matches in matches_by_query]


def match_names_with_infix(
    queries: Sequence[tuple[str, TableEntry]], candidates: Iterable[str], matched_count: int
) -> list[str | None]:
    """Match as `match_names` does, but ignore an infix such as the `2min` of `a.2min.mp3`.

    `a.vocals.mp3` is not a copy of `a.mp3`. One infix must therefore match the most queries, and
    either be a duration or match more names than `matched_count`, the number that need no infix.
    """
    query_stems = {ParsedName.parse(name).key[-1] for name, _ in queries}
    candidates_by_infix: dict[str, dict[str, str]] = defaultdict(dict)
    for candidate in candidates:
        parsed_name = ParsedName.parse(candidate)
        stem, _, infix = parsed_name.stem.rpartition(".")
        if parsed_name.suffix and stem.casefold() in query_stems:
            short_name = "/".join([*parsed_name.directories, stem + parsed_name.suffix])
            candidates_by_infix[infix][short_name] = candidate
    counts = {infix: len(names) for infix, names in candidates_by_infix.items()}
    max_count = max(counts.values(), default=0)
    infixes = [infix for infix, count in counts.items() if count == max_count]
    if len(infixes) != 1 or not (
        max_count > matched_count or _DURATION_INFIX_PATTERN.fullmatch(infixes[0])
    ):
        return [None] * len(queries)
    full_names = candidates_by_infix[infixes[0]]
    return [match and full_names[match] for match in match_names(queries, full_names)]


def parse_youtube_id(name: str) -> str | None:
    """Return the YouTube id in a name of the form `<id>`, `Y<id>` or `Y<id>.wav`, else `None`."""
    parsed_name = ParsedName.parse(name)
    match = _YOUTUBE_ID_PATTERN.fullmatch(parsed_name.stem)
    if not match:
        return None
    # An ordinary file name such as `recording01.wav` can also have a stem of 11 characters.
    has_prefix = match[1] != parsed_name.stem
    return match[1] if has_prefix or not parsed_name.suffix else None


class _NameIndex:
    """Candidate names, indexed by their trailing path components and by YouTube id."""

    def __init__(self, candidates: Iterable[str], is_usable: Callable[[str], bool]) -> None:
        self._is_usable = is_usable
        self._cached_matches: dict[tuple[object, ...], list[_Match]] = {}
        self._parsed_names = {candidate: ParsedName.parse(candidate) for candidate in candidates}
        self._by_key: dict[_PathParts, list[str]] = defaultdict(list)
        self._by_key_tail: dict[_PathParts, list[str]] = defaultdict(list)
        self._by_youtube_id: dict[str, list[str]] = defaultdict(list)
        for candidate, parsed_name in self._parsed_names.items():
            key = parsed_name.key
            self._by_key[key].append(candidate)
            for tail in _list_tails(key):
                self._by_key_tail[tail].append(candidate)
            if match := _YOUTUBE_ID_WITH_TIMES_PATTERN.fullmatch(parsed_name.stem):
                self._by_youtube_id[match[1]].append(candidate)

    def find_closest(self, name: str, entry: TableEntry) -> list[_Match]:
        """Return the matches of `name` that tie for the smallest distance, sorted by candidate."""
        # The segments of one file repeat its name, which may have many candidates.
        has_own_name = entry.name == entry.file_name or bool(entry.span)
        youtube_id = parse_youtube_id(entry.name)
        key = (name, has_own_name, youtube_id, entry.start, entry.split, *entry.aliases)
        if key not in self._cached_matches:
            self._cached_matches[key] = self._compare_with_candidates(name, entry)
        return self._cached_matches[key]

    def _compare_with_candidates(self, name: str, entry: TableEntry) -> list[_Match]:
        parsed_name = ParsedName.parse(name)
        for rank, candidates in enumerate(self._generate_candidate_lists(parsed_name, entry)):
            matches = []
            for candidate in candidates:
                if not (self._parsed_names[candidate].suffix or self._is_usable(candidate)):
                    continue
                mismatches = _compare_names(parsed_name, self._parsed_names[candidate], entry.split)
                matches.append(_Match((rank, candidate != name, *mismatches), candidate))
            if matches:
                min_distance = min(matches).distance
                return sorted(match for match in matches if match.distance == min_distance)
        return []

    def _generate_candidate_lists(self, name: ParsedName, entry: TableEntry) -> Iterator[list[str]]:
        """Yield the candidates for each alternative form of `name`, in order of preference."""
        for stem in _generate_stems(name, entry):
            key = name._replace(stem=stem).key
            # Prefer candidates whose path ends with the name, then those that the name ends with.
            shorter = (self._by_key[tail] for tail in _list_tails(key) if tail in self._by_key)
            yield self._by_key_tail.get(key) or next(shorter, [])
        # Without a start time, a YouTube id matches a file of that video with any times.
        if not entry.start and (youtube_id := parse_youtube_id(entry.name)):
            yield self._by_youtube_id.get(youtube_id, [])


def _list_tails(parts: _PathParts) -> list[_PathParts]:
    """Return every nonempty trailing slice of `parts`, longest first."""
    return [parts[start:] for start in range(len(parts))]


def _generate_stems(name: ParsedName, entry: TableEntry) -> Iterator[str]:
    """Yield the name's stem, its variants from AudioCaps downloaders, and the entry's aliases."""
    base_stem = name.stem.removesuffix(f"@{entry.start}")
    if base_stem != name.stem:
        yield name.stem
    # Without times, a stem cannot identify one of several clips that differ only in their start.
    time_suffixes = [""] if entry.name == entry.file_name or entry.span else []
    if entry.start.isdecimal():
        start = int(entry.start)
        end = start + _AUDIOCAPS_CLIP_SECONDS
        time_suffixes += [
            f"_{start}",
            f"_{start}_{end}",
            f"_{start}.0",
            f"_{start}.0_{end}.0",
            f"_{start}.000_{end}.000",
            f"_{start * 1000}_{end * 1000}",
        ]
    prefixes = [""] if name.suffix else ["", "Y"]
    for time_suffix in time_suffixes:
        for prefix in prefixes:
            yield f"{prefix}{base_stem}{time_suffix}"
    yield from entry.aliases


def _compare_names(name: ParsedName, candidate: ParsedName, split: str) -> tuple[bool, ...]:
    """Return a flag for each way in which `candidate` can differ, most significant first."""
    directory_keywords = map(find_split_keyword, candidate.directories)
    is_outside_split = bool(split) and find_split_keyword(split) not in directory_keywords
    return (
        is_outside_split,
        name.stem != candidate.stem,
        name.suffix != candidate.suffix,
        name.suffix + ARRAY_SUFFIX != candidate.suffix,
        name.directories != candidate.directories,
    )


def _format_alternatives(names: Sequence[str]) -> str:
    return " and ".join(names[:_MAX_LISTED_ALTERNATIVES])
