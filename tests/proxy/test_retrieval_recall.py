"""Tests of caption-to-clip retrieval recall against its definition as a loop."""

import numpy as np
import pytest
import torch
from support.embeddings import compute_centroid, compute_cosine, generate_clustered_embeddings

from espnet_plugins.proxy.retrieval import compute_retrieval_scores


def test_retrieval_scores_with_unequal_caption_counts_match_loop():
    clips = generate_clustered_embeddings([1, 2, 5, 3] * 10, seed=0)
    ranks = []
    for clip in clips:
        if len(clip) == 1:  # a single caption has no leave-one-out centroid
            continue
        other_centroids = [compute_centroid(other) for other in clips if other is not clip]
        for index, embedding in enumerate(clip):
            positive = compute_cosine(embedding, compute_centroid(clip, excluded_index=index))
            negatives = [compute_cosine(embedding, centroid) for centroid in other_centroids]
            ranks.append(sum(negative > positive for negative in negatives))
    expected = {f"r_at_{cutoff}": np.mean(np.array(ranks) < cutoff) for cutoff in (1, 10)}
    assert 0 < expected["r_at_1"] < expected["r_at_10"] < 1

    scores = compute_retrieval_scores([torch.tensor(clip) for clip in clips])

    assert scores == pytest.approx(expected)


def test_retrieval_scores_with_identical_embeddings_are_zero():
    assert compute_retrieval_scores([torch.ones(3, 4)] * 20) == {"r_at_1": 0, "r_at_10": 0}
