"""Rerank the captions of a tag-based model by their match with the tags, and add confidences."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from espnet_plugins.inference.results import ScoredCaption
from espnet_plugins.models.tag_captioner.feature_layout import SPEECH_CLASS
from espnet_plugins.models.tag_captioner.matcher import TagMatcher

# The fraction of a caption's score that is its match. The rest is its score in the search.
_MAX_MATCH_WEIGHT = 0.3
# The weight rises from 0 between these values of a clip's top probability. A match with unclear
# tags would favor a list of guesses over the captioner's general caption.
_UNCLEAR_TOP_PROBABILITY = 0.2
_CLEAR_TOP_PROBABILITY = 0.4
# Speech is too frequent a class to affect a match, but taggers rarely miss it. A caption that
# mentions it loses up to this much, which falls linearly to 0 at the given speech probability.
_MAX_SPEECH_PENALTY = 0.2
_DETECTED_SPEECH_PROBABILITY = 0.15

# The logit of the confidence is linear in a caption's support. Both values are from
# `python -m benchmarks.quality.built_in --fit-confidence` on ESC-50's first fold.
_CONFIDENCE_SLOPE = 6.4
_CONFIDENCE_INTERCEPT = -2.6


class Evidence(NamedTuple):
    """How well captions agree with their tags. Each tensor is (captions,).

    Attributes:
        matches: The matches, from 0 to 1.
        supports: A weighted sum of the probabilities of the classes that a caption describes.
        undetected_speech: Near 1 if a caption mentions speech that its tags lack, else near 0.
    """

    matches: Tensor
    supports: Tensor
    undetected_speech: Tensor


def rerank_captions(
    matcher: TagMatcher, probabilities: Tensor, nbest_lists: Sequence[Sequence[ScoredCaption]]
) -> list[list[ScoredCaption]]:
    """Return each clip's captions with new scores and with confidences, best first.

    Args:
        matcher: The model's matcher.
        probabilities: The tags of each clip, (clips, 527).
        nbest_lists: The captions that the search found for each clip.
    """
    captions = [caption for nbest in nbest_lists for caption, _ in nbest]
    caption_counts = torch.tensor([len(nbest) for nbest in nbest_lists])
    caption_tags = probabilities.repeat_interleave(caption_counts, 0)
    evidence = measure_evidence(matcher, caption_tags, captions)
    confidences = (_CONFIDENCE_SLOPE * evidence.supports + _CONFIDENCE_INTERCEPT).sigmoid()
    weights = _compute_match_weights(caption_tags)
    offsets = weights * evidence.matches - _MAX_SPEECH_PENALTY * evidence.undetected_speech
    rows = iter(torch.stack([1 - weights, offsets, confidences], 1).tolist())

    reranked_lists = []
    for nbest in nbest_lists:
        rescored = [
            ScoredCaption(caption, scale * score + offset, confidence)
            for (caption, score), (scale, offset, confidence) in zip(nbest, rows, strict=False)
        ]
        reranked_lists.append(sorted(rescored, key=lambda scored: -scored.score))
    return reranked_lists


def measure_evidence(
    matcher: TagMatcher, probabilities: Tensor, captions: Sequence[str]
) -> Evidence:
    """Compare each of `captions` with its row of `probabilities`, (captions, 527)."""
    predictions = matcher.predict_tags(captions)
    text_vectors = matcher.embed_tags(predictions)
    speech_deficits = 1 - probabilities[:, SPEECH_CLASS] / _DETECTED_SPEECH_PROBABILITY
    return Evidence(
        matches=(text_vectors * matcher.embed_tags(probabilities)).sum(1),
        supports=(text_vectors * probabilities).sum(1),
        # Squaring suppresses the prediction for sounds that speech only tends to accompany.
        undetected_speech=predictions[:, SPEECH_CLASS] ** 2 * speech_deficits.clamp(min=0),
    )


def _compute_match_weights(probabilities: Tensor) -> Tensor:
    """Return the weight of the match for each row of `probabilities`, (captions, 527)."""
    excess = probabilities.amax(1) - _UNCLEAR_TOP_PROBABILITY
    clarities = excess / (_CLEAR_TOP_PROBABILITY - _UNCLEAR_TOP_PROBABILITY)
    return _MAX_MATCH_WEIGHT * clarities.clamp(0, 1)
