"""Caption normalization: Unicode form, case and punctuation."""

import unicodedata

import regex

from espnet_plugins.text.word_segmentation import split_words

# Characters that are stripped from the ends of a word. A zero-width joiner is kept at the end,
# because Malayalam spells some final consonants with it.
_TRAILING_STRIP_CHARACTERS = "'-\N{ZERO WIDTH NON-JOINER}"
_LEADING_STRIP_CHARACTERS = _TRAILING_STRIP_CHARACTERS + "\N{ZERO WIDTH JOINER}"
# Ligatures, Arabic presentation forms, and East Asian full-width and half-width forms.
_COMPATIBILITY_FORMS = regex.compile(r"[\uFB00-\uFDFF\uFE70-\uFFEF]+")
# Invisible characters, such as soft hyphens and directional marks. Joiners are excluded because
# they affect spelling, and the zero-width space because it separates words.
_IGNORABLE_CHARACTER = regex.compile(
    r"[\p{Default_Ignorable_Code_Point}--[\p{Join_Control}\u200B]]", regex.VERSION1
)
# Combining marks belong to words, because many scripts write vowels with them.
_WORD_SEPARATOR = regex.compile(r"[^\p{L}\p{M}\p{N}\p{Join_Control}'-]+")


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC, with presentation forms replaced and invisible characters removed."""
    if text.isascii():
        return text
    text = _COMPATIBILITY_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = _IGNORABLE_CHARACTER.sub("", text)
    return unicodedata.normalize("NFC", text)


def normalize_caption(caption: str) -> str:
    """Return the lower-case words of `caption`, separated by single spaces.

    All punctuation is removed except hyphens and apostrophes inside a word. In a script that is
    written without spaces, each letter becomes a word; `join_words` reverses this.
    """
    text = normalize_unicode(caption.lower())
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    words = (
        word.lstrip(_LEADING_STRIP_CHARACTERS).rstrip(_TRAILING_STRIP_CHARACTERS)
        for word in split_words(_WORD_SEPARATOR.sub(" ", text))
    )
    return " ".join(word for word in words if word)
