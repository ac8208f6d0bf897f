"""Heuristic stemming and inflection rules for English.

Trained models depend on the exact output of each rule, so none may be changed or replaced by
another. New code should use a standard stemmer, such as Snowball.
"""

import re
from collections.abc import Container, Iterator

MIN_STEM_LENGTH = 3  # characters

_PREFIX_STEM_LENGTH = 4  # characters
_INFLECTION_SUFFIX = re.compile(rf"(?<=\w{{{MIN_STEM_LENGTH}}})(ing|ed|es|s|e)$")
_DOUBLED_FINAL_LETTER = re.compile(r"(\w)\1$")
# (suffix, number of characters to remove), in order of priority. One character more than the
# suffix undoes a doubled consonant, as in "running".
_SUFFIX_RULES = (
    ("ing", 3),
    ("ing", 4),
    ("ly", 2),
    ("ly", 3),
    ("s", 1),
    ("es", 2),
    ("d", 1),
    ("ed", 2),
)


def strip_inflection(word: str) -> str:
    """Remove an inflectional suffix, then one of two equal final letters: "humming" gives "hum".

    The `stem_penalty` scorer and the `scst` loss use this rule.
    """
    stem = _INFLECTION_SUFFIX.sub("", word)
    return _DOUBLED_FINAL_LETTER.sub(r"\1", stem)


def truncate_to_stem(word: str) -> str:
    """Return the first four characters of `word`. Hashed TF-IDF vectors use this rule."""
    return word[:_PREFIX_STEM_LENGTH]


def find_stem_in_vocabulary(word: str, vocabulary: Container[str]) -> str:
    """Return `word` without its suffix if the result is in `vocabulary`, or else `word` itself.

    Keyword mining uses this rule.
    """
    for suffix, removed_length in _SUFFIX_RULES:
        stem = word[:-removed_length]
        if word.endswith(suffix) and len(stem) >= MIN_STEM_LENGTH and stem in vocabulary:
            return stem
    return word


def generate_inflections(word: str) -> Iterator[str]:
    """Yield `word` and its candidate inflections, possibly with duplicates.

    The lexicon of the built-in model uses this rule. It overgenerates, which is harmless because
    a form that is not an English word matches no caption.
    """
    yield from (word, f"{word}s", f"{word}es", f"{word}ly")
    if word.endswith("y"):
        yield from (f"{word[:-1]}ies", f"{word[:-1]}ied")
    if not word.endswith("ee"):  # "bee" must not generate "being".
        for stem in (word.removesuffix("e"), word + word[-1]):
            yield from (f"{stem}ed", f"{stem}ing")
