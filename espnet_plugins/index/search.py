"""Search an index in words. It imports neither torch nor SciPy, and reads no audio to rank."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espnet_plugins.errors import CfsrError
from espnet_plugins.index.database import IndexDatabase
from espnet_plugins.index.file_hashes import has_content
from espnet_plugins.index.hits import SearchHit, SearchResult
from espnet_plugins.index.moment_store import read_moments
from espnet_plugins.index.moments import Moment, list_moments
from espnet_plugins.index.ranking import MIN_GOOD_SCORE, MomentScores, Query
from espnet_plugins.index.result_store import load_result
from espnet_plugins.index.roots import join_audio_path, locate_root
from espnet_plugins.models.tag_captioner.windows import MAX_ADJACENT_GAP_SECONDS
from espnet_plugins.text.audioset_classes import list_strongest_tags
from espnet_plugins.utils.limits import MAX_CAPTION_CHARACTERS

# Further moments of a clip follow the good matches of all other clips.
_PREFERRED_HITS_PER_CLIP = 3
# A hit extends over the adjacent moments that have this fraction of its score.
_MIN_ADJACENT_SCORE_FRACTION = 0.8
_HIT_TAG_COUNT = 5
_MIN_HIT_TAG_PROBABILITY = 0.1
_TIME_DECIMALS = 3
_CACHED_RESULT_COUNT = 16


@dataclass(frozen=True)
class _Match:
    """Adjacent moments of one result: their best one, with the time range of them all."""

    result_id: int
    moment: Moment
    score: float


class _ClipRow(NamedTuple):
    name: str
    path: Path
    size_bytes: int
    content_hash: str
    start_seconds: float
    track: int | None


def search_index(index: str | os.PathLike[str], query: str, top: int = 10) -> SearchResult:
    """Return the clips, and the time ranges within long ones, that best match `query`.

    Args:
        index: A file that `update_index` or `cfsr caption --index` has written.
        query: A description of a sound, such as "a dog barking in the rain".
        top: The maximum number of hits.

    Raises:
        CfsrError: If `index` is not a readable index, `query` is blank or too long, or `top` is
            below 1.
    """
    if not 0 < len(query.strip()) <= MAX_CAPTION_CHARACTERS:
        raise CfsrError(
            f"query must have 1 to {MAX_CAPTION_CHARACTERS} characters, got {len(query.strip())}; "
            "describe a sound in a few words"
        )
    if top < 1:
        raise CfsrError(f"top must be at least 1, got {top}")
    database = IndexDatabase(Path(index))
    with database.read() as connection:
        result_ids, (scores, unknown_words) = _score_index(connection, Query(query))
        matches = _generate_matches(connection, result_ids, scores)
        selected = _select_hits(_generate_copies(connection, database.directory, matches), top)
        hits = [_build_hit(connection, match, clip) for match, clip in selected]
    return SearchResult(hits, unknown_words)


def _score_index(connection: sqlite3.Connection, query: Query) -> tuple[np.ndarray, MomentScores]:
    """Return the result id of every moment, (moments,), and their scores."""
    result_ids = []
    log_ratios = []
    stem_lines = []
    for block in read_moments(connection, query.classes):
        result_ids.append(block.result_ids)
        log_ratios.append(query.compare_tags(block.levels))
        stem_lines += block.stem_lines
    return np.concatenate(result_ids), query.score_moments(np.concatenate(log_ratios), stem_lines)


def _generate_matches(
    connection: sqlite3.Connection, result_ids: np.ndarray, scores: np.ndarray
) -> Iterator[_Match]:
    """Yield matches that do not overlap, best first, from the results of `_score_index`."""

    @lru_cache(_CACHED_RESULT_COUNT)
    def load_moments(result_id: int) -> list[Moment]:
        return list_moments(load_result(connection, result_id))

    first_positions = np.flatnonzero(np.diff(result_ids, prepend=-1))  # of each result
    remaining_scores = scores.copy()  # 0 for a moment that a match includes
    for position in np.argsort(-scores, kind="stable"):
        score = float(scores[position])
        if score <= 0:
            return
        if not remaining_scores[position]:
            continue
        result_id = int(result_ids[position])
        moments = load_moments(result_id)
        offset = first_positions[first_positions.searchsorted(position, side="right") - 1]
        clip_scores = remaining_scores[offset : offset + len(moments)]
        peak = int(position - offset)
        is_similar = clip_scores >= _MIN_ADJACENT_SCORE_FRACTION * score
        first, last = (_extend_range(moments, is_similar, peak, step) for step in (-1, 1))
        clip_scores[first : last + 1] = 0
        moment = moments[peak]._replace(start=moments[first].start, end=moments[last].end)
        yield _Match(result_id, moment, score)


def _extend_range(moments: list[Moment], is_similar: np.ndarray, index: int, step: int) -> int:
    """Return the farthest index in the direction `step` that adjacent similar moments reach."""
    while 0 <= index + step < len(moments) and is_similar[index + step]:
        earlier, later = (moments[neighbor] for neighbor in sorted([index, index + step]))
        if earlier.end is None or later.start - earlier.end > MAX_ADJACENT_GAP_SECONDS:
            break
        index += step
    return index


def _generate_copies(
    connection: sqlite3.Connection, index_directory: Path, matches: Iterator[_Match]
) -> Iterator[tuple[_Match, _ClipRow]]:
    """Yield each match with every clip that has its content, but once for links to one file."""
    get_root = cache(partial(locate_root, connection, index_directory=index_directory))
    query = """SELECT name, root_id, audio_path, size_bytes, content_hash, start_seconds, track
        FROM clips WHERE result_id = ? ORDER BY name"""
    for match in matches:
        real_paths = set()
        for name, root_id, audio_path, *values in connection.execute(query, [match.result_id]):
            path = join_audio_path(get_root(root_id).path, audio_path)
            if (real_path := os.path.realpath(path)) not in real_paths:
                real_paths.add(real_path)
                yield match, _ClipRow(name, path, *values)


def _select_hits(
    candidates: Iterator[tuple[_Match, _ClipRow]], top: int
) -> list[tuple[_Match, _ClipRow]]:
    """Return the `top` best of `candidates`, without letting one clip displace all others."""
    preferred: list[tuple[_Match, _ClipRow]] = []
    surplus: list[tuple[_Match, _ClipRow]] = []
    hit_counts: Counter[str] = Counter()
    for match, clip in candidates:
        if match.score < MIN_GOOD_SCORE and len(preferred) + len(surplus) >= top:
            break
        hit_counts[clip.name] += 1
        if hit_counts[clip.name] <= _PREFERRED_HITS_PER_CLIP:
            preferred.append((match, clip))
        elif len(surplus) < top:
            surplus.append((match, clip))
        if len(preferred) == top:
            break
    return sorted([*preferred, *surplus][:top], key=lambda candidate: -candidate[0].score)


def _build_hit(connection: sqlite3.Connection, match: _Match, clip: _ClipRow) -> SearchHit:
    start, end, caption, confidence, probabilities = match.moment
    tags = []
    if probabilities is not None:
        tags = list_strongest_tags(
            probabilities, _HIT_TAG_COUNT, _MIN_HIT_TAG_PROBABILITY, omit_ancestors=True
        )
    is_playable = has_content(connection, clip.path, clip.size_bytes, clip.content_hash)
    return SearchHit(
        file_name=clip.name,
        start=round(clip.start_seconds + start, _TIME_DECIMALS),
        end=None if end is None else round(clip.start_seconds + end, _TIME_DECIMALS),
        score=match.score,
        caption=caption,
        confidence=confidence,
        tags=tuple(tags),
        path=clip.path if is_playable else None,
        track=clip.track,
        is_good_match=match.score >= MIN_GOOD_SCORE,
    )
