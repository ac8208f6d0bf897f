"""The decoder of `base`, which favors the words of the detected classes."""

import torch
from torch import Tensor

from espnet_plugins.config.constraints import FractionBelowOne, PositiveInt
from espnet_plugins.models.decoder import Memory
from espnet_plugins.models.decoders.gru import AttentionGruDecoder
from espnet_plugins.models.decoders.recurrent import RecurrentMemory
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES

# A class has an activation of 1 at this fraction of the clip's top probability.
_FULL_ACTIVATION_FRACTION = 0.5
_MIN_TOP_PROBABILITY = 1e-6
_MIN_RETAINED_FRACTION = 1e-3
_LOG_LIFT_WEIGHT = 0.3
_MAX_LOG_LIFT = 2
_CAPTION_COUNT_SMOOTHING = 20  # classes with far fewer captions get about equal weights
_CLASS_WEIGHT_EPSILON = 1e-12


class GroundedGruDecoder(AttentionGruDecoder):
    """An `AttentionGruDecoder` that adds a per-clip bias to each token's score in the search.

    It requires a `TagEncoder` with `with_tags=True`. The bias, unused in training, has two terms:

    1. A penalty on words whose classes are not detected. A synthetic training sentence always has
       the same wording, so the search prefers it to any single wording of a more likely sound.
       Without one of its classes, a word therefore loses the fraction of its probability that is
       due to synthetic sentences. Words that captions add to any sound, such as "birds", lose
       nearly all of it.
    2. The word's log lift under the detected classes, since training on noisy tags biases the GRU
       towards common sounds. A rare class has more weight than a broad one such as "Vehicle".

    The arguments are those of `AttentionGruDecoder`. `encoder_output_size` includes the 527 tags.

    Attributes:
        written_for: Whether a class supports a word, (vocabulary, 527).
        written_share: The fraction of a word's probability that needs such support, (vocabulary,).
        class_lifts: The lift P(word | class) / P(word) in the training captions, (527, vocabulary).
        class_captions: The number of training captions of each class, (527,).
    """

    written_for: Tensor
    written_share: Tensor
    class_lifts: Tensor
    class_captions: Tensor

    def __init__(
        self,
        vocab_size: int,
        encoder_output_size: int,
        hidden_size: PositiveInt = 256,
        dropout_rate: FractionBelowOne = 0.1,
        tied: bool = False,
    ) -> None:
        frame_size = encoder_output_size - NUM_AUDIOSET_CLASSES
        super().__init__(vocab_size, frame_size, hidden_size, dropout_rate, tied)
        # These initial values give a bias of 0. Fine-tuned models store them.
        self.register_buffer(
            "written_for", torch.zeros(vocab_size, NUM_AUDIOSET_CLASSES, dtype=torch.bool)
        )
        self.register_buffer("written_share", torch.zeros(vocab_size))
        self.register_buffer("class_lifts", torch.ones(NUM_AUDIOSET_CLASSES, vocab_size))
        self.register_buffer("class_captions", torch.zeros(NUM_AUDIOSET_CLASSES))

    def remember(self, encoded: Tensor, mask: Tensor) -> RecurrentMemory:
        """Compute the GRU's memory, and the score bias from the last 527 columns of `encoded`."""
        frames = encoded[..., :-NUM_AUDIOSET_CLASSES].contiguous()
        probabilities = encoded[:, 0, -NUM_AUDIOSET_CLASSES:]  # equal in all frames of a clip
        score_bias = self._compute_score_bias(probabilities)
        return super().remember(frames, mask)._replace(score_bias=score_bias)

    def get_score_bias(self, memory: Memory) -> Tensor | None:
        """Return the bias that `remember` computed, (clips, vocabulary)."""
        assert isinstance(memory, RecurrentMemory)
        return memory.score_bias

    def _compute_score_bias(self, probabilities: Tensor) -> Tensor:
        """Map class probabilities, (clips, 527), to the score bias, (clips, vocabulary)."""
        top_probability = probabilities.amax(1, keepdim=True).clamp(min=_MIN_TOP_PROBABILITY)
        activations = (probabilities / (_FULL_ACTIVATION_FRACTION * top_probability)).square()

        support = activations @ self.written_for.T.to(activations)
        missing_support = (1 - support).clamp(min=0)
        retained_fractions = 1 - self.written_share * missing_support
        log_retained = retained_fractions.clamp(min=_MIN_RETAINED_FRACTION).log()

        rarity_weights = (self.class_captions + _CAPTION_COUNT_SMOOTHING).rsqrt()
        class_weights = activations * rarity_weights + _CLASS_WEIGHT_EPSILON
        mean_lifts = (class_weights / class_weights.sum(1, keepdim=True)) @ self.class_lifts
        log_lifts = mean_lifts.log().clamp(-_MAX_LOG_LIFT, _MAX_LOG_LIFT)
        return log_retained + _LOG_LIFT_WEIGHT * log_lifts
