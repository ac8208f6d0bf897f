"""Combine the captions of a recording's chunks into timed segments and an overall caption."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from espnet_plugins.inference.results import SILENCE, ScoredCaption, Segment
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.text.tokenizer import WORD_START
from espnet_plugins.text.word_segmentation import split_words

SILENT_CAPTION = ScoredCaption(SILENCE, 0.0, confidence=1.0)
_MIN_MERGE_COSINE = 0.75
_TIME_DECIMALS = 3

# A sound is salient if it is near the loudest one, or well above the recording's median level.
_SALIENT_MAX_BELOW_LOUDEST_DB = 20
_SALIENT_MIN_ABOVE_MEDIAN_DB = 10
_MAX_SUMMARY_CLAUSES = 5
_MIN_CLAUSE_NOVELTY = 0.3  # the part of its squared word weights that no other clause has
_CLAUSE_SEPARATOR = "; "  # not a word, so it suits a model of any language

type _WordVector = Mapping[str, float]


class CaptionedChunk(NamedTuple):
    """A time range in seconds and its best caption. The last two fields are `AudioChunk`'s."""

    start: float
    end: float
    caption: str
    confidence: float | None = None
    level_dbfs: float = 0.0
    is_continuation: bool = False

    @property
    def seconds(self) -> float:
        """The duration, without the rounding error of the subtraction."""
        return round(self.end - self.start, 2 * _TIME_DECIMALS)


class SegmentMerger:
    """Merges and ranks captions by the cosine similarity of their IDF-weighted words."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        idf = vocabulary.estimate_idf().tolist()
        words = (token.removeprefix(WORD_START) for token in vocabulary.token_list)
        self._idf_by_word = dict(zip(words, idf, strict=True))
        self._unknown_word_idf = max(idf)

    def merge_chunks(self, chunks: Iterable[CaptionedChunk], min_seconds: float) -> list[Segment]:
        """Return segments that cover the consecutive `chunks`, each at least `min_seconds` long.

        Only a recording that is itself shorter has a shorter segment.
        """
        long_chunks = _enforce_min_duration(self._merge_similar(chunks), min_seconds)
        return [
            Segment(
                start=round(chunk.start, _TIME_DECIMALS),
                end=round(chunk.end, _TIME_DECIMALS),
                caption=chunk.caption,
                confidence=chunk.confidence,
            )
            for chunk in self._merge_similar(long_chunks)
        ]

    def summarize_chunks(self, chunks: Iterable[CaptionedChunk]) -> list[ScoredCaption]:
        """Return the captions of an entire recording, best first.

        The first joins the captions of up to five distinct salient sounds, in order of their first
        occurrence: the longest-lasting one and the loudest others. Each salient caption follows.
        A score is the mean, over the salient time, of the cosine with the closest clause.
        """
        salient_chunks = _select_salient(self._merge_similar(chunks))
        ranked_captions = self._rank_captions(salient_chunks)
        clauses = self._select_clauses(salient_chunks, ranked_captions)
        if len(clauses) == 1:
            return ranked_captions

        first_starts = {chunk.caption: chunk.start for chunk in reversed(salient_chunks)}
        clauses.sort(key=lambda clause: first_starts[clause.caption])
        cosines = [
            max(self._compare_captions(chunk.caption, clause.caption) for clause in clauses)
            for chunk in salient_chunks
        ]
        summary = ScoredCaption(
            caption=_CLAUSE_SEPARATOR.join(clause.caption for clause in clauses),
            score=fmean(cosines, [chunk.end - chunk.start for chunk in salient_chunks]),
            confidence=_average_confidence(clauses),
        )
        return [summary, *ranked_captions]

    def _select_clauses(
        self, chunks: Sequence[CaptionedChunk], ranked_captions: Sequence[ScoredCaption]
    ) -> list[ScoredCaption]:
        """Return the first of `ranked_captions`, and the loudest that describe other sounds."""
        scored_by_caption = {scored.caption: scored for scored in ranked_captions}
        clauses = [ranked_captions[0]]
        used_words = set(split_words(clauses[0].caption))
        for chunk in sorted(chunks, key=lambda chunk: -chunk.level_dbfs):
            vector = self._embed_caption(chunk.caption)
            novelty = sum(weight**2 for word, weight in vector.items() if word not in used_words)
            if novelty >= _MIN_CLAUSE_NOVELTY and len(clauses) < _MAX_SUMMARY_CLAUSES:
                clauses.append(scored_by_caption[chunk.caption])
                used_words.update(vector)
        return clauses

    def _merge_similar(self, chunks: Iterable[CaptionedChunk]) -> list[CaptionedChunk]:
        """Merge adjacent chunks of the same sound, keeping each group's best caption."""
        groups: list[list[CaptionedChunk]] = []
        for chunk in chunks:
            # Compare with the group's first caption, so that gradual drift cannot merge two sounds.
            if groups and (
                chunk.is_continuation
                or self._compare_captions(groups[-1][0].caption, chunk.caption) >= _MIN_MERGE_COSINE
            ):
                groups[-1].append(chunk)
            else:
                groups.append([chunk])
        return [self._join_group(group) for group in groups]

    def _join_group(self, group: Sequence[CaptionedChunk]) -> CaptionedChunk:
        """Return one chunk for the consecutive chunks of `group`."""
        best = self._rank_captions(group)[0]
        level_dbfs = max(chunk.level_dbfs for chunk in group)
        return CaptionedChunk(
            group[0].start, group[-1].end, best.caption, best.confidence, level_dbfs
        )

    def _rank_captions(self, chunks: Sequence[CaptionedChunk]) -> list[ScoredCaption]:
        """Rank the distinct captions of `chunks` by how well they describe all of them.

        Returns:
            The captions, best first. A score is the mean cosine with the captions of all
            non-silent chunks, weighted by duration. Only silence gives `SILENT_CAPTION`.
        """
        chunks_by_caption: dict[str, list[CaptionedChunk]] = defaultdict(list)
        seconds_by_caption: dict[str, float] = defaultdict(float)
        for chunk in chunks:
            if chunk.caption != SILENCE:
                chunks_by_caption[chunk.caption].append(chunk)
                seconds_by_caption[chunk.caption] += chunk.end - chunk.start
        if not seconds_by_caption:
            return [SILENT_CAPTION]

        total_seconds = sum(seconds_by_caption.values())
        vectors = {caption: self._embed_caption(caption) for caption in seconds_by_caption}
        mean_vector: dict[str, float] = defaultdict(float)
        for caption, vector in vectors.items():
            for word, weight in vector.items():
                mean_vector[word] += weight * seconds_by_caption[caption] / total_seconds
        scored_captions = [
            ScoredCaption(
                caption,
                _compute_dot_product(vector, mean_vector),
                _average_confidence(chunks_by_caption[caption]),
            )
            for caption, vector in vectors.items()
        ]
        return sorted(scored_captions, key=lambda scored: -scored.score)

    def _compare_captions(self, first: str, second: str) -> float:
        """Return the cosine of two captions. `SILENCE` is similar only to itself."""
        if first == second:
            return 1
        if SILENCE in (first, second):
            return 0
        return _compute_dot_product(self._embed_caption(first), self._embed_caption(second))

    def _embed_caption(self, caption: str) -> _WordVector:
        """Return the L2-normalized IDF weights of the distinct words of `caption`."""
        weights = {
            word: self._idf_by_word.get(word, self._unknown_word_idf)
            for word in split_words(caption)
        }
        norm = math.hypot(*weights.values())
        return {word: weight / norm for word, weight in weights.items()}


def _select_salient(chunks: Sequence[CaptionedChunk]) -> list[CaptionedChunk]:
    """Return the non-silent chunks that are loud enough to name, or none if all are silent."""
    sounds = [chunk for chunk in chunks if chunk.caption != SILENCE]
    if not sounds:
        return []
    median_dbfs = np.quantile(
        [chunk.level_dbfs for chunk in chunks],
        0.5,
        weights=[chunk.end - chunk.start for chunk in chunks],
        method="inverted_cdf",
    )
    min_level_dbfs = min(
        max(chunk.level_dbfs for chunk in sounds) - _SALIENT_MAX_BELOW_LOUDEST_DB,
        float(median_dbfs) + _SALIENT_MIN_ABOVE_MEDIAN_DB,
    )
    return [chunk for chunk in sounds if chunk.level_dbfs >= min_level_dbfs]


def _enforce_min_duration(
    chunks: Sequence[CaptionedChunk], min_seconds: float
) -> list[CaptionedChunk]:
    """Lengthen or remove each chunk under `min_seconds`, using the next chunk if there is one."""
    result: list[CaptionedChunk] = []
    for chunk in chunks:
        result.append(chunk)
        if len(result) > 1 and result[-2].seconds < min_seconds:
            result[-2:] = _resolve_short_pair(*result[-2:], min_seconds=min_seconds)
    if len(result) > 1 and result[-1].seconds < min_seconds:
        result[-2:] = _resolve_short_pair(*result[-2:], min_seconds=min_seconds)
    return result


def _resolve_short_pair(
    first: CaptionedChunk, second: CaptionedChunk, *, min_seconds: float
) -> list[CaptionedChunk]:
    """Return chunks that replace two adjacent ones, of which at least one is too short.

    A short sound takes time from its neighbor if both then last `min_seconds`, so a brief event
    keeps its caption. Otherwise the louder chunk absorbs the other. A sound always absorbs a
    short silence.
    """
    is_first_short = first.seconds < min_seconds
    short_chunk = first if is_first_short else second
    if short_chunk.caption != SILENCE and first.seconds + second.seconds >= 2 * min_seconds:
        boundary = first.start + min_seconds if is_first_short else second.end - min_seconds
        return [first._replace(end=boundary), second._replace(start=boundary)]
    louder = max(first, second, key=lambda chunk: (chunk.caption != SILENCE, chunk.level_dbfs))
    return [louder._replace(start=first.start, end=second.end)]


def _average_confidence(items: Sequence[CaptionedChunk | ScoredCaption]) -> float | None:
    """Return the mean confidence of `items`, or None if any of them has none."""
    confidences = [item.confidence for item in items if item.confidence is not None]
    return fmean(confidences) if len(confidences) == len(items) else None


def _compute_dot_product(first: _WordVector, second: _WordVector) -> float:
    """Return the dot product of two sparse vectors."""
    return sum(weight * second.get(word, 0) for word, weight in first.items())
