"""Tokenize captions for the metrics: with the PTB tokenizer, for the scripts that it supports."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from espnet_plugins.metrics.java.ptb import tokenize_with_ptb
from espnet_plugins.text.normalizer import normalize_caption, normalize_unicode
from espnet_plugins.text.scripts import has_other_script

# These values are stored in scoring.json.
PTB_TOKENIZER = "ptb"
_NORMALIZER_TOKENIZER = "normaliser"
_OTHER_SCRIPT_SUFFIX = ", by script"


def get_tokenizer_name(use_ptb: bool, references: Iterable[Sequence[str]]) -> str:
    """Return the name under which scores record their tokenization.

    The name has a suffix if `references` contain other scripts. Format 1 tokenized those
    differently, and the suffix prevents a comparison with its scores.
    """
    name = PTB_TOKENIZER if use_ptb else _NORMALIZER_TOKENIZER
    if any(has_other_script(caption) for clip in references for caption in clip):
        return name + _OTHER_SCRIPT_SUFFIX
    return name


def normalize_references(references: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Apply Unicode normalization to each clip's references."""
    return {name: list(map(normalize_unicode, captions)) for name, captions in references.items()}


def tokenize_captions(captions: Sequence[str], use_ptb: bool) -> list[str]:
    """Return each caption as lowercase, space-separated tokens without punctuation.

    Args:
        captions: The raw captions.
        use_ptb: Whether to run the PTB tokenizer, which needs Java. Words in scripts other than
            Latin, Greek and Cyrillic always go through `normalize_caption`, because PTB deletes
            some of their vowel signs and does not segment unspaced text.
    """
    if not use_ptb:
        return [normalize_caption(caption) for caption in captions]
    split_captions = [_split_by_script(caption) for caption in captions]
    ptb_inputs = [
        text for spans in split_captions for is_other_script, text in spans if not is_other_script
    ]
    ptb_outputs = iter(tokenize_with_ptb(ptb_inputs))
    tokenized_captions = []
    for spans in split_captions:
        tokenized_spans = [
            normalize_caption(text) if is_other_script else next(ptb_outputs)
            for is_other_script, text in spans
        ]
        tokenized_captions.append(" ".join(filter(None, tokenized_spans)))
    return tokenized_captions


def _split_by_script(caption: str) -> list[tuple[bool, str]]:
    """Split `caption` into spans of consecutive words, as (is_other_script, text)."""
    if not has_other_script(caption):
        return [(False, caption)]
    return [
        (is_other_script, " ".join(words))
        for is_other_script, words in groupby(caption.split(), has_other_script)
    ]
