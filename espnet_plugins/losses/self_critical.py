"""Self-critical sequence training (Rennie et al., 2017), with a leave-one-out baseline."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import batched, pairwise
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor, nn

from espnet_plugins.errors import CfsrError
from espnet_plugins.losses.base import Batch, CaptionLoss, Sizes, TrainingCorpus
from espnet_plugins.metrics.metric import Captions
from espnet_plugins.metrics.registry import expand_metrics
from espnet_plugins.nn.padding import apply_with_aligned_rows, make_length_mask
from espnet_plugins.nn.precision import use_precision
from espnet_plugins.scoring.metric_set import MetricSet
from espnet_plugins.text.stemming import strip_inflection
from espnet_plugins.text.tokenizer import BLANK_ID, UNKNOWN_ID
from espnet_plugins.text.word_segmentation import split_words

if TYPE_CHECKING:
    from espnet_plugins.models.decoder import State

_FIRST_WORD_ID = UNKNOWN_ID + 1
_FREQUENT_WORD_COUNT = 8


class SelfCriticalLoss(CaptionLoss):
    """The negative expected reward of sampled captions, with the gradient of REINFORCE.

    The baseline of a sample is the mean reward of the clip's other samples (Luo, 2020), which is
    unbiased and needs no greedy decoding. The policy is the decoder without dropout and without
    the blank and unknown tokens, after `temperature` and `min_p`.

    Args:
        sizes: The dimensions of the model.
        reward: The name of a metric, or a `module.Class` path.
        samples: The number of captions to sample for each clip of a batch.
        temperature: The divisor of the logits.
        min_p: Tokens below this fraction of the top probability are excluded from the policy. That
            removes the probability mass of label smoothing, and most of the output layer's cost.
        sentence_model: The sentence model of a reward that uses one. None selects FENSE's.

    Raises:
        CfsrError: If `reward` is not one metric with a score for each clip, or cannot be computed.
    """

    requires_caption_decoder = True

    def __init__(
        self,
        sizes: Sizes,
        reward: str = "cider_d",
        samples: Annotated[int, Meta(ge=2, le=1000)] = 8,
        temperature: Annotated[float, Meta(ge=0.01, le=10)] = 0.7,
        min_p: Annotated[float, Meta(gt=0, lt=1)] = 0.01,
        sentence_model: str | None = None,
    ) -> None:
        super().__init__(sizes)
        self.reward = CaptionReward(reward, sentence_model)
        self.sample_count = samples
        self.temperature = temperature
        self.max_logit_gap = -temperature * math.log(min_p)
        self.end_id = sizes.vocabulary - 1

    @classmethod
    def complete_conf(cls, conf: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `conf`, or raise `CfsrError` for an unknown `reward` before any stage runs."""
        if isinstance(conf.get("reward"), str):
            expand_metrics([conf["reward"]])
        return conf

    def set_training_corpus(self, corpus: TrainingCorpus) -> None:
        """Pass `corpus` to the reward, and raise `CfsrError` if that is undefined on it."""
        self.reward.set_corpus(corpus)

    def forward(self, batch: Batch) -> Tensor | None:
        """Return the negated mean reward as a scalar, or None outside of training."""
        if batch.clip_ids is None:
            return None
        with _disable_dropout(batch.decoder):
            tokens, candidate_ids = self.sample_captions(batch)
            log_probabilities = self._compute_log_probabilities(batch, tokens, candidate_ids)
        captions = [
            row[: row.index(self.end_id)] if self.end_id in row else None for row in tokens.tolist()
        ]
        clip_samples = list(batched(captions, self.sample_count))
        rewards = torch.from_numpy(self.reward.compute_rewards(batch.clip_ids, clip_samples))
        rewards = rewards.to(log_probabilities)
        baselines = (rewards.sum(1, keepdim=True) - rewards) / (self.sample_count - 1)
        surrogate = -((rewards - baselines).flatten() * log_probabilities).mean()
        # The value of the surrogate is meaningless, so only its gradient is kept.
        return surrogate - surrogate.detach() - rewards.mean()

    @torch.no_grad()
    def sample_captions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Sample captions from the policy, with consecutive rows for each clip.

        Returns:
            The token ids, (clips * samples, steps), padded with the end token, and the ascending
            ids of all tokens that passed `min_p` at any step, (candidates,). A caption that is
            longer than every training caption is truncated, and has no end token.
        """
        decoder = batch.decoder
        device = batch.encoded.device
        row_count = len(batch.encoded) * self.sample_count
        prefixes = torch.full((row_count, 1), self.end_id, device=device)
        active_rows = torch.arange(row_count, device=device)
        is_candidate = torch.zeros(self.end_id + 1, dtype=torch.bool, device=device)
        state: State = ()
        with use_precision(batch.precision, device):
            memory = decoder.batch_init_state(batch.encoded, batch.encoded_lengths).memory
            while len(active_rows) and prefixes.size(1) <= self.reward.corpus.max_length + 1:
                hidden, state = decoder.advance(
                    prefixes[:, -1:] if state else prefixes, state, memory
                )
                logits = apply_with_aligned_rows(decoder.output_layer, hidden[active_rows, -1])
                logits = logits.float()
                logits[:, [BLANK_ID, UNKNOWN_ID]] = -torch.inf
                logits -= logits.amax(1, keepdim=True)
                # Written as a negation, so that a diverged model reaches the trainer's check.
                step_ids = (~(logits.amax(0) < -self.max_logit_gap)).nonzero()[:, 0]
                is_candidate.index_fill_(0, step_ids, True)
                logits = logits.index_select(1, step_ids)
                weights = (logits / self.temperature).exp() * (logits >= -self.max_logit_gap)
                new_tokens = step_ids[_sample_indices(weights)]
                prefixes = F.pad(prefixes, (0, 1), value=self.end_id)
                prefixes[active_rows, -1] = new_tokens
                active_rows = active_rows[new_tokens != self.end_id]
        return prefixes[:, 1:], is_candidate.nonzero()[:, 0]

    def _compute_log_probabilities(
        self, batch: Batch, tokens: Tensor, candidate_ids: Tensor
    ) -> Tensor:
        """Return the log probability of each row of `tokens`, by teacher forcing."""
        step_counts = ((tokens != self.end_id).sum(1) + 1).clamp(max=tokens.size(1))
        inputs = F.pad(tokens[:, :-1], (1, 0), value=self.end_id)
        indices = make_length_mask(step_counts, tokens.size(1)).flatten().nonzero()[:, 0]
        layer = batch.decoder.output_layer
        with use_precision(batch.precision, tokens.device):
            hidden = batch.decoder.compute_hidden_states(
                batch.encoded, batch.encoded_lengths, inputs, token_counts=step_counts
            )
            weight = layer.weight.index_select(0, candidate_ids)
            bias = None if layer.bias is None else layer.bias.index_select(0, candidate_ids)
            logits = F.linear(hidden.flatten(0, 1).index_select(0, indices), weight, bias).float()

        targets = torch.searchsorted(candidate_ids, tokens.flatten()[indices])[:, None]
        is_excluded = logits < logits.detach().amax(1, keepdim=True) - self.max_logit_gap
        is_excluded.scatter_(1, targets, False)  # rounding can move a sampled token past the limit
        logits = (logits / self.temperature).masked_fill_(is_excluded, -torch.inf)
        token_scores = logits.log_softmax(1).gather(1, targets)[:, 0]
        return token_scores.new_zeros(len(tokens)).index_add(
            0, indices // tokens.size(1), token_scores
        )


class CaptionReward:
    """A metric on the training references, which does not pay for malformed captions.

    N-gram metrics rise when a caption ends on a fragment such as "in the", or repeats a word that
    is likely to match. Such a caption, and an empty or truncated one, gets the lowest reward.

    Args:
        metric_name: The name of a metric, or a `module.Class` path.
        sentence_model: The sentence model of a metric that uses one, or None for FENSE's.

    Attributes:
        corpus: The training corpus, from `set_corpus`.

    Raises:
        CfsrError: If the name is not one metric with a score for each clip, or it is unavailable.
    """

    corpus: TrainingCorpus

    def __init__(self, metric_name: str, sentence_model: str | None = None) -> None:
        try:
            self._metric_set = MetricSet([metric_name], sentence_model)
            self._metric_set.find_skipped_metrics()
        except CfsrError as error:
            raise CfsrError(f"reward: {error}") from error
        self._name, *other_names = self._metric_set.requested_names
        if other_names or not self._metric_set.metrics[self._name].has_clip_scores:
            raise CfsrError(
                "reward must be one metric with a score for each clip, such as cider_d or bleu_4, "
                f"got {metric_name!r}"
            )

    def set_corpus(self, corpus: TrainingCorpus) -> None:
        """Set the source of the references and of corpus statistics, such as CIDEr-D's IDF.

        Raises:
            CfsrError: If the metric is undefined on `corpus`.
        """
        self.corpus = corpus
        references = list(corpus.references.values())
        if reason := self._metric_set.find_skip_reason(self._name, references):
            raise CfsrError(f"reward {self._name} is undefined on the training clips: {reason}")
        for metric in self._metric_set.metrics.values():
            metric.training_references = references

    def compute_rewards(
        self, clip_ids: Sequence[str], samples: Sequence[Sequence[Sequence[int] | None]]
    ) -> np.ndarray:
        """Return the reward of each sample, (clips, samples).

        It is the unscaled score, or 1 minus it for an error rate. A malformed caption gets 0, or
        the batch's lowest score if that is negative.

        Args:
            clip_ids: The id of each training clip.
            samples: The token ids of each clip's samples, with None for a truncated one.
        """
        pairs: list[tuple[str, str | None]] = []
        for clip_id, clip_samples in zip(clip_ids, samples, strict=True):
            allowed_repeats: Counter[tuple[str, ...]] = Counter()
            for reference in self.corpus.references[clip_id]:
                allowed_repeats |= self._count_repeats(reference)
            pairs += [
                (clip_id, self._decode_if_valid(ids, allowed_repeats)) for ids in clip_samples
            ]
        valid_pairs = list(dict.fromkeys((clip_id, text) for clip_id, text in pairs if text))
        scores: dict[tuple[str, str | None], float] = dict(
            zip(valid_pairs, self._score_pairs(valid_pairs), strict=True)
        )
        min_reward = min([0.0, *scores.values()])
        return np.reshape([scores.get(pair, min_reward) for pair in pairs], (len(clip_ids), -1))

    def _decode_if_valid(
        self, token_ids: Sequence[int] | None, allowed_repeats: Counter[tuple[str, ...]]
    ) -> str | None:
        """Return the text of a sample, or None if it is malformed."""
        if not token_ids or self.corpus.is_incomplete(token_ids):
            return None
        text = self.corpus.decode(token_ids)
        return text if self._count_repeats(text) <= allowed_repeats else None

    def _count_repeats(self, text: str) -> Counter[tuple[str, ...]]:
        """Count the surplus occurrences of each stem and each pair of adjacent stems.

        A function word may recur, but not twice in succession.
        """
        stems = list(map(strip_inflection, split_words(text)))
        counts: Counter[tuple[str, ...]] = Counter(pairwise(stems))
        counts.update((stem,) for stem in stems if stem not in self._function_words)
        repeats = counts - Counter(counts.keys())
        repeats.update((first,) for first, second in pairwise(stems) if first == second)
        return repeats

    @cached_property
    def _function_words(self) -> set[str]:
        """The stems of those of the most frequent tokens that cannot end a caption."""
        corpus = self.corpus
        token_ids = range(_FIRST_WORD_ID, _FIRST_WORD_ID + _FREQUENT_WORD_COUNT)
        return {
            strip_inflection(corpus.decode([token_id]))
            for token_id in token_ids
            if corpus.is_incomplete([token_id])
        }

    def _score_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """Return the score of each (clip id, caption), such that higher is better."""
        if not pairs:
            return []
        texts = [text for _, text in pairs]
        predictions = [" ".join(split_words(text)) for text in texts]
        references = [self.corpus.references[clip_id] for clip_id, _ in pairs]
        captions = Captions(predictions, references, texts, references, [False] * len(pairs))
        # Loading a metric's network draws random numbers, in the first step after each restart.
        with torch.random.fork_rng(devices=[]):
            statistics = self._metric_set.compute_statistics([self._name], captions)[self._name]
        metric = self._metric_set.metrics[self._name]
        scores = metric.from_totals(np.asarray(statistics, dtype=float), np.ones(len(pairs)))
        return (scores if metric.higher_is_better else 1 - scores).tolist()


def _sample_indices(weights: Tensor) -> Tensor:
    """Sample a column of each row of unnormalized `weights`, (rows, columns), by inverse CDF.

    `torch.multinomial` draws a random number for every element, which is slow on a CPU.
    """
    cdfs = weights.cumsum(1)
    quantiles = 1 - torch.rand(len(cdfs), 1, device=cdfs.device)  # never 0, which any column meets
    return torch.searchsorted(cdfs, quantiles * cdfs[:, -1:])[:, 0].clamp(max=cdfs.size(1) - 1)


@contextmanager
def _disable_dropout(decoder: nn.Module) -> Iterator[None]:
    """Put `decoder` in eval mode, except torch's RNNs, which cuDNN cannot differentiate in it."""
    modules = [
        module
        for module in decoder.modules()
        if module.training and not isinstance(module, nn.RNNBase)
    ]
    for module in modules:
        module.training = False
    try:
        yield
    finally:
        for module in modules:
            module.training = True
