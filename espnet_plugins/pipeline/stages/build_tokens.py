"""Stage 3: build the token list from the training captions only."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

from espnet_plugins.corpora.splits import TRAIN
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact
from espnet_plugins.pipeline.stages.base import Stage
from espnet_plugins.text.tokenizer import build_word_token_list, train_sentencepiece
from espnet_plugins.utils.filesystem import atomic_path, write_text
from espnet_plugins.utils.hashing import hash_json

_TOKEN_LIST_FILE = "tokens.txt"
_BPE_MODEL_FILE = "bpe.model"


class TokenStage(Stage):
    """Writes `dump/tokens_<key>`: the token list and, for `token_type: bpe`, the BPE model."""

    number = 3
    title = "token list"

    def run(self) -> None:
        self.artifact.build_if_stale()

    @cached_property
    def artifact(self) -> Artifact:
        """The token list and the BPE model."""
        settings = self.context.settings
        dependencies = {
            "captions": hash_json(self.context.corpus.get_captions(TRAIN)),
            "token_type": settings.token_type,
        }
        if settings.token_type == "bpe":
            dependencies["nbpe"] = str(settings.nbpe)
        return Artifact(
            stage=self.number,
            name=names.TOKENS,
            directory=self.context.options.dumpdir / f"tokens_{hash_json(dependencies)}",
            dependencies=dependencies,
            build=self._write_tokens,
        )

    @property
    def bpe_model_path(self) -> Path | None:
        """The SentencePiece model, or None if the tokens are words."""
        is_bpe = self.context.settings.token_type == "bpe"
        return self.artifact.directory / _BPE_MODEL_FILE if is_bpe else None

    def read_token_list(self) -> list[str]:
        """Return the tokens in the order of their IDs."""
        return (self.artifact.directory / _TOKEN_LIST_FILE).read_text(encoding="utf-8").split()

    def _write_tokens(self) -> Iterator[Path]:
        captions = chain.from_iterable(self.context.corpus.get_captions(TRAIN).values())
        if self.bpe_model_path is None:
            token_list = build_word_token_list(captions)
        else:
            token_list, bpe_model = train_sentencepiece(captions, self.context.settings.nbpe)
            with atomic_path(self.bpe_model_path) as temporary_path:
                temporary_path.write_bytes(bpe_model)
            yield self.bpe_model_path
        token_list_path = self.artifact.directory / _TOKEN_LIST_FILE
        write_text(token_list_path, "".join(f"{token}\n" for token in token_list))
        yield token_list_path
