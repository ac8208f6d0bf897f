"""The base class of corpus layouts, and the clips that a layout lists."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from espnet_plugins.audio.loading import Span
from espnet_plugins.audio.source import AudioSource
from espnet_plugins.corpora.splits import TRAIN
from espnet_plugins.utils.hashing import hash_json

_MAX_SLUG_CHARACTERS = 40


@dataclass(frozen=True)
class ListedClip:
    """A clip as its corpus lists it, before its audio has been read.

    Attributes:
        name: The clip's name in predictions and reports, unique within its split.
        path: Its audio or precomputed features. `None` or a nonexistent path marks a missing clip.
        captions: The captions as written in the corpus.
        split: `development`, `validation` or `evaluation`, or `None` to have one assigned.
        span: The start and end in seconds, or `None` for the entire file.
        source: The id of the video or recording that the file was cut from, if known. The recipe
            keeps clips with the same source in one split.
    """

    name: str
    path: Path | None
    captions: list[str]
    split: str | None = None
    span: Span | None = None
    source: str | None = None

    @property
    def id(self) -> str:
        """A key that is safe in Kaldi tables and file names. The hash separates similar names."""
        split_prefix = (self.split or TRAIN)[:3]
        slug = re.sub(r"[^A-Za-z0-9]+", "_", self.name)[:_MAX_SLUG_CHARACTERS].strip("_")
        return f"{split_prefix}_{slug}_{hash_json(self.name)}"

    @property
    def audio_source(self) -> AudioSource:
        """The file and span of a clip that is not missing."""
        assert self.path, f"clip {self.name!r} has no path"
        return AudioSource(self.path, self.span)


class Layout(ABC):
    """Lists the clips of a corpus that is stored in a particular file structure.

    A subclass implements `clips`, and is selected with `--layout module.Class`. The recipe handles
    missing files, splits and validation.

    Attributes:
        corpus: The directory or file that `--corpus` names.

    Example:
        A corpus in which each line of `x.wav.txt` is a caption of `x.wav`::

            class SidecarLayout(Layout):
                def recognises(self):
                    return any(self.corpus.glob("*.wav.txt"))

                def clips(self):
                    for text_path in sorted(self.corpus.glob("*.wav.txt")):
                        captions = text_path.read_text(encoding="utf-8").splitlines()
                        yield ListedClip(text_path.stem, text_path.with_suffix(""), captions)
    """

    def __init__(self, corpus: Path) -> None:
        self.corpus = corpus

    def recognises(self) -> bool:
        """Return whether the corpus has this layout.

        This detects a built-in layout when `--layout` is omitted, and decides whether `--layout`
        also applies to an additional `--corpus`.
        """
        return False

    def get_title(self) -> str:
        """Return the corpus's name. If no clip has a split, a word such as `test` in it is used."""
        return self.corpus.name

    @abstractmethod
    def clips(self) -> Iterable[ListedClip]:
        """Yield every clip that the corpus lists, including those whose audio is missing."""
