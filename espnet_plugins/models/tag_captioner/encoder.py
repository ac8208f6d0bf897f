"""An encoder for the AudioSet class probabilities (tags) of any tagger."""

import torch
from espnet2.asr.encoder.abs_encoder import AbsEncoder
from torch import Tensor, nn

from espnet_plugins.config.constraints import FractionBelowOne, PositiveFloat, PositiveInt
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.tag_captioner.feature_layout import (
    SPEECH_CLASS,
    STYLES,
    VOICE_CLASSES,
    Style,
)
from espnet_plugins.nn.padding import make_length_mask, pool_mean

_TAG_NOISE_FLOOR = 0.025  # lower scaled probabilities depend on the tagger more than on the audio
_MIN_TOP_PROBABILITY = 0.02
_SUMMARY_INPUT_SCALE = 3  # compensates for the sparsity of the input
_SUMMARY_RESIDUAL_DIVISOR = 3
_EXTRA_FEATURE_COUNT = 3  # the top probability and two voice ratios
_VOICE_EPSILON = 1e-5
_MAX_VOICE_LOG_RATIO = 4


class TagEncoder(AbsEncoder):
    """Encodes a clip as one summary frame, followed by one frame for each of its top classes.

    The input rows of a clip, such as one per ten seconds, are averaged. A class's strength is its
    probability after scaling by the top probability, compression and removal of the noise floor.

    Args:
        input_size: 527, or 529 if each row ends with a one-hot caption style.
        output_size: The size of an output frame, excluding the columns that `with_tags` adds.
        strongest: The number of top classes that get a frame.
        dropout_rate: The dropout probability in `summary`.
        style: The caption style of rows that do not include one.
        exponent: The power that the probabilities are raised to. Below 1, it boosts low ones.
        with_tags: Whether the 527 averaged probabilities are appended to each output frame, as
            `GroundedGruDecoder` requires.

    Attributes:
        summary: An MLP from all strengths, the top probability, the voice ratios and the style to
            the summary frame.
        classes: The embedding of each AudioSet class.
        strength: A linear map of a class's strength, which is added to its frame.

    Raises:
        CfsrError: If `input_size` is neither 527 nor 529.
    """

    def __init__(
        self,
        input_size: int,
        output_size: PositiveInt = 256,
        strongest: PositiveInt = 7,
        dropout_rate: FractionBelowOne = 0.1,
        style: Style = "clotho",
        exponent: PositiveFloat = 1.0,
        with_tags: bool = False,
    ) -> None:
        super().__init__()
        size_with_style = NUM_AUDIOSET_CLASSES + len(STYLES)
        if input_size not in (NUM_AUDIOSET_CLASSES, size_with_style):
            raise CfsrError(
                f"TagEncoder: input_size must be {NUM_AUDIOSET_CLASSES} or {size_with_style}, got "
                f"{input_size}; use AudioSet probabilities as features (frontend: audioset_tags)"
            )
        self.strongest = strongest
        self.style = style
        self.exponent = exponent
        self.with_tags = with_tags
        self.summary = nn.Sequential(
            nn.Linear(size_with_style + _EXTRA_FEATURE_COUNT, 2 * output_size),
            nn.GELU(),
            nn.Dropout(dropout_rate),
            nn.Linear(2 * output_size, output_size),
        )
        self.classes = nn.Embedding(NUM_AUDIOSET_CLASSES, output_size)
        nn.init.normal_(self.classes.weight, std=0.5)
        self.strength = nn.Linear(1, output_size)
        self.norm = nn.LayerNorm(output_size)

    def output_size(self) -> int:
        """Return the size of an output frame, including the columns that `with_tags` adds."""
        return self.classes.embedding_dim + (NUM_AUDIOSET_CLASSES if self.with_tags else 0)

    def forward(
        self, xs_pad: Tensor, ilens: Tensor, prev_states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, None]:
        """Encode tag features `xs_pad`, (clips, rows, 527 or 529), of lengths `ilens`.

        Returns:
            The output, (clips, 1 + strongest, output size), its lengths, (clips,), and None.

        Raises:
            CfsrError: In eval mode, if a value is outside [0, 1].
        """
        if not self.training and (xs_pad.min() < 0 or xs_pad.max() > 1):
            raise CfsrError(
                f"tags must be probabilities from 0 to 1, got values from {xs_pad.min():g} to "
                f"{xs_pad.max():g}; apply a sigmoid to logits"
            )
        mean_rows = pool_mean(xs_pad, make_length_mask(ilens.to(xs_pad.device), xs_pad.size(1)))
        probabilities = mean_rows[:, :NUM_AUDIOSET_CLASSES]
        styles = mean_rows[:, NUM_AUDIOSET_CLASSES:]
        if styles.size(1) == 0:
            default_style = mean_rows.new_tensor([style == self.style for style in STYLES])
            styles = default_style.expand(len(mean_rows), -1)

        frames = self._compute_frames(probabilities**self.exponent, styles)
        frame_count = frames.size(1)
        if self.with_tags:
            frames = torch.cat([frames, probabilities[:, None].expand(-1, frame_count, -1)], 2)
        return frames, torch.full_like(ilens, frame_count), None

    def _compute_frames(self, probabilities: Tensor, styles: Tensor) -> Tensor:
        """Map (clips, 527) and one-hot (clips, styles) to (clips, 1 + strongest, output_size)."""
        top_probability = probabilities.amax(1, keepdim=True).clamp(min=_MIN_TOP_PROBABILITY)
        scaled_probabilities = probabilities / top_probability.sqrt()
        strengths = scaled_probabilities.clamp(min=_TAG_NOISE_FLOOR).sqrt() - _TAG_NOISE_FLOOR**0.5
        voice_ratios = _compute_voice_ratios(probabilities)
        summary_input = torch.cat([strengths, top_probability, voice_ratios, styles], 1)
        summary_frame = self.summary(_SUMMARY_INPUT_SCALE * summary_input)[:, None]

        top_strengths, top_classes = strengths.topk(self.strongest)
        top_strengths = top_strengths[..., None]
        class_frames = top_strengths * self.classes(top_classes) + self.strength(top_strengths)
        class_frames = class_frames + summary_frame / _SUMMARY_RESIDUAL_DIVISOR
        return self.norm(torch.cat([summary_frame, class_frames], 1))


def _compute_voice_ratios(probabilities: Tensor) -> Tensor:
    """Return the scaled log ratios of female and of child speech to male speech, (clips, 2).

    All three probabilities can be below `_TAG_NOISE_FLOOR`, where their strengths are 0.
    """
    log_probabilities = (probabilities[:, VOICE_CLASSES] + _VOICE_EPSILON).log()
    log_ratios = log_probabilities[:, 1:] - log_probabilities[:, :1]
    ratios = log_ratios.clamp(-_MAX_VOICE_LOG_RATIO, _MAX_VOICE_LOG_RATIO) / _MAX_VOICE_LOG_RATIO
    return ratios * probabilities[:, SPEECH_CLASS, None].sqrt()
