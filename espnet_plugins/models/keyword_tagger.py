"""A multi-label keyword classifier, for pretraining the captioner's encoder."""

from typing import Any

import torch.nn.functional as F
from espnet2.torch_utils.device_funcs import force_gatherable
from espnet2.train.abs_espnet_model import AbsESPnetModel
from torch import Tensor, nn

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.models.registry import ENCODERS, SPECAUGS
from espnet_plugins.nn.padding import pool_mean_plus_max
from espnet_plugins.nn.precision import use_precision

_HIDDEN_SIZE = 512
_DROPOUT_RATE = 0.2


class KeywordTagger(AbsESPnetModel):
    """Predicts which keywords occur in a clip's captions, from the pooled encoder output.

    Args:
        settings: The captioner's settings, which give the encoder, augmentation and precision.
        input_size: The size of a feature frame.
        keyword_count: The number of keyword classes.
    """

    def __init__(self, settings: CaptionerSettings, input_size: int, keyword_count: int) -> None:
        super().__init__()
        # The encoder's `head` adapts its output to the decoder, so only the captioner trains it.
        encoder_conf = {key: value for key, value in settings.encoder.conf.items() if key != "head"}
        encoder = ComponentConfig(settings.encoder.name, encoder_conf)
        self.encoder = ENCODERS.build_component(encoder, input_size=input_size)
        self.specaug = SPECAUGS.build_component(settings.specaug) if settings.specaug else None
        self.precision = settings.precision
        self.classifier = nn.Sequential(
            nn.Dropout(_DROPOUT_RATE),
            nn.Linear(self.encoder.output_size(), _HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HIDDEN_SIZE, keyword_count),
        )

    def forward(
        self, feats: Tensor, feats_lengths: Tensor, keywords: Tensor, **_: Any
    ) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """Compute the binary cross-entropy of a batch.

        Args:
            feats: Padded features, (clips, frames, input_size).
            feats_lengths: The number of frames of each clip, (clips,).
            keywords: Multi-hot targets, (clips, keyword_count).

        Returns:
            The loss, the statistics to log and the number of clips, as ESPnet's trainer expects.
        """
        if self.training and self.specaug is not None:
            feats, feats_lengths = self.specaug(feats, feats_lengths)
        with use_precision(self.precision, feats.device):
            encoded, encoded_lengths = self.encoder(feats, feats_lengths)[:2]
        logits = self.classifier(pool_mean_plus_max(encoded.float(), encoded_lengths))
        loss = F.binary_cross_entropy_with_logits(logits, keywords)
        return force_gatherable((loss, {"loss": loss.detach().clone()}, len(feats)), loss.device)

    def collect_feats(self, **_: Any) -> dict[str, Tensor]:
        """Return no features: ESPnet requires this method, but no statistics are collected."""
        return {}
