"""The captions that the Python API returns.

They unpack as tuples, as in `start, end, caption = segment`. `confidence` is an attribute but not
an item of the tuple, so it is neither unpacked nor compared.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from espnet_plugins.models.tag_captioner.windows import TaggedWindow

SILENCE = "silence"


class _ScoredCaptionItems(NamedTuple):
    caption: str
    score: float


class _SegmentItems(NamedTuple):
    start: float
    end: float
    caption: str


class ScoredCaption(_ScoredCaptionItems):
    """A caption and its score, where higher is better.

    Attributes:
        score: The log probability divided by `length ** length_exponent`, or the expected utility
            under minimum Bayes risk reranking.
        confidence: The estimated probability that the caption names the main sound, or None if
            the model has no calibration.
    """

    confidence: float | None = None

    def __new__(cls, caption: str, score: float, confidence: float | None = None) -> Self:
        result = super().__new__(cls, caption, score)
        result.confidence = confidence
        return result

    def _replace(self, /, **changes: Any) -> Self:
        """Return a copy with `changes` to its items or its confidence."""
        values: dict[str, Any] = {**self._asdict(), "confidence": self.confidence, **changes}
        return type(self)(**values)


class Segment(_SegmentItems):
    """A caption for the time range from `start` to `end`, in seconds.

    Attributes:
        confidence: As for `ScoredCaption`.
    """

    confidence: float | None = None

    def __new__(
        cls, start: float, end: float, caption: str, confidence: float | None = None
    ) -> Self:
        result = super().__new__(cls, start, end, caption)
        result.confidence = confidence
        return result

    def _replace(self, /, **changes: Any) -> Self:
        """Return a copy with `changes` to its items or its confidence."""
        values: dict[str, Any] = {**self._asdict(), "confidence": self.confidence, **changes}
        return type(self)(**values)


class CaptionResult(NamedTuple):
    """The captions of one clip.

    Attributes:
        captions: Captions of the entire clip, best first.
        segments: Timed captions. Empty unless they were requested or the clip is long.
        tags: The AudioSet probabilities of each non-silent window, in time order. Empty unless
            the model's frontend is `audioset_tags`, as that of `base` is.
    """

    captions: list[ScoredCaption]
    segments: list[Segment]
    tags: Sequence[TaggedWindow] = ()
