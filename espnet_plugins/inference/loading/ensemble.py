"""Combine trained models into an ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import torch

from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.model_card import build_ensemble_card
from espnet_plugins.inference.loading.trained_model import Fallback, TrainedModel
from espnet_plugins.nn.state_dicts import are_weights_equal


def build_ensemble(models: Sequence[TrainedModel]) -> TrainedModel:
    """Return the model that averages the next-token distributions of `models`.

    All members have equal weight, and a model that is itself an ensemble contributes its members.
    The first model provides the search options, the language model and the fallback. It also
    provides the matcher, if every model has one.

    Raises:
        CfsrError: If the models differ in their tokens, their kind of input or their fallback.
    """
    first_model = models[0]
    for model in models[1:]:
        if conflict := _describe_conflict(first_model, model):
            raise CfsrError(
                f"{model.source} cannot be in an ensemble with {first_model.source}: {conflict}"
            )
    first_member, *other_members = (member for model in models for member in model.list_members())
    durations = [model.config.longest_seconds for model in models if model.config.longest_seconds]
    return replace(
        first_member,
        config=replace(first_member.config, longest_seconds=min(durations, default=None)),
        card=build_ensemble_card(models),
        matcher=first_model.matcher if all(model.matcher for model in models) else None,
        other_members=tuple(
            replace(member, card=None, matcher=None, fallback=None) for member in other_members
        ),
    )


def _describe_conflict(first_model: TrainedModel, model: TrainedModel) -> str | None:
    """Return why `model` cannot join `first_model` and how to fix it, or None if it can."""
    expected = first_model.config
    actual = model.config
    token_pairs = zip_longest(expected.token_list, actual.token_list)
    for token_id, (expected_token, actual_token) in enumerate(token_pairs):
        if expected_token != actual_token:
            return (
                f"expected the same {len(expected):,} tokens, got {len(actual):,} tokens, of which "
                f"id {token_id} is {actual_token!r} and not {expected_token!r}; "
                "train the models on the same captions, with the same token settings"
            )
    if (expected.frontend is None) != (actual.frontend is None):
        return (
            "one takes audio and the other takes precomputed features; "
            "combine models with the same kind of input"
        )
    if expected.frontend is None and expected.input_size != actual.input_size:
        return (
            f"expected precomputed features of size {expected.input_size}, got "
            f"{actual.input_size}; combine models that were trained on the same features"
        )
    if not _are_fallbacks_equal(first_model.fallback, model.fallback):
        return (
            "they keep different initial models or fine-tuning clips for unfamiliar sounds; "
            "fine-tune one model on one corpus, or set keep_init_model: false"
        )
    return None


def _are_fallbacks_equal(first: Fallback | None, second: Fallback | None) -> bool:
    if first is None or second is None:
        return first is second
    has_same_anchors = torch.equal(first.anchors, second.anchors)
    return has_same_anchors and are_weights_equal(first.model.weights, second.model.weights)
