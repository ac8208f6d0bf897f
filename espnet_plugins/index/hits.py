"""The results of a search in an index."""

from dataclasses import dataclass
from pathlib import Path

from espnet_plugins.text.audioset_classes import Tag


@dataclass(frozen=True)
class SearchHit:
    """A clip, or a time range of a long one, that matches a query.

    Attributes:
        file_name: The clip's name in the table of `cfsr caption --index`.
        start: The start in seconds on the timeline of the file, also for a Kaldi utterance.
        end: The end in seconds, or None if the duration is unknown, as for precomputed features.
        score: The match with the query, from 0 to 1.
        caption: The caption of the time range.
        confidence: The caption's confidence, or None for a model with no calibration.
        tags: The strongest tags, in descending order. Empty for a model without tags.
        path: The file, or None if it is missing or has changed since it was indexed.
        track: The number of the audio track, or None for the file's default track.
        is_good_match: Whether `score` reaches the threshold of a good match.
    """

    file_name: str
    start: float
    end: float | None
    score: float
    caption: str
    confidence: float | None
    tags: tuple[Tag, ...]
    path: Path | None
    track: int | None
    is_good_match: bool


@dataclass(frozen=True)
class SearchResult:
    """The result of `search_index`.

    Attributes:
        hits: The best matches, in descending order of score. They may all be poor.
        unknown_words: The words of the query that neither the matcher nor any caption has.
    """

    hits: list[SearchHit]
    unknown_words: list[str]

    @property
    def has_good_match(self) -> bool:
        """Whether any hit is a good match."""
        return any(hit.is_good_match for hit in self.hits)
