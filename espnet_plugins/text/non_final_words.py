"""English words that cannot end a caption."""

from espnet_plugins.text.tokenizer import WORD_START

_NON_FINAL_WORDS = """a an the and or but with of to from into onto at for as while then that which
its their his her is are was were being very followed""".split()  # noqa: SIM905


def get_english_non_final_tokens(token_type: str) -> list[str]:
    """Return the English words that cannot end a caption, spelled as tokens of `token_type`."""
    prefix = "" if token_type == "word" else WORD_START
    return [prefix + word for word in _NON_FINAL_WORDS]
