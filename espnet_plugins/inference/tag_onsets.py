"""Find the sounds that start in each tagged window of a clip, and name them in a few words."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from espnet_plugins.models.tag_captioner.windows import MAX_ADJACENT_GAP_SECONDS, TaggedWindow
from espnet_plugins.text.audioset_classes import load_audioset_classes, rank_classes

# A sound is background if it was audible for most of this time.
BACKGROUND_SECONDS = 30
_MIN_PROBABILITY = 0.2
_MIN_SECOND_PROBABILITY = 0.3  # for each phrase of a window after the first
# A class starts where its probability is this multiple of its earlier probability.
_MIN_PROBABILITY_RATIO = 3
_MIN_LEVEL_DROP_DB = 3
_WORD_PREFIX_LENGTH = 4  # "sheep bleats" and "bleating" describe one sound


def find_onset_phrases(windows: Sequence[TaggedWindow]) -> Iterator[list[str]]:
    """Yield the phrases of the sounds that start in each of `windows`, strongest first."""
    history: deque[TaggedWindow] = deque()
    for window in windows:
        while history and history[0].end <= window.start - BACKGROUND_SECONDS:
            history.popleft()
        earlier_probabilities = _estimate_earlier_probabilities(history, window)
        is_onset = window.probabilities >= _MIN_PROBABILITY_RATIO * earlier_probabilities
        yield _select_phrases(window.probabilities * is_onset)
        history.append(window)


def _estimate_earlier_probabilities(
    history: Sequence[TaggedWindow], window: TaggedWindow
) -> np.ndarray | float:
    """Return how probable each class already was in the `history` of `window`, (527,).

    It is the median over time or, if that is larger, the value just before `window`. Where the
    level drops, a background that a louder sound had masked returns, so it is the maximum.
    """
    if not history:
        return 0.0
    rows = [earlier.probabilities for earlier in history]
    is_adjacent = window.start - history[-1].end <= MAX_ADJACENT_GAP_SECONDS
    if is_adjacent and window.peak_dbfs <= history[-1].peak_dbfs - _MIN_LEVEL_DROP_DB:
        return np.max(rows, axis=0)
    history_start = max(0.0, window.start - BACKGROUND_SECONDS)
    seconds = [earlier.end - max(earlier.start, history_start) for earlier in history]
    silent_seconds = max(0.0, window.start - history_start - sum(seconds))
    medians = np.quantile(
        [*rows, np.zeros_like(rows[0])],
        0.5,
        axis=0,
        weights=[*seconds, silent_seconds],
        method="inverted_cdf",
    )
    return np.maximum(medians, rows[-1]) if is_adjacent else medians


def _select_phrases(probabilities: np.ndarray) -> list[str]:
    """Return the phrases of the strongest classes that share neither an ancestor nor a word."""
    classes = load_audioset_classes()
    phrases: list[str] = []
    used_keys: set[int | str] = set()
    for index in rank_classes(probabilities, _MIN_PROBABILITY, omit_ancestors=True):
        if phrases and probabilities[index] < _MIN_SECOND_PROBABILITY:
            break
        _, ancestors, phrase = classes[index]
        word_prefixes = (word[:_WORD_PREFIX_LENGTH] for word in phrase.split())
        keys: set[int | str] = {index, *ancestors, *word_prefixes}
        if phrase and used_keys.isdisjoint(keys):
            phrases.append(phrase)
            used_keys.update(keys)
    return phrases
