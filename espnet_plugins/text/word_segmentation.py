"""Word segmentation. In a script that is written without spaces, each letter is one word."""

from collections.abc import Sequence
from itertools import pairwise

import regex

# One letter of an unspaced script, with its combining marks. Line_Break=SA covers Thai, Lao,
# Khmer, Burmese and related scripts.
_UNSPACED_LETTER = regex.compile(
    r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Yi}\p{Line_Break=SA}]&&[\p{L}\p{Nl}]]"
    r"[\p{M}\p{Join_Control}]*",
    regex.VERSION1,
)


def split_words(text: str) -> list[str]:
    """Split `text` at whitespace and around each letter of an unspaced script.

    Case and punctuation are preserved.
    """
    if not text.isascii():
        text = _UNSPACED_LETTER.sub(r" \g<0> ", text)
    return text.split()


def join_words(words: Sequence[str]) -> str:
    """Join `words` with spaces, except between the letters of an unspaced script."""
    spaced_text = " ".join(words)
    if spaced_text.isascii():
        return spaced_text
    parts = [words[0]]
    for previous_word, word in pairwise(words):
        parts.append(f" {word}" if _needs_space(previous_word, word) else word)
    return "".join(parts)


def _needs_space(left_word: str, right_word: str) -> bool:
    """Return False for two unspaced letters, or for an unspaced letter next to a number."""
    other_words = [word for word in (left_word, right_word) if not _UNSPACED_LETTER.fullmatch(word)]
    if len(other_words) == 1:
        return not other_words[0].isdecimal()
    return len(other_words) == 2
