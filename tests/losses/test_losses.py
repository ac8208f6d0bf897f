"""Tests of the losses against the paper's equations, written as loops."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.batches import pad_with_value
from support.embeddings import compute_centroid, compute_cosine, generate_clustered_embeddings

from espnet_plugins import CfsrError, ProxyConstraintLoss, ProxySpaceLoss
from espnet_plugins.losses.base import Sizes
from espnet_plugins.losses.cross_entropy import CrossEntropy
from espnet_plugins.losses.encoder_constraint import EncoderConstraint
from espnet_plugins.nn.padding import pad_batch

SIZES = Sizes(vocabulary=7, encoded=5, hidden=9, centroid=3)
ROW_COUNTS = st.lists(st.integers(2, 5), min_size=2, max_size=5)
SEEDS = st.integers(0, 99)


def compute_equation_5(clips, scale=10, offset=-5, include_positive=False):
    losses = []
    for clip_index, clip in enumerate(clips):
        for caption_index, embedding in enumerate(clip):
            own_centroid = compute_centroid(clip, excluded_index=caption_index)
            positive = scale * compute_cosine(embedding, own_centroid) + offset
            similarities = [
                scale * compute_cosine(embedding, compute_centroid(other_clip)) + offset
                for other_index, other_clip in enumerate(clips)
                if other_index != clip_index
            ]
            if include_positive:
                similarities.append(positive)
            losses.append(-positive + math.log(sum(map(math.exp, similarities))))
    return np.mean(losses)


@given(ROW_COUNTS, SEEDS, st.booleans())
def test_proxy_space_loss_with_counts_matches_equation_5(caption_counts, seed, include_positive):
    clips = generate_clustered_embeddings(caption_counts, seed)
    embeddings, counts = pad_batch([torch.tensor(clip) for clip in clips])
    loss = ProxySpaceLoss(include_positive=include_positive)(embeddings, counts)
    expected = compute_equation_5(clips, include_positive=include_positive)
    assert loss.item() == pytest.approx(expected)


def test_proxy_space_loss_with_defaults_matches_equation_5():
    clips = generate_clustered_embeddings([3] * 4, seed=0)
    loss = ProxySpaceLoss()(torch.tensor(np.stack(clips)))
    assert loss.item() == pytest.approx(compute_equation_5(clips))


def test_proxy_space_loss_with_negative_scale_uses_absolute_value():
    clips = generate_clustered_embeddings([3] * 4, seed=0)
    loss = ProxySpaceLoss(scale=-2)(torch.tensor(np.stack(clips)))
    assert loss.item() == pytest.approx(compute_equation_5(clips, scale=2))


@pytest.mark.parametrize("shape", [(1, 3, 4), (3, 1, 4), (3, 4)])
def test_proxy_space_loss_without_positives_or_negatives_raises(shape):
    with pytest.raises(CfsrError, match="two clips and two captions"):
        ProxySpaceLoss()(torch.ones(shape))


@given(ROW_COUNTS, SEEDS)
def test_proxy_constraint_with_nan_padding_matches_equation_7(step_counts, seed):
    caption_states = generate_clustered_embeddings(step_counts, seed)
    (centroids,) = generate_clustered_embeddings([len(step_counts)], seed + 1)
    distances = [
        1 - compute_cosine(states.mean(0) + states.max(0), centroid)
        for states, centroid in zip(caption_states, centroids, strict=True)
    ]
    hidden, lengths = pad_with_value([torch.tensor(states) for states in caption_states], torch.nan)
    loss = ProxyConstraintLoss()(hidden, lengths, torch.tensor(centroids))
    assert loss.item() == pytest.approx(np.mean(distances))


def test_proxy_constraint_with_other_hidden_size_matches_loop_and_its_gradients():
    torch.manual_seed(0)
    constraint = ProxyConstraintLoss(hidden_size=9, centroid_size=3)
    weight, bias = constraint.parameters()
    captions = [torch.randn(step_count, 9, requires_grad=True) for step_count in (4, 1, 2)]
    centroids = torch.randn(len(captions), 3)
    distances = []
    for states, centroid in zip(captions, centroids, strict=True):
        projected = torch.stack([weight @ state + bias for state in states])
        pooled = projected.mean(0) + projected.amax(0)
        distances.append(1 - pooled @ centroid / (pooled.norm() * centroid.norm()))
    expected = sum(distances) / len(distances)

    loss = constraint(*pad_with_value(captions, torch.nan), centroids)

    torch.testing.assert_close(loss, expected)
    inputs = [weight, bias, *captions]
    torch.testing.assert_close(
        torch.autograd.grad(loss, inputs), torch.autograd.grad(expected, inputs)
    )


@pytest.mark.parametrize("sizes", [(), (3, 3), (8, 3)])
def test_proxy_constraint_with_mismatched_sizes_names_its_arguments(sizes):
    with pytest.raises(CfsrError, match="hidden_size=9, centroid_size=3"):
        ProxyConstraintLoss(*sizes)(torch.ones(2, 4, 9), torch.tensor([4, 2]), torch.ones(2, 3))


def test_proxy_constraint_with_only_hidden_size_raises():
    with pytest.raises(CfsrError, match="centroid_size must be an integer"):
        ProxyConstraintLoss(hidden_size=9)


@given(st.lists(st.integers(1, 6), min_size=2, max_size=4), SEEDS)
def test_encoder_constraint_with_offset_centroids_matches_loop(frame_counts, seed):
    torch.manual_seed(seed)
    constraint = EncoderConstraint(SIZES)
    clips = [torch.randn(frame_count, SIZES.encoded) for frame_count in frame_counts]
    centroids = torch.randn(len(clips), SIZES.centroid)
    distances = []
    for clip, target in zip(clips, centroids - sum(centroids) / len(clips), strict=True):
        prediction = constraint.projection(clip.mean(0) + clip.amax(0))
        distances.append(1 - torch.cosine_similarity(prediction, target, dim=0))
    encoded, lengths = pad_batch(clips)
    batch = SimpleNamespace(encoded=encoded, encoded_lengths=lengths, centroids=centroids + 3)
    torch.testing.assert_close(constraint(batch), sum(distances) / len(clips))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_cross_entropy_and_its_gradient_match_loop(smoothing):
    torch.manual_seed(0)
    logits = (30 * torch.randn(9, SIZES.vocabulary, dtype=torch.double)).requires_grad_()
    targets = torch.randint(SIZES.vocabulary, (9,))
    token_losses = []
    for token_logits, target in zip(logits, targets, strict=True):
        scores = token_logits - token_logits.logsumexp(0)
        token_losses.append(-(1 - smoothing) * scores[target] - smoothing * scores.mean())
    expected = torch.stack(token_losses).mean()

    loss = CrossEntropy(SIZES, smoothing)(SimpleNamespace(logits=logits, targets=targets))

    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        torch.autograd.grad(loss, logits), torch.autograd.grad(expected, logits)
    )
