"""The contrastive loss of proxy-space training (Eq. 3 to 5)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.padding import make_length_mask

_MIN_SCALE = 1e-6


class ProxySpaceLoss(nn.Module):
    """Contrasts each caption's similarity to its own clip's centroid with those to the others.

    This is Eq. 5, with the scaled cosine similarities of Eq. 3 and the centroids of Eq. 4. The
    offset of Eq. 3 cancels in Eq. 5, so it is omitted.

    Args:
        scale: The initial value of the learned scale of the similarities.
        include_positive: Whether the log-sum includes the caption's own clip. The paper excludes
            it, and its authors' code includes it.
    """

    def __init__(self, scale: float = 10.0, include_positive: bool = False) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(float(scale)))
        self.include_positive = include_positive

    def forward(self, embeddings: Tensor, counts: Tensor | None = None) -> Tensor:
        """Return the loss averaged over captions, as a scalar.

        Args:
            embeddings: Caption embeddings grouped by clip, (clips, captions, size).
            counts: The number of non-padding captions of each clip, (clips,). Defaults to all.

        Raises:
            CfsrError: If `embeddings` is not 3-D, or has fewer than two clips or two captions.
        """
        if embeddings.dim() != 3 or min(embeddings.shape[:2]) < 2:
            raise CfsrError(
                "embeddings must have shape (clips, captions, size) with at least two clips and "
                f"two captions, got {tuple(embeddings.shape)}"
            )
        clip_count, max_caption_count, _ = embeddings.shape
        if counts is None:
            counts = torch.full((clip_count,), max_caption_count, device=embeddings.device)
        non_padding = make_length_mask(counts, max_caption_count)
        embeddings = embeddings.masked_fill(~non_padding[..., None], 0)

        # Cosine similarity is scale-invariant, so a sum can replace the mean of Eq. 4.
        clip_sums = embeddings.sum(1)
        unit_embeddings = F.normalize(embeddings, dim=-1)
        # abs() precedes the clamp, since a negative scale would otherwise get no gradient.
        scale = self.scale.abs().clamp(min=_MIN_SCALE)
        leave_one_out_centroids = F.normalize(clip_sums[:, None] - embeddings, dim=-1)
        positive_similarities = scale * (unit_embeddings * leave_one_out_centroids).sum(-1)
        centroids = F.normalize(clip_sums, dim=-1)
        similarities = scale * unit_embeddings @ centroids.T  # (clips, captions, clips)

        is_positive = torch.eye(clip_count, dtype=torch.bool, device=embeddings.device)[:, None]
        positive_terms = positive_similarities[..., None] if self.include_positive else -torch.inf
        log_sums = torch.where(is_positive, positive_terms, similarities).logsumexp(-1)
        return (log_sums - positive_similarities)[non_padding].mean()
