"""Beam search as tensor operations over a batch of clips.

It finds the same hypotheses as ESPnet's `BatchBeamSearch`. Each step keeps a clip's `beam_size`
best extensions, and those that end leave the beam.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.inference.scorers.base import TokenScorer
from espnet_plugins.inference.scorers.constraints import (
    FORBIDDEN_PENALTY,
    TRUNCATION_PENALTY,
    CaptionConstraints,
)
from espnet_plugins.inference.search.predictors import Predictor
from espnet_plugins.inference.search.row_layout import RowLayout

# A hypothesis counts as truncated if the decoder gives its end token a lower log probability.
_MIN_END_LOG_PROBABILITY = math.log(0.05)


class Hypothesis(NamedTuple):
    """A finished hypothesis.

    Attributes:
        token_ids: The tokens, without the start and end tokens.
        score: The sum of the weighted scores of its tokens, without constraint penalties.
        is_truncated: Whether it ends at an improbable position.
    """

    token_ids: list[int]
    score: float
    is_truncated: bool


class BeamResult(NamedTuple):
    """The result of `search_beams`.

    Attributes:
        hypotheses: The hypotheses of each clip that violate no constraint, best first.
        peak_scores: The decoder's highest score for each token after any prefix that was in the
            beam, (clips, vocabulary).
    """

    hypotheses: list[list[Hypothesis]]
    peak_scores: Tensor


class _Beam(NamedTuple):
    """The hypotheses of one step. Each tensor begins with the dimensions (clips, width)."""

    prefixes: Tensor
    scores: Tensor
    penalized_scores: Tensor


def search_beams(
    decoder: Predictor,
    clip_count: int,
    device: torch.device,
    *,
    beam_size: int,
    constraints: CaptionConstraints,
    scorers: Sequence[tuple[TokenScorer, float]] = (),
    language_models: Sequence[tuple[Predictor, float]] = (),
) -> BeamResult:
    """Search for the captions of `clip_count` clips, with one read from `device` for each step.

    Args:
        decoder: The decoder's predictor for the clips.
        clip_count: The number of clips.
        device: The device of the networks.
        beam_size: The number of extensions to keep, which is at most the vocabulary size.
        constraints: The length limits and the forbidden tokens.
        scorers: Additional scorers, each with its weight.
        language_models: Additional predictors, each with its weight.
    """
    end_id = constraints.vocabulary.end_id
    is_compact = decoder.prefers_compact_rows and all(
        lm.prefers_compact_rows for lm, _ in language_models
    )
    zeros = torch.zeros(clip_count, 1, device=device)
    beam = _Beam(torch.full((clip_count, 1, 1), end_id, device=device), zeros, zeros)
    layout = RowLayout(torch.ones_like(zeros, dtype=torch.bool), is_compact)
    parent_rows = None
    peak_scores = torch.full((clip_count, end_id + 1), -torch.inf, device=device)
    history = []
    while not layout.is_empty:
        prefixes = layout.select_rows(beam.prefixes)
        scores = decoder.compute_scores(decoder.advance(prefixes, parent_rows, layout), layout)
        peak_scores = peak_scores.maximum(layout.compute_clip_maxima(scores))
        penalties = constraints.next_scores(prefixes[:, 1:])
        penalties[:, end_id].add_(
            scores[:, end_id] < _MIN_END_LOG_PROBABILITY, alpha=TRUNCATION_PENALTY
        )
        for scorer, weight in scorers:
            scores.add_(scorer.next_scores(prefixes[:, 1:]), alpha=weight)
        for lm, weight in language_models:
            scores.add_(lm.advance(prefixes, parent_rows, layout), alpha=weight)

        beam, parent_grid = _extend_beam(beam, layout, scores, penalties.add_(scores), beam_size)
        history.append(beam)
        if len(history) > constraints.max_length:
            break
        is_active = (beam.prefixes[..., -1] != end_id) & _is_allowed(beam.penalized_scores)
        layout = RowLayout(is_active, is_compact)
        parent_rows = layout.select_rows(parent_grid)
    return BeamResult(_collect_hypotheses(history, end_id), peak_scores)


def _extend_beam(
    beam: _Beam, layout: RowLayout, scores: Tensor, penalized_scores: Tensor, beam_size: int
) -> tuple[_Beam, Tensor]:
    """Keep each clip's best extensions, given the (rows, vocabulary) scores of the next token.

    Returns:
        The new beam, and the row that each of its hypotheses extends, (clips, beam_size).
    """
    row_scores, row_tokens = penalized_scores.topk(beam_size, sorted=False)
    totals = row_scores[layout.row_by_slot] + beam.penalized_scores[..., None]
    totals.masked_fill_(~layout.is_active[..., None], -torch.inf)
    best_totals, best_indices = totals.flatten(1).topk(beam_size)

    parent_slots = best_indices // beam_size
    parent_rows = layout.row_by_slot.gather(1, parent_slots)
    tokens = row_tokens[parent_rows, best_indices % beam_size]
    parent_prefixes = beam.prefixes.take_along_dim(parent_slots[..., None], 1)
    prefixes = torch.cat([parent_prefixes, tokens[..., None]], 2)
    best_scores = beam.scores.gather(1, parent_slots) + scores[parent_rows, tokens]
    return _Beam(prefixes, best_scores, best_totals), parent_rows


def _collect_hypotheses(history: Sequence[_Beam], end_id: int) -> list[list[Hypothesis]]:
    """Read the allowed hypotheses that ended at any step, in one batch for all clips."""
    step_count = len(history)
    padded_tokens = [
        F.pad(beam.prefixes[..., 1:], (0, step_count - length), value=end_id)
        for length, beam in enumerate(history, 1)
    ]
    has_ended = torch.cat([beam.prefixes[..., -1] == end_id for beam in history], 1)
    scores = torch.cat([beam.scores for beam in history], 1)
    penalized_scores = torch.cat([beam.penalized_scores for beam in history], 1)

    clips, slots = (has_ended & _is_allowed(penalized_scores)).nonzero().unbind(1)
    order = penalized_scores[clips, slots].argsort(descending=True, stable=True)
    clips = clips[order]
    slots = slots[order]
    hypotheses: list[list[Hypothesis]] = [[] for _ in range(len(scores))]
    for clip, tokens, score, is_truncated in zip(
        clips.tolist(),
        torch.cat(padded_tokens, 1)[clips, slots].tolist(),
        scores[clips, slots].tolist(),
        (penalized_scores[clips, slots] <= TRUNCATION_PENALTY / 2).tolist(),
        strict=True,
    ):
        hypotheses[clip].append(Hypothesis(tokens[: tokens.index(end_id)], score, is_truncated))
    return hypotheses


def _is_allowed(penalized_scores: Tensor) -> Tensor:
    """Return whether each score is a number without `FORBIDDEN_PENALTY`, which dwarfs the rest."""
    return penalized_scores > FORBIDDEN_PENALTY / 2
