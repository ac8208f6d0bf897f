"""Restrict the training captions to short ones, in frequent words, that tags can support."""

import re
from collections.abc import Iterable

from espnet_plugins.builtin_training.corpus.labeled_clips import LabeledClip, SourceClips
from espnet_plugins.text.tokenizer import count_words

# Rarer words and longer captions add more training time than they are worth.
_MIN_WORD_COUNT = 10
_MAX_CAPTION_WORDS = 18

# Tags do not give the order of events, so "and" replaces these conjunctions.
_ORDER_CONJUNCTION = re.compile(
    r" (and |which |that )?(is |are )?(then )?"
    r"(followed by|followed with|preceded by|proceeded by|after which|then)(?= )"
)
# The remaining words of order, and those of silence, which is decided by level and not by tags.
_UNSUPPORTED_WORD = re.compile(
    r"follow\w*|pr[eo]ce+d\w*|then|before|after\w*|first|finally|later|eventually|subsequent\w*"
    r"|until|end|ends|ending|beginning|silen\w+"
)


def select_vocabulary(sources: SourceClips) -> set[str]:
    """Return the frequent words of AudioCaps and Clotho, and those of the lexicon."""
    clips = [*sources.audiocaps, *sources.clotho]
    word_counts = count_words(caption for clip in clips for caption in clip.captions)
    words = {word for word, count in word_counts.items() if count >= _MIN_WORD_COUNT}
    words.update(count_words(caption for clip in sources.lexicon for caption in clip.captions))
    return {word for word in words if not _UNSUPPORTED_WORD.fullmatch(word)}


def filter_captions(clips: Iterable[LabeledClip], vocabulary: set[str]) -> list[LabeledClip]:
    """Return `clips` with only their short captions in `vocabulary`, which claim no order.

    A clip with no such caption is omitted.
    """

    def is_usable(caption: str) -> bool:
        words = caption.split()
        return 0 < len(words) <= _MAX_CAPTION_WORDS and vocabulary.issuperset(words)

    filtered_clips = []
    for clip in clips:
        unordered_captions = (_ORDER_CONJUNCTION.sub(" and", caption) for caption in clip.captions)
        if captions := list(filter(is_usable, unordered_captions)):
            filtered_clips.append(clip._replace(captions=captions))
    return filtered_clips
