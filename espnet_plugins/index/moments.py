"""Moments, the time ranges that a search ranks, and their compact form in an index."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from espnet_plugins.index.result_store import StoredResult
from espnet_plugins.inference.loading.model_files import BASE_MATCHER_PATH
from espnet_plugins.models.tag_captioner.matching import FrozenMatcher, extract_terms
from espnet_plugins.models.tag_captioner.windows import pool_windows
from espnet_plugins.text.normalizer import normalize_caption
from espnet_plugins.text.stemming import strip_inflection

# A level is one byte, linear in the log probability. These values are part of the index's format.
MIN_LOG_PROBABILITY = np.log(1e-5)
MAX_LEVEL = 255

# The fraction of a predicted tag that remains if the caption adds nothing to the class's prior.
_UNSUPPORTED_TAG_WEIGHT = 0.1


class Moment(NamedTuple):
    """A time range in seconds from the start of its clip, with its caption and tags.

    Attributes:
        end: None if the clip's duration is unknown.
        probabilities: The tags, (527,), or None if the model has none or the audio is silent.
    """

    start: float
    end: float | None
    caption: str
    confidence: float | None
    probabilities: np.ndarray | None


def list_moments(stored: StoredResult) -> list[Moment]:
    """Return the entire clip if it has no segments, or else each tagged window or each segment.

    Windows are used because a segment can last an hour, and its caption can omit a brief sound.
    """
    segments = stored.result.segments
    windows = stored.result.tags
    if not segments:
        best = stored.result.captions[0]
        probabilities = pool_windows(windows) if windows else None
        return [Moment(0.0, stored.duration_seconds, best.caption, best.confidence, probabilities)]
    if not windows:
        return [Moment(*segment, segment.confidence, None) for segment in segments]
    later_starts = [segment.start for segment in segments[1:]]
    moments = []
    for window in windows:
        segment = segments[bisect_right(later_starts, (window.start + window.end) / 2)]
        moments.append(
            Moment(
                window.start, window.end, segment.caption, segment.confidence, window.probabilities
            )
        )
    return moments


def encode_moments(moments: Sequence[Moment]) -> tuple[np.ndarray, list[str]]:
    """Return the uint8 levels of `moments`, (moments, 527), and a line with each caption's stems.

    Each stem has a space on both sides. A moment without tags gets those that its caption implies.
    """
    probabilities = np.stack(
        [
            _predict_caption_tags(moment.caption)
            if moment.probabilities is None
            else moment.probabilities
            for moment in moments
        ]
    )
    log_probabilities = np.log(probabilities + np.exp(MIN_LOG_PROBABILITY)).clip(max=0)
    levels = (MAX_LEVEL * (1 - log_probabilities / MIN_LOG_PROBABILITY)).round().astype(np.uint8)
    stem_lines = [
        " ".join(["", *map(strip_inflection, normalize_caption(moment.caption).split()), ""])
        for moment in moments
    ]
    return levels, stem_lines


@cache
def load_matcher() -> FrozenMatcher:
    """Return the bundled matcher, which serves every model, since all taggers share 527 classes."""
    return FrozenMatcher(BASE_MATCHER_PATH.read_bytes())


def _predict_caption_tags(caption: str) -> np.ndarray:
    """Return the tags, (527,), that `caption` implies, without those that any text gets."""
    matcher = load_matcher()
    probabilities = matcher.predict_tags(extract_terms(normalize_caption(caption)))
    excess = probabilities - matcher.predict_tags([])
    return np.maximum(excess, _UNSUPPORTED_TAG_WEIGHT * probabilities)
