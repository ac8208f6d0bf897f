"""Identification of clips that contain the same audio, by their hashes and fingerprints."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from espnet_plugins.audio.fingerprint import find_similar_pairs
from espnet_plugins.audio.loading import Span

if TYPE_CHECKING:
    from scipy.cluster.hierarchy import DisjointSet

_MIN_OVERLAP_SECONDS = 0.001  # The times of adjacent segments can differ by a rounding error.


class AudioIdentity(NamedTuple):
    """All that identifies a clip's audio. None means unknown. The field order is stored.

    Attributes:
        content: The hash of the samples, or of the precomputed features.
        fingerprint: The acoustic fingerprint.
        file_hash: The hash of the bytes of the entire file.
        span: The start and end in that file in seconds, or None for the entire file.
    """

    content: str | None
    fingerprint: str | None = None
    file_hash: str | None = None
    span: Span | None = None


def group_by_keys(key_lists: Sequence[Iterable[Hashable]]) -> "DisjointSet":
    """Return the connected components of the indices of `key_lists` that share a key."""
    # Deferred, since loading a model imports this module and SciPy takes half a second.
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(range(len(key_lists)))
    first_index_by_key: dict[Hashable, int] = {}
    for index, keys in enumerate(key_lists):
        for key in keys:
            groups.merge(index, first_index_by_key.setdefault(key, index))
    return groups


def label_copies(identities: Sequence[AudioIdentity]) -> list[int]:
    """Return a label for each of `identities`. Exact and re-encoded copies have equal labels."""
    groups = group_by_keys(
        [filter(None, (identity.content, identity.fingerprint)) for identity in identities]
    )
    index_by_fingerprint = {
        identity.fingerprint: index
        for index, identity in enumerate(identities)
        if identity.fingerprint
    }
    indices = list(index_by_fingerprint.values())
    for first, second in find_similar_pairs(list(index_by_fingerprint)):
        groups.merge(indices[first], indices[second])
    return [groups[index] for index in range(len(identities))]


def match_audio(
    identities: Sequence[AudioIdentity], references: Sequence[AudioIdentity]
) -> dict[int, int]:
    """Map the index of each identity that shares audio with a reference to that reference's index.

    Two clips share audio if one is a copy of the other, or if they overlap in the same file.
    """
    if not identities or not references:
        return {}
    labels = label_copies([*identities, *references])
    reference_by_label = {label: index for index, label in enumerate(labels[len(identities) :])}
    span_index = _SpanIndex(references)
    matches = {}
    for index, identity in enumerate(identities):
        match = reference_by_label.get(labels[index], span_index.find_overlap(identity))
        if match is not None:
            matches[index] = match
    return matches


class _SpanIndex:
    """The spans of each file, indexed for overlap queries in logarithmic time."""

    def __init__(self, identities: Sequence[AudioIdentity]) -> None:
        spans_by_file = defaultdict(list)
        for index, identity in enumerate(identities):
            if identity.file_hash:
                spans_by_file[identity.file_hash].append((*_get_span(identity), index))
        self._starts: dict[str | None, list[float]] = {}
        # The maximum end of the spans up to each start, with the index of that span.
        self._max_ends: dict[str | None, list[tuple[float, int]]] = {}
        for file_hash, spans in spans_by_file.items():
            spans.sort()
            self._starts[file_hash] = [start for start, _, _ in spans]
            ends = [(end, index) for _, end, index in spans]
            self._max_ends[file_hash] = list(accumulate(ends, max))

    def find_overlap(self, identity: AudioIdentity) -> int | None:
        """Return the index of a clip of the same file that overlaps `identity`, or None."""
        start, end = _get_span(identity)
        starts = self._starts.get(identity.file_hash, [])
        earlier_count = bisect_left(starts, end - _MIN_OVERLAP_SECONDS)
        if not earlier_count:
            return None
        max_end, index = self._max_ends[identity.file_hash][earlier_count - 1]
        return index if max_end > start + _MIN_OVERLAP_SECONDS else None


def _get_span(identity: AudioIdentity) -> Span:
    return identity.span or (0, math.inf)
