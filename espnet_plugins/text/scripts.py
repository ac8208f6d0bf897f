"""Detection of the scripts (writing systems) that the PTB tokenizer does not support.

PTB supports Latin, Greek and Cyrillic. In other scripts it deletes some vowel signs, and does not
segment text that is written without spaces.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import regex

# A letter, combining mark or punctuation mark that is specific to another script.
_OTHER_SCRIPT_CHARACTER = regex.compile(
    r"[^\p{scx=Latin}\p{scx=Greek}\p{scx=Cyrillic}\p{scx=Common}\p{scx=Inherited}\p{scx=Unknown}]"
)


def has_other_script(text: str) -> bool:
    """Return whether `text` has a character of a script other than Latin, Greek or Cyrillic."""
    return not text.isascii() and _OTHER_SCRIPT_CHARACTER.search(text) is not None


def is_mostly_other_script(references: Iterable[Sequence[str]]) -> bool:
    """Return whether `has_other_script` is true of more than half of the captions.

    Args:
        references: The reference captions of each clip.
    """
    captions = list(chain.from_iterable(references))
    other_script_count = sum(map(has_other_script, captions))
    return 2 * other_script_count > len(captions)
