"""Keyword mining: the most frequent stems of the training captions, without stop words."""

from collections import Counter
from collections.abc import Iterable, Sequence

from espnet_plugins.text.stemming import MIN_STEM_LENGTH, find_stem_in_vocabulary
from espnet_plugins.text.tokenizer import count_words, sort_by_frequency

_STOP_WORD_CANDIDATE_COUNT = 20  # of the most frequent words, and as many again of the short words
_SHORT_WORD_LENGTHS = (3, 4)  # characters
_MIN_INFLECTION_COUNT = 3  # occurrences of an inflected form that identify a noun or a verb


def mine_keywords(captions: Iterable[str], size: int) -> dict[str, int]:
    """Select the `size` most frequent stems of normalized `captions` as keywords.

    Returns:
        A mapping from each word whose stem is a keyword to the index of that keyword. Index 0 is
        the most frequent keyword.
    """
    word_counts = count_words(captions)
    ranked_words = sort_by_frequency(word_counts)
    stop_words = _find_stop_words(ranked_words, word_counts)
    word_to_stem = {
        word: find_stem_in_vocabulary(word, word_counts)
        for word in ranked_words
        if word not in stop_words
    }
    stem_counts: Counter[str] = Counter()
    for word, stem in word_to_stem.items():
        if len(stem) >= MIN_STEM_LENGTH and stem not in stop_words:
            stem_counts[stem] += word_counts[word]
    stem_to_index = {stem: index for index, (stem, _) in enumerate(stem_counts.most_common(size))}
    return {
        word: stem_to_index[stem] for word, stem in word_to_stem.items() if stem in stem_to_index
    }


def _find_stop_words(ranked_words: Sequence[str], word_counts: Counter[str]) -> set[str]:
    """Return the frequent words and frequent short words that have no inflected form."""
    frequent_words = ranked_words[:_STOP_WORD_CANDIDATE_COUNT]
    remaining_words = ranked_words[_STOP_WORD_CANDIDATE_COUNT:]
    short_words = [word for word in remaining_words if len(word) in _SHORT_WORD_LENGTHS]
    short_words.sort(key=lambda word: -word_counts[word] / len(word))
    candidates = [*frequent_words, *short_words[:_STOP_WORD_CANDIDATE_COUNT]]
    return {word for word in candidates if not _has_inflected_form(word, word_counts)}


def _has_inflected_form(word: str, word_counts: Counter[str]) -> bool:
    """Return whether `word` also occurs with "s" or "es" added or removed."""
    forms = [f"{word}s", f"{word}es", word.removesuffix("s"), word.removesuffix("es")]
    return any(
        word_counts[form] >= _MIN_INFLECTION_COUNT
        for form in forms
        if form != word and len(form) >= MIN_STEM_LENGTH
    )
