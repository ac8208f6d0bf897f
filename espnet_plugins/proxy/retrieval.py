"""Caption-to-clip retrieval, which measures the quality of a proxy space."""

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_POOL_CLIPS = 2048  # ranking is quadratic in the number of candidates
_QUERIES_PER_BATCH = 1024
_RECALL_CUTOFFS = (1, 10)
_TIE_TOLERANCE = 1e-6


def compute_retrieval_scores(clip_embeddings: Sequence[Tensor]) -> dict[str, float]:
    """Compute how often a caption retrieves its own clip's centroid, by cosine similarity.

    The query caption is excluded from its own clip's centroid, so a clip with one caption has no
    query. Ties count as errors; otherwise a collapsed space would score 100%. More than 2,048
    clips are divided into pools of equal size, and each query is ranked within its pool.

    Args:
        clip_embeddings: The caption embeddings of each clip, (caption_count, size).

    Returns:
        The recall at 1 and 10 as `r_at_1` and `r_at_10`, or nothing if there are no queries.
    """
    pool_count = math.ceil(len(clip_embeddings) / _MAX_POOL_CLIPS)
    rank_batches: list[Tensor] = []
    for pool_index in range(pool_count):
        rank_batches.extend(_rank_queries(clip_embeddings[pool_index::pool_count]))
    if not rank_batches:
        return {}
    ranks = torch.cat(rank_batches)
    return {f"r_at_{cutoff}": (ranks < cutoff).double().mean().item() for cutoff in _RECALL_CUTOFFS}


def _rank_queries(clip_embeddings: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yield, in batches, the zero-based rank of each query's own clip."""
    caption_counts = torch.tensor([len(embeddings) for embeddings in clip_embeddings])
    clip_sums = torch.stack([embeddings.sum(0) for embeddings in clip_embeddings])
    centroids = F.normalize(clip_sums, dim=1)
    all_embeddings = torch.cat(list(clip_embeddings))
    clip_indices = torch.arange(len(clip_embeddings)).repeat_interleave(caption_counts)
    query_indices = (caption_counts[clip_indices] > 1).nonzero()[:, 0]
    if len(query_indices) == 0:
        return
    for batch_indices in query_indices.split(_QUERIES_PER_BATCH):
        embeddings = all_embeddings[batch_indices]
        target_indices = clip_indices[batch_indices]
        queries = F.normalize(embeddings, dim=1)
        positive_centroids = F.normalize(clip_sums[target_indices] - embeddings, dim=1)
        positive_scores = (queries * positive_centroids).sum(1)
        negative_scores = (queries @ centroids.T).scatter_(1, target_indices[:, None], -torch.inf)
        # The comparison is negated so that a NaN score also counts as an error.
        is_ranked_lower = negative_scores < positive_scores[:, None] - _TIE_TOLERANCE
        yield (~is_ranked_lower).sum(1)
