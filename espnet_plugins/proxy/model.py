"""The ESPnet model for proxy-space training."""

from collections.abc import Sequence
from itertools import batched, chain
from pathlib import Path
from typing import Any

import torch
from espnet2.torch_utils.device_funcs import force_gatherable
from espnet2.train.abs_espnet_model import AbsESPnetModel
from torch import Tensor

from espnet_plugins.config.schema import ProxySettings
from espnet_plugins.losses.proxy_space import ProxySpaceLoss
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.nn.precision import disable_tf32
from espnet_plugins.proxy.caption_encoders import CAPTION_ENCODERS, CaptionEncoder
from espnet_plugins.utils.progress import track_progress

_CLIPS_PER_BATCH = 64


class ProxySpaceModel(AbsESPnetModel):
    """A caption encoder with the contrastive loss of Eq. 5.

    Args:
        settings: The proxy config.
        word_vectors: The directory that stage 4 wrote, or None if `word_embedding` is null.
        captions: All normalized training captions.
    """

    def __init__(
        self, settings: ProxySettings, word_vectors: Path | None, captions: Sequence[str]
    ) -> None:
        super().__init__()
        self.caption_encoder: CaptionEncoder = CAPTION_ENCODERS.build_component(
            settings.caption_encoder, word_vectors=word_vectors, captions=captions
        )
        objective = settings.model_conf
        self.criterion = ProxySpaceLoss(objective.scale, objective.include_positive)

    def forward(
        self, captions: Sequence[Sequence[str]], **_: Any
    ) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """Compute the loss of a batch in which each clip has at least two `captions`.

        Returns:
            The loss, its statistics and the batch size, as ESPnet's trainer expects.
        """
        embeddings, caption_counts = pad_batch(self._embed_batch(captions))
        loss = self.criterion(embeddings, caption_counts)
        stats = {"loss": loss.detach().clone(), "scale": self.criterion.scale.detach().abs()}
        return force_gatherable((loss, stats, len(captions)), loss.device)

    @torch.no_grad()
    def embed_clips(self, captions: Sequence[Sequence[str]]) -> list[Tensor]:
        """Switch to eval mode, and embed the captions of any number of clips.

        Returns:
            One CPU tensor for each clip, (caption_count, size).
        """
        self.eval()
        batches = list(batched(captions, _CLIPS_PER_BATCH))
        embeddings: list[Tensor] = []
        with disable_tf32():
            for batch in track_progress(batches, "Embedding captions"):
                embeddings.extend(tensor.cpu() for tensor in self._embed_batch(batch))
        return embeddings

    def collect_feats(self, **_: Any) -> dict[str, Tensor]:
        """Return no features. `AbsESPnetModel` requires this method."""
        return {}

    def _embed_batch(self, captions: Sequence[Sequence[str]]) -> Sequence[Tensor]:
        """Embed all captions in one call, and return a (caption_count, size) tensor per clip."""
        embeddings = self.caption_encoder(list(chain.from_iterable(captions))).float()
        return embeddings.split([len(clip_captions) for clip_captions in captions])
