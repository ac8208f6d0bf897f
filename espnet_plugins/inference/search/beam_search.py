"""The search for captions: beam search, then ranking by score or by consensus."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from espnet2.asr.decoder.abs_decoder import AbsDecoder
from espnet2.asr.encoder.abs_encoder import AbsEncoder
from espnet2.lm.abs_model import AbsLM
from torch import Tensor

from espnet_plugins.config.registry import ComponentConfig, WeightedComponent
from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.results import ScoredCaption
from espnet_plugins.inference.scorers import SCORERS
from espnet_plugins.inference.scorers.constraints import CaptionConstraints
from espnet_plugins.inference.search.beams import Hypothesis, search_beams
from espnet_plugins.inference.search.mbr import compute_mbr_scores
from espnet_plugins.inference.search.predictors import Predictor, accepts_padding, build_predictor
from espnet_plugins.inference.search.sampling import (
    NON_FINITE_SCORES_MESSAGE,
    sample_captions,
    select_shortlists,
)
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.nn.padding import pad_batch, unpad_batch
from espnet_plugins.nn.precision import use_precision

# A truncated hypothesis may end where the end token has at least a tenth of its peak probability.
_MIN_END_LOG_RATIO = math.log(0.1)
# Bounds the memory of attention on a GPU, in pairs of a hypothesis and an encoder frame.
_MAX_ATTENTION_PAIRS = 400_000


class _Candidate(NamedTuple):
    """A finished hypothesis without its start and end tokens, and its length-normalized score."""

    token_ids: list[int]
    score: float


class CaptionSearch:
    """Generates ranked captions for a batch of encoded clips.

    The networks run in `options.precision`, whichever precision they were trained in.

    Args:
        decoder: The caption decoder.
        vocabulary: The decoder's vocabulary.
        options: The beam size, the length limits and the additional scorers.
        lm: A language model for shallow fusion, used if `options.lm_weight` is not 0.

    Raises:
        CfsrError: If a scorer cannot be built, or `options.lm_weight` is set without `lm`.
    """

    def __init__(
        self,
        decoder: AbsDecoder,
        vocabulary: Vocabulary,
        options: SearchOptions,
        lm: AbsLM | None = None,
    ) -> None:
        self.decoder = decoder
        self.vocabulary = vocabulary
        self.options = options
        self.max_length = options.max_length or max(vocabulary.longest_caption, options.min_length)
        self.constraints = CaptionConstraints(vocabulary, options.min_length, self.max_length)
        self._idf = vocabulary.estimate_idf().double().numpy()

        self.scorers = [
            (SCORERS.build_component(scorer.component, vocabulary=vocabulary), scorer.weight)
            for scorer in _list_enabled_scorers(options)
        ]
        if options.lm_weight and lm is None:
            raise CfsrError(
                f"lm_weight={options.lm_weight:g} requires a model trained with an `lm`; "
                "set lm_weight to 0"
            )
        self._lm = lm if options.lm_weight else None

    @torch.no_grad()
    def encode(self, encoder: AbsEncoder, feats: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Run `encoder` on `feats`, of shape (clips, frames, feature_size) with `lengths` (clips,).

        Returns:
            The float32 output, of shape (clips, encoded_frames, encoder_size), and its lengths.
        """
        with use_precision(self.options.precision, feats.device):
            encoded, encoded_lengths, _ = encoder(feats, lengths)
        return encoded.float(), encoded_lengths

    @torch.no_grad()
    def __call__(self, encoded: Tensor, lengths: Tensor) -> list[list[ScoredCaption]]:
        """Return the distinct captions of each clip, best first.

        Args:
            encoded: The encoder output, of shape (clips, frames, encoder_size).
            lengths: The frame count of each clip, of shape (clips,).

        Raises:
            CfsrError: If the decoder's scores are not finite.
        """
        clips = unpad_batch(encoded, lengths)
        group_size = self._select_group_size(encoded)
        results = []
        with use_precision(self.options.precision, encoded.device):
            for start in range(0, len(clips), group_size):
                results += self._search_clips(clips[start : start + group_size])
        return results

    def _select_group_size(self, encoded: Tensor) -> int:
        """Return how many clips of `encoded` to search together."""
        if not accepts_padding(self.decoder):
            return 1
        if encoded.is_cpu:
            return len(encoded)
        width = max(self.options.beam_size, self.options.consensus_samples)
        return max(1, _MAX_ATTENTION_PAIRS // (width * encoded.size(1)))

    def _search_clips(self, clips: Sequence[Tensor]) -> list[list[ScoredCaption]]:
        """Return the ranked captions of `clips`, which are each (frames, encoder_size)."""
        options = self.options
        encoded, lengths = pad_batch(clips)
        predictor = build_predictor(self.decoder, encoded, lengths)
        language_models = []
        if self._lm is not None:
            language_models = [(build_predictor(self._lm, encoded, lengths), options.lm_weight)]
        beams, peak_scores = search_beams(
            predictor,
            len(clips),
            encoded.device,
            beam_size=min(options.beam_size, len(self.vocabulary)),
            constraints=self.constraints,
            scorers=self.scorers,
            language_models=language_models,
        )
        candidates = map(self._select_candidates, beams, clips)
        samples = self._sample_references(predictor, clips, peak_scores)
        return list(map(self._rank_candidates, candidates, samples))

    def _sample_references(
        self, predictor: Predictor, clips: Sequence[Tensor], peak_scores: Tensor
    ) -> list[list[list[int]]]:
        """Sample the pseudo-references of each clip, or none if MBR reranking is disabled."""
        sample_count = self.options.consensus_samples
        if not sample_count:
            return [[] for _ in clips]
        shortlists = select_shortlists(peak_scores)
        if predictor.prefers_compact_rows or not shortlists.is_cpu:
            return sample_captions(predictor, shortlists, sample_count, self.max_length)
        # This decoder can skip ended samples and shared prefixes only if it has a single clip.
        samples = []
        for clip, shortlist in zip(clips, shortlists.split(1), strict=True):
            predictor = build_predictor(self.decoder, *pad_batch([clip]))
            samples += sample_captions(predictor, shortlist, sample_count, self.max_length)
        return samples

    def _rank_candidates(
        self, candidates: Sequence[_Candidate], samples: list[list[int]]
    ) -> list[ScoredCaption]:
        """Rank the distinct captions of one clip, by MBR score if there are `samples`."""
        sequences = [candidate.token_ids for candidate in candidates]
        if samples:
            scores = compute_mbr_scores(sequences, samples, self._idf)
        else:
            scores = [candidate.score for candidate in candidates]
        best_scores: dict[str, float] = {}
        for token_ids, score in zip(sequences, scores, strict=True):
            caption = self.vocabulary.decode(token_ids)
            best_scores[caption] = max(score, best_scores.get(caption, score))
        captions = [ScoredCaption(caption, score) for caption, score in best_scores.items()]
        return sorted(captions, key=lambda scored: -scored.score)

    def _select_candidates(
        self, hypotheses: Sequence[Hypothesis], encoded: Tensor
    ) -> list[_Candidate]:
        """Return the complete hypotheses or, if there are none, shortened truncated ones."""
        if not hypotheses:
            raise CfsrError(NON_FINITE_SCORES_MESSAGE)
        if complete := [hypothesis for hypothesis in hypotheses if not hypothesis.is_truncated]:
            return [self._normalize_score(hypothesis) for hypothesis in complete]
        truncated = [self._normalize_score(hypothesis) for hypothesis in hypotheses]
        return self._shorten_candidates(truncated, encoded)

    def _normalize_score(self, hypothesis: Hypothesis) -> _Candidate:
        """Divide the score of `hypothesis` by a power of its length, including the end token."""
        length_normalizer = (len(hypothesis.token_ids) + 1) ** self.options.length_exponent
        return _Candidate(hypothesis.token_ids, hypothesis.score / length_normalizer)

    def _shorten_candidates(
        self, candidates: Sequence[_Candidate], encoded: Tensor
    ) -> list[_Candidate]:
        """Shorten each candidate to its longest prefix that is a plausible complete caption."""
        end_id = self.vocabulary.end_id
        tokens, token_lengths = pad_batch(
            [torch.tensor([end_id, *candidate.token_ids]) for candidate in candidates]
        )
        memory, memory_lengths = pad_batch([encoded] * len(candidates))
        logits, _ = self.decoder(
            memory, memory_lengths, tokens.to(encoded.device), token_lengths.to(encoded.device)
        )
        # Element [i][n] is the log probability that candidate i ends after n tokens.
        end_scores = logits.float().log_softmax(-1)[..., end_id].tolist()
        return [
            _Candidate(token_ids[: self._select_length(token_ids, scores)], score)
            for (token_ids, score), scores in zip(candidates, end_scores, strict=True)
        ]

    def _select_length(self, token_ids: list[int], end_scores: Sequence[float]) -> int:
        """Return the greatest valid length at which the end token is nearly at its likeliest."""
        valid_lengths = [
            length
            for length in range(self.options.min_length, len(token_ids) + 1)
            if not self.constraints.is_incomplete(token_ids[:length])
        ]
        if not valid_lengths:
            return len(token_ids)
        threshold = max(end_scores[length] for length in valid_lengths) + _MIN_END_LOG_RATIO
        return max(length for length in valid_lengths if end_scores[length] >= threshold)


def _list_enabled_scorers(options: SearchOptions) -> list[WeightedComponent]:
    """Return the scorers in `options` that have a non-zero weight."""
    scorers = [
        WeightedComponent(ComponentConfig("repeat_penalty"), options.repeat_penalty),
        WeightedComponent(ComponentConfig("rarity_bonus"), options.rarity_bonus),
        *options.scorers.values(),
    ]
    return [scorer for scorer in scorers if scorer.weight]
