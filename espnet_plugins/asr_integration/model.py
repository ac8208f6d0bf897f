"""ESPnet's ASR model with the proxy constraint, for use in other recipes."""

from typing import Any

from espnet2.asr.espnet_model import ESPnetASRModel
from torch import Tensor, nn

from espnet_plugins.errors import CfsrError
from espnet_plugins.losses.base import Sizes
from espnet_plugins.losses.proxy_constraint import DecoderConstraint
from espnet_plugins.models.decoder import capture_output_layer_inputs

# The default `proxy_weight` assumes a per-token loss, and error rates do not apply to captions.
_CAPTIONING_DEFAULTS = {"length_normalized_loss": True, "report_cer": False, "report_wer": False}


class ProxyConstrainedASRModel(ESPnetASRModel):
    """`ESPnetASRModel` with the proxy constraint added to its loss; registered as `proxy_asr`.

    Args:
        proxy_weight: The weight of the constraint; 0 disables it.
        centroid_size: The size of the proxy space.
        asr_options: The arguments of `ESPnetASRModel`.

    Raises:
        CfsrError: If the model has no decoder with a linear `output_layer`.
    """

    def __init__(
        self,
        proxy_weight: float = 0.5,
        centroid_size: int = 512,
        **asr_options: Any,
    ) -> None:
        super().__init__(**(_CAPTIONING_DEFAULTS | asr_options))
        output_layer = getattr(self.decoder, "output_layer", None)
        if not isinstance(output_layer, nn.Linear):
            decoder_name = None if self.decoder is None else type(self.decoder).__name__
            raise CfsrError(
                "proxy_asr requires ctc_weight below 1 and a decoder with a linear output_layer, "
                f"got ctc_weight={self.ctc_weight} and decoder={decoder_name}"
            )
        self.proxy_weight = proxy_weight
        self.centroid_size = centroid_size
        if proxy_weight > 0:
            sizes = Sizes(
                vocabulary=self.vocab_size,
                encoded=self.encoder.output_size(),
                hidden=output_layer.in_features,
                centroid=centroid_size,
            )
            self.constraint = DecoderConstraint(sizes)

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        centroid: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """Compute the ASR loss plus `proxy_weight` times the proxy constraint.

        Args:
            speech: Waveforms, (batch, samples), or features, (batch, frames, size).
            speech_lengths: (batch,).
            text: Token IDs, (batch, tokens).
            text_lengths: (batch,).
            centroid: (batch, centroid_size). It is optional in validation.
            kwargs: Further arguments of `ESPnetASRModel.forward`.

        Returns:
            The loss, its statistics and the batch size, as ESPnet's trainer expects.

        Raises:
            CfsrError: If `centroid` is missing in training, or has another size.
        """
        if self.training and self.proxy_weight > 0 and centroid is None:
            raise CfsrError(
                f"proxy_asr has proxy_weight={self.proxy_weight}, but the batch has no centroids; "
                "pass --allow_variable_data_keys true and "
                "--train_data_path_and_name_and_type <directory>/utt_centroids.scp,centroid,npy"
            )
        with capture_output_layer_inputs(self.decoder) as hidden_states:
            loss, stats, weight = super().forward(
                speech, speech_lengths, text, text_lengths, **kwargs
            )
        if self.proxy_weight > 0 and centroid is not None:
            if centroid.size(1) != self.centroid_size:
                raise CfsrError(
                    f"model_conf.centroid_size is {self.centroid_size}, but the centroids have "
                    f"size {centroid.size(1)}; set centroid_size to {centroid.size(1)}"
                )
            hidden_lengths = text_lengths + 1  # includes the step that predicts the end token
            distance = self.constraint.compute_distance(hidden_states[-1], hidden_lengths, centroid)
            proxy_loss = distance.unsqueeze(0)  # ESPnet's losses have shape (1,)
            loss = loss + self.proxy_weight * proxy_loss
            stats |= {"loss_proxy": proxy_loss.detach(), "loss": loss.detach().clone()}
        return loss, stats, weight
