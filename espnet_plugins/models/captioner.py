"""The model of captioner training: an encoder, a decoder and the weighted losses of Eq. 8."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from espnet2.torch_utils.device_funcs import force_gatherable
from espnet2.train.abs_espnet_model import AbsESPnetModel
from torch import Tensor

from espnet_plugins.config.registry import WeightedComponent
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.errors import CfsrError
from espnet_plugins.losses.base import IGNORED_TARGET, Batch, CaptionLoss, Sizes
from espnet_plugins.losses.registry import LOSSES, get_objective_losses
from espnet_plugins.models.augmentation.mixup import apply_mixup
from espnet_plugins.models.decoder import CaptionDecoder, capture_output_layer_inputs
from espnet_plugins.models.registry import LANGUAGE_MODELS, SPECAUGS, build_networks
from espnet_plugins.nn.padding import apply_with_aligned_rows, make_length_mask
from espnet_plugins.nn.precision import use_precision
from espnet_plugins.nn.static_shapes import find_rows_to_compute, supports_static_shapes

# The state-dict prefixes of the losses that are not stored as `loss_<label>`.
_LOSS_MODULE_NAMES = {"proxy": "constraint", "encoder": "encoder_constraint"}


class Captioner(AbsESPnetModel):
    """An encoder-decoder with its training losses, each of which is logged as `loss_<label>`.

    Args:
        settings: The components, objective and precision.
        input_size: The size of a feature frame.
        vocab_size: The number of tokens. The last one both starts and ends a caption.
        centroid_size: The size of a proxy-space centroid, or None if training uses no centroids.

    Raises:
        CfsrError: If the settings of a component or loss are invalid, or if they enable scheduled
            sampling for a decoder that does not support it.
    """

    def __init__(
        self,
        settings: CaptionerSettings,
        input_size: int,
        vocab_size: int,
        centroid_size: int | None = None,
    ) -> None:
        super().__init__()
        self.objective = settings.model_conf
        self.precision = settings.precision
        self.end_id = vocab_size - 1
        self.encoder, self.decoder = build_networks(
            settings.encoder, settings.decoder, input_size, vocab_size
        )
        teacher_forcing = self.objective.final_teacher_forcing
        if teacher_forcing < 1 and not isinstance(self.decoder, CaptionDecoder):
            raise CfsrError(
                f"scheduled sampling (model_conf.final_teacher_forcing={teacher_forcing}) requires "
                f"a CaptionDecoder, got {settings.decoder.name}; "
                "set model_conf.final_teacher_forcing: 1"
            )
        self.specaug = SPECAUGS.build_component(settings.specaug) if settings.specaug else None

        # A separate phase trains the language model. It is a frozen submodule here so that every
        # checkpoint includes it.
        self.lm = None
        if settings.lm:
            self.lm = LANGUAGE_MODELS.build_component(settings.lm, vocab_size=vocab_size)
            self.lm.requires_grad_(False)

        sizes = Sizes(
            vocabulary=vocab_size,
            encoded=self.encoder.output_size(),
            hidden=self.decoder.output_layer.in_features,
            centroid=centroid_size,
        )
        self.loss_configs = get_active_losses(settings)
        for label, loss_config in self.loss_configs.items():
            loss_module = LOSSES.build_component(loss_config.component, sizes=sizes)
            if loss_module.requires_caption_decoder and not isinstance(
                self.decoder, CaptionDecoder
            ):
                raise CfsrError(
                    f"losses: {label} requires a CaptionDecoder, such as attention_gru or "
                    f"cached_transformer, got {settings.decoder.name}"
                )
            self.add_module(_get_loss_module_name(label), loss_module)

    def forward(
        self,
        feats: Tensor,
        feats_lengths: Tensor,
        captions: Tensor,
        captions_lengths: Tensor,
        centroid: Tensor | None = None,
        training_progress: float | Tensor = 0.0,
        recordings: Tensor | None = None,
        utt_id: Sequence[str] | None = None,
        **_: Any,
    ) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """Augment and encode a batch of features, and return the result of `compute_loss`.

        `feats` is (clips, frames, input_size) and `feats_lengths` is (clips,). `utt_id` is ESPnet's
        name for `clip_ids`. The other arguments are those of `compute_loss`.

        Raises:
            CfsrError: If `centroid` is None in training while `proxy_weight` is positive.
        """
        if self.training and self.objective.proxy_weight > 0 and centroid is None:
            raise CfsrError(
                f"model_conf.proxy_weight is {self.objective.proxy_weight}, but the batch has no "
                "centroids; train the proxy space first, or set proxy_weight to 0"
            )
        if self.training and self.specaug is not None:
            feats, feats_lengths = self.specaug(feats, feats_lengths)
        with use_precision(self.precision, feats.device):
            encoded, encoded_lengths, _ = self.encoder(feats, feats_lengths)
        return self.compute_loss(
            encoded.float(),
            encoded_lengths,
            captions,
            captions_lengths,
            centroid,
            training_progress,
            recordings,
            utt_id if self.training else None,
        )

    def compute_loss(
        self,
        encoded: Tensor,
        encoded_lengths: Tensor,
        captions: Tensor,
        captions_lengths: Tensor,
        centroid: Tensor | None = None,
        training_progress: float | Tensor = 0.0,
        recordings: Tensor | None = None,
        clip_ids: Sequence[str] | None = None,
    ) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """Run the decoder, and compute the weighted sum of the losses.

        Args:
            encoded: The encoder output, (clips, frames, size).
            encoded_lengths: The number of frames of each clip, (clips,).
            captions: Token ids without start or end tokens, (clips, captions per clip, tokens).
            captions_lengths: Token counts, (clips, captions per clip). A clip with fewer captions
                is padded with captions of length 0.
            centroid: The proxy-space centroid of each clip, (clips, centroid size).
            training_progress: The completed fraction of training, for scheduled sampling.
            recordings: An integer for each clip, (clips,), which is equal for two occurrences of
                one clip. By default all clips are distinct.
            clip_ids: The id of each clip, if they are training clips.

        Returns:
            The loss, the statistics to log and the number of captions, as ESPnet's trainer expects.

        Raises:
            CfsrError: If a loss returns neither a scalar tensor nor None.
        """
        batch = self._decode_batch(
            encoded,
            encoded_lengths,
            captions,
            captions_lengths,
            centroid,
            training_progress,
            recordings,
            clip_ids,
        )
        total_loss = encoded.new_zeros(())
        stats = {}
        for label, loss_config in self.loss_configs.items():
            loss = self.get_submodule(_get_loss_module_name(label))(batch)
            if loss is None:
                continue
            _validate_scalar_loss(loss, loss_config.component.name)
            total_loss = total_loss + loss_config.weight * loss.sum()
            stats[f"loss_{label}"] = loss.detach()
        stats["acc"] = _compute_accuracy(batch.logits.detach(), batch.targets)
        stats["loss"] = total_loss.detach().clone()  # ESPnet divides the loss in place
        return force_gatherable((total_loss, stats, batch.caption_mask.sum()), total_loss.device)

    def list_losses(self) -> list[CaptionLoss]:
        """Return the modules of the losses that have a nonzero weight."""
        return [getattr(self, _get_loss_module_name(label)) for label in self.loss_configs]

    def list_dynamic_components(self) -> list[str]:
        """Return the class names of the components that do not support `use_static_shapes`."""
        return [
            type(component).__name__
            for component in (self.specaug, self.encoder, self.decoder, *self.list_losses())
            if component is not None and not supports_static_shapes(component)
        ]

    def collect_feats(self, feats: Tensor, feats_lengths: Tensor, **_: Any) -> dict[str, Tensor]:
        """Return the features unchanged, for ESPnet's collection of statistics."""
        return {"feats": feats, "feats_lengths": feats_lengths}

    def _decode_batch(
        self,
        encoded: Tensor,
        encoded_lengths: Tensor,
        captions: Tensor,
        captions_lengths: Tensor,
        centroids: Tensor | None,
        training_progress: float | Tensor,
        recordings: Tensor | None,
        clip_ids: Sequence[str] | None,
    ) -> Batch:
        """Run the decoder on all captions, and return the inputs of the losses."""
        tokens = captions.flatten(0, 1)
        token_counts = captions_lengths.flatten()
        tokens = tokens.masked_fill(~make_length_mask(token_counts, tokens.size(1)), self.end_id)
        inputs = F.pad(tokens, (1, 0), value=self.end_id)
        targets = F.pad(tokens, (0, 1), value=self.end_id)
        step_counts = token_counts + 1
        # The decoder receives the padding captions. The losses do only if shapes are static.
        caption_rows = find_rows_to_compute(token_counts > 0)
        caption_mask = token_counts[caption_rows] > 0
        non_padding = make_length_mask(step_counts[caption_rows], targets.size(1))
        non_padding &= caption_mask[:, None]
        token_rows = find_rows_to_compute(non_padding)
        targets = targets[caption_rows].masked_fill(~non_padding, IGNORED_TARGET)
        clip_indices = caption_rows // captions.size(1)

        mixup_alpha = self.objective.mixup_alpha if self.training else 0.0
        teacher_forcing: float | Tensor = 1.0
        if self.training and self.objective.final_teacher_forcing < 1:
            teacher_forcing = 1 - (1 - self.objective.final_teacher_forcing) * training_progress

        with (
            use_precision(self.precision, encoded.device),
            apply_mixup(encoded, encoded_lengths, self.decoder, mixup_alpha) as mixed_encoded,
        ):
            hidden = self._compute_hidden_states(
                *mixed_encoded, inputs, step_counts, teacher_forcing
            )
            hidden = hidden.index_select(0, caption_rows)
            token_states = hidden.flatten(0, 1).index_select(0, token_rows)
            logits = apply_with_aligned_rows(self.decoder.output_layer, token_states)

        def decode_reordered_captions(order: Tensor) -> Tensor:
            rows = caption_rows[order]
            with use_precision(self.precision, encoded.device):
                return self._compute_hidden_states(
                    encoded.index_select(0, clip_indices),
                    encoded_lengths[clip_indices],
                    inputs[rows],
                    step_counts[rows],
                    teacher_forcing=1.0,
                ).float()

        return Batch(
            encoded=encoded,
            encoded_lengths=encoded_lengths,
            hidden=hidden.float(),
            hidden_lengths=step_counts[caption_rows],
            clips=clip_indices,
            recordings=clip_indices if recordings is None else recordings[clip_indices],
            logits=logits.float(),
            targets=targets.flatten()[token_rows],
            centroids=centroids,
            reread=decode_reordered_captions,
            caption_mask=caption_mask,
            clip_ids=clip_ids,
            decoder=self.decoder,
            precision=self.precision,
        )

    def _compute_hidden_states(
        self,
        encoded: Tensor,
        encoded_lengths: Tensor,
        inputs: Tensor,
        step_counts: Tensor,
        teacher_forcing: float | Tensor,
    ) -> Tensor:
        """Return the inputs of the decoder's output layer, (captions, steps, hidden size)."""
        if isinstance(self.decoder, CaptionDecoder):
            return self.decoder.compute_hidden_states(
                encoded, encoded_lengths, inputs, teacher_forcing, step_counts
            )
        # ESPnet's decoders expect one encoder output per caption, and return only logits.
        captions_per_clip = len(inputs) // len(encoded)
        encoded = encoded.repeat_interleave(captions_per_clip, 0)
        encoded_lengths = encoded_lengths.repeat_interleave(captions_per_clip, 0)
        with capture_output_layer_inputs(self.decoder) as captured_inputs:
            self.decoder(encoded, encoded_lengths, inputs, step_counts)
        return captured_inputs[-1]


def get_active_losses(settings: CaptionerSettings) -> Mapping[str, WeightedComponent]:
    """Return the losses of `model_conf` and `losses` that have a nonzero weight, by label.

    Raises:
        CfsrError: If `losses` uses a label that belongs to a loss of `model_conf`.
    """
    objective_losses = get_objective_losses(settings.model_conf)
    if reserved_labels := sorted(objective_losses.keys() & settings.losses.keys()):
        raise CfsrError(
            f"losses: the label {reserved_labels[0]!r} is reserved for a loss that is configured "
            "in model_conf; choose another label"
        )
    all_losses = {**objective_losses, **settings.losses}
    return {label: loss for label, loss in all_losses.items() if loss.weight}


def _validate_scalar_loss(loss: object, loss_name: str) -> None:
    """Raise a `CfsrError` unless `loss` is a tensor with one element."""
    if isinstance(loss, Tensor) and loss.numel() == 1:
        return
    received = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
    raise CfsrError(f"losses: {loss_name} must return a scalar tensor or None, got {received}")


def _compute_accuracy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the fraction of the non-padding rows of `logits` whose argmax is the target.

    `amax` is ten times as fast as an argmax, so the argmax runs only on the rows whose target logit
    is maximal, where it breaks ties.
    """
    is_token = targets != IGNORED_TARGET
    target_logits = logits.gather(1, (targets * is_token)[:, None])[:, 0]
    rows = find_rows_to_compute(target_logits == logits.amax(1))
    return (logits[rows].max(1).indices == targets[rows]).sum() / is_token.sum()


def _get_loss_module_name(label: str) -> str:
    """Return the name of the submodule that holds the loss with this label."""
    return _LOSS_MODULE_NAMES.get(label, f"loss_{label}")
