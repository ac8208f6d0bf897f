"""Sampling of captions from a decoder, as tensor operations over a batch of clips."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.search.predictors import Predictor
from espnet_plugins.inference.search.row_layout import RowLayout

NON_FINITE_SCORES_MESSAGE = (
    "the model's scores are not finite, so no caption can be generated; "
    "check the input features and the weights for extreme values"
)
_TEMPERATURE = 0.85
# Min-p truncation: tokens below this fraction of the top probability are never sampled. It removes
# the probability mass that label smoothing adds.
_MIN_P = 0.002
_SHORTLIST_SIZE = 256


def select_shortlists(peak_scores: Tensor) -> Tensor:
    """Select the tokens that each clip's samples may use, so that the output layer skips the rest.

    Args:
        peak_scores: Each token's highest score in the clip's beam search, (clips, vocabulary).

    Returns:
        Ascending token ids, (clips, at most 256). The last one is the end token.
    """
    end_id = peak_scores.size(1) - 1
    best_ids = peak_scores[:, :end_id].topk(min(_SHORTLIST_SIZE - 1, end_id)).indices
    return F.pad(best_ids.sort().values, (0, 1), value=end_id)


def sample_captions(
    decoder: Predictor, shortlists: Tensor, sample_count: int, max_length: int
) -> list[list[list[int]]]:
    """Sample captions of each clip, with one read from the device for each step.

    Each clip has its own generator, with a fixed seed, so a result does not depend on the batch.

    Args:
        decoder: The decoder's predictor for the clips.
        shortlists: The result of `select_shortlists`, (clips, tokens).
        sample_count: The number of captions for each clip.
        max_length: The number of tokens after which a sample is truncated.

    Returns:
        For each clip, the token ids of each sample, without the start and end tokens.

    Raises:
        CfsrError: If the decoder's scores are not finite.
    """
    clip_count, shortlist_size = shortlists.shape
    compute_scores = decoder.restrict_tokens(shortlists)
    sample_indices = torch.arange(sample_count, device=shortlists.device)
    prefixes = shortlists[:, None, -1:].expand(-1, sample_count, -1)
    is_active = shortlists.new_ones(clip_count, sample_count, dtype=torch.bool)
    is_invalid = torch.zeros_like(is_active)
    lengths = shortlists.new_zeros(clip_count, sample_count)
    # The first sample that has the same prefix as each sample. Only that one needs a row.
    representatives = torch.zeros_like(lengths)
    rows = None
    generators = [torch.Generator().manual_seed(0) for _ in range(clip_count)]
    for _ in range(max_length):
        needs_row = is_active & (representatives == sample_indices)
        row_counts, active_counts = torch.stack([needs_row, is_active]).sum(2).tolist()
        layout = RowLayout(needs_row, decoder.prefers_compact_rows, row_counts)
        if layout.is_empty:
            break
        parent_rows = None if rows is None else layout.select_rows(rows)
        outputs = decoder.advance(layout.select_rows(prefixes), parent_rows, layout)
        rows = layout.row_by_slot.gather(1, representatives)
        cdfs = F.embedding(rows, _compute_unnormalized_cdfs(compute_scores(outputs, layout)))
        is_invalid |= is_active & cdfs[..., -1].isnan()

        quantiles = _draw_quantiles(generators, active_counts).to(cdfs.device, non_blocking=True)
        active_ranks = (is_active.cumsum(1) - 1).clamp(min=0)
        targets = cdfs[..., -1:] * quantiles.gather(1, active_ranks)[..., None]
        choices = torch.searchsorted(cdfs, targets)[..., 0].clamp(max=shortlist_size - 1)
        choices.masked_fill_(~is_active, shortlist_size - 1)
        is_active = choices < shortlist_size - 1
        lengths += is_active
        prefixes = torch.cat([prefixes, shortlists.gather(1, choices)[..., None]], 2)
        representatives = _find_first_occurrences(representatives * shortlist_size + choices)
    if is_invalid.any():
        raise CfsrError(NON_FINITE_SCORES_MESSAGE)
    return [
        [tokens[:length] for tokens, length in zip(clip_tokens, clip_lengths, strict=True)]
        for clip_tokens, clip_lengths in zip(
            prefixes[..., 1:].tolist(), lengths.tolist(), strict=True
        )
    ]


def _draw_quantiles(generators: Sequence[torch.Generator], sample_counts: Sequence[int]) -> Tensor:
    """Return evenly spaced quantiles in random order, (clips, max(sample_counts)).

    They give a lower variance than independent uniform draws.
    """
    strata = [
        torch.randperm(count, generator=generator)
        for generator, count in zip(generators, sample_counts, strict=True)
    ]
    divisors = torch.tensor(sample_counts).clamp(min=1)[:, None]
    return (pad_sequence(strata, batch_first=True) + 0.5) / divisors


def _compute_unnormalized_cdfs(scores: Tensor) -> Tensor:
    """Apply the temperature and min-p truncation to (rows, tokens) scores, and accumulate them."""
    exponents = (scores - scores.amax(1, keepdim=True)).div_(_TEMPERATURE)
    # Clamping avoids the slow path that exp takes on a CPU when its result underflows.
    weights = exponents.clamp_(min=math.log(_MIN_P) - 1).exp_()
    return F.threshold(weights, _MIN_P, 0, inplace=True).cumsum(1)


def _find_first_occurrences(keys: Tensor) -> Tensor:
    """Return the index of the first equal element in the same row, for each of (rows, columns)."""
    sorted_keys, order = keys.sort(stable=True)
    return order.gather(1, torch.searchsorted(sorted_keys, keys))
