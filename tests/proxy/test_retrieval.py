"""Caption-to-clip retrieval scores."""

import pytest
import torch

from espnet_plugins.proxy import retrieval


def compute_recall_at_1(clip_embeddings):
    return retrieval.compute_retrieval_scores(clip_embeddings)["r_at_1"]


def test_compute_retrieval_scores_above_pool_limit_averages_the_pools(monkeypatch):
    torch.manual_seed(0)
    clip_embeddings = list(torch.randn(30, 1, 4) + torch.randn(30, 3, 4))
    pool_recalls = [compute_recall_at_1(clip_embeddings[offset::3]) for offset in range(3)]
    single_pool_recall = compute_recall_at_1(clip_embeddings)

    monkeypatch.setattr(retrieval, "_MAX_POOL_CLIPS", 12)
    pooled_recall = compute_recall_at_1(clip_embeddings)
    assert pooled_recall == pytest.approx(sum(pool_recalls) / 3)
    assert pooled_recall > single_pool_recall
