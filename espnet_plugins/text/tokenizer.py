"""Word and SentencePiece tokenization, with token lists in ESPnet's order."""

import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import sentencepiece

from espnet_plugins.errors import CfsrError
from espnet_plugins.text.word_segmentation import join_words

BLANK_TOKEN = "<blank>"
UNKNOWN_TOKEN = "<unk>"
END_TOKEN = "<sos/eos>"  # the last token of a token list
BLANK_ID = 0
UNKNOWN_ID = 1
WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's prefix for the first piece of a word


def count_words(captions: Iterable[str]) -> Counter[str]:
    """Count the occurrences of each word in normalized `captions`."""
    return Counter(word for caption in captions for word in caption.split())


def sort_by_frequency(word_counts: Mapping[str, int]) -> list[str]:
    """Return the words by descending count, with ties in alphabetical order."""
    return sorted(word_counts, key=lambda word: (-word_counts[word], word))


def build_word_token_list(captions: Iterable[str]) -> list[str]:
    """Return `<blank>`, `<unk>`, the words of `captions` by descending count, and `<sos/eos>`."""
    return [BLANK_TOKEN, UNKNOWN_TOKEN, *sort_by_frequency(count_words(captions)), END_TOKEN]


def train_sentencepiece(captions: Iterable[str], size: int) -> tuple[list[str], bytes]:
    """Train a SentencePiece model of at most `size` pieces on normalized `captions`.

    Returns:
        The token list and the serialized model.

    Raises:
        CfsrError: If training fails, for example because `size` is smaller than the alphabet.
    """
    model_buffer = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(join_words(caption.split()) for caption in captions),
            model_writer=model_buffer,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # The pieces depend on the number of threads.
            minloglevel=2,
        )
    except RuntimeError as error:
        raise CfsrError(
            f"nbpe: cannot train a SentencePiece model of {size} pieces on the captions: {error}"
        ) from error
    serialized_model = model_buffer.getvalue()
    processor = sentencepiece.SentencePieceProcessor(model_proto=serialized_model)
    pieces = [processor.id_to_piece(piece_id) for piece_id in range(len(processor))]
    return [BLANK_TOKEN, *pieces, END_TOKEN], serialized_model


class Tokenizer:
    """A converter from normalized captions to token ids.

    Args:
        token_list: The tokens, indexed by id.
        bpemodel: The path of a SentencePiece model, or None for word tokens.
    """

    def __init__(self, token_list: Sequence[str], bpemodel: str | Path | None = None) -> None:
        self._token_to_id = {token: index for index, token in enumerate(token_list)}
        self._processor = sentencepiece.SentencePieceProcessor(str(bpemodel)) if bpemodel else None

    def __call__(self, caption: str) -> list[int]:
        """Return the token ids of `caption`, with `UNKNOWN_ID` for out-of-vocabulary tokens."""
        tokens = caption.split()
        if self._processor is not None:
            tokens = self._processor.encode(join_words(tokens), out_type=str)
        return [self._token_to_id.get(token, UNKNOWN_ID) for token in tokens]


def join_tokens(tokens: Sequence[str], token_type: str) -> str:
    """Convert `tokens` back to text. `token_type` is "word" or "bpe"."""
    if token_type == "word":
        return join_words(tokens)
    words = "".join(tokens).replace(WORD_START, " ").split()
    return " ".join(words)
