"""The base class of the losses of captioner training, and their inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from espnet_plugins.config.schema import Precision

IGNORED_TARGET = -100  # the default `ignore_index` of `F.cross_entropy`


@dataclass(frozen=True)
class Sizes:
    """The dimensions of the model, from which a loss sizes its own layers.

    Attributes:
        vocabulary: The number of tokens.
        encoded: The size of an encoder output frame.
        hidden: The input size of the decoder's output layer.
        centroid: The size of a proxy-space centroid, or None if training uses no centroids.
    """

    vocabulary: int
    encoded: int
    hidden: int
    centroid: int | None


@dataclass(frozen=True)
class TrainingCorpus:
    """The training captions, and the rules that the search derives from them.

    Attributes:
        references: All normalized captions of each training clip, by clip id.
        decode: Converts token ids to the text of a caption.
        is_incomplete: Returns whether token ids end with an n-gram that cannot end a caption.
        max_length: The number of tokens of the longest caption.
    """

    references: Mapping[str, Sequence[str]]
    decode: Callable[[Sequence[int]], str]
    is_incomplete: Callable[[Sequence[int]], bool]
    max_length: int


@dataclass(frozen=True)
class Batch:
    """The outputs of one forward pass of the captioner.

    Floating-point tensors are float32. Values beyond a sequence's length are undefined.

    Attributes:
        encoded: The encoder output, (clips, frames, encoded size).
        encoded_lengths: The number of frames of each clip, (clips,).
        hidden: The inputs of the decoder's output layer, (captions, steps, hidden size).
        hidden_lengths: The number of steps of each caption, including the step that predicts the
            end token, (captions,).
        clips: The row of `encoded` that each caption belongs to, (captions,).
        recordings: An identifier of each caption's audio, (captions,). Unlike `clips`, it is equal
            for two rows of `encoded` that hold the same clip.
        logits: The logits of all captions, concatenated without padding, (tokens, vocabulary).
        targets: The target token of each row of `logits`, (tokens,).
        centroids: The proxy-space centroid of each clip, (clips, centroid size). None in validation
            and if training uses no centroids.
        reread: A function that runs the decoder again with teacher forcing. Given caption indices
            `order`, (captions,), it returns a tensor shaped like `hidden` whose row `n` is caption
            `order[n]` conditioned on the clip of caption `n`.
        caption_mask: False for a caption that is padding, (captions,).
        clip_ids: The key of each row of `encoded` in `TrainingCorpus.references`. None in
            validation and with static shapes.
        decoder: The decoder, for a loss that generates captions.
        precision: The precision in which the networks run.

    Only a loss whose class sets `supports_static_shapes = True` can receive padding: captions with
    a false `caption_mask`, and rows of `logits` whose target is `IGNORED_TARGET`.
    """

    encoded: Tensor
    encoded_lengths: Tensor
    hidden: Tensor
    hidden_lengths: Tensor
    clips: Tensor
    recordings: Tensor
    logits: Tensor
    targets: Tensor
    centroids: Tensor | None
    reread: Callable[[Tensor], Tensor]
    caption_mask: Tensor
    clip_ids: Sequence[str] | None
    decoder: Any
    precision: Precision


class CaptionLoss(nn.Module, ABC):
    """The base class of a loss that a config lists under `losses`.

    The constructor receives `sizes` and the arguments from the config. The parameters of a loss
    are trained with the model's, and are excluded from a packed model.

    Example:
        >>> class LogitPenalty(CaptionLoss):
        ...     def __init__(self, sizes, exponent=2.0):
        ...         super().__init__(sizes)
        ...         self.exponent = exponent
        ...
        ...     def forward(self, batch):
        ...         return batch.logits.abs().pow(self.exponent).mean()

        With the class in `my_loss.py`, a config adds it to the objective as follows::

            losses:
              logit_penalty: {class: my_loss.LogitPenalty, weight: 0.01, exponent: 1.0}

    Attributes:
        requires_caption_decoder: Whether `Batch.decoder` must be a `CaptionDecoder`.
    """

    requires_caption_decoder = False

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()

    def set_training_corpus(self, corpus: TrainingCorpus) -> None:
        """Receive the training captions, before the first step. The default ignores them."""

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor | None:
        """Return the loss as a scalar tensor, or None if a required input is None in `batch`."""
