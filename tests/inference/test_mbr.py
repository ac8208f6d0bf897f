"""Sampling from a decoder, and minimum Bayes risk reranking."""

import math
from collections import Counter

import pytest
import torch
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from hypothesis import given
from hypothesis import strategies as st
from support.stubs import GENERIC_DECODERS, build_vocabulary

from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.inference.search.mbr import compute_mbr_scores
from espnet_plugins.inference.search.predictors import build_predictor
from espnet_plugins.inference.search.sampling import (
    sample_captions,
    select_shortlists,
)
from espnet_plugins.models.registry import DECODERS
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import build_word_token_list

TOKENS = build_word_token_list([" ".join("abcdefghijklmn")])
END_ID = len(TOKENS) - 1
ALL_TOKEN_IDS = list(range(len(TOKENS)))
TEMPERATURE = 0.85
MIN_P = 0.002
CAPTION_LISTS = st.lists(st.lists(st.integers(0, 3), max_size=7), min_size=1, max_size=4)


@pytest.fixture(params=[*GENERIC_DECODERS, "espnet_transformer"])
def decoder(request):
    """A random decoder of each type, with peaked output distributions."""
    torch.manual_seed(0)
    if request.param == "espnet_transformer":
        decoder = TransformerDecoder(len(TOKENS), 16, linear_units=16, num_blocks=1)
    else:
        decoder = DECODERS.resolve_class(request.param)(len(TOKENS), 16, hidden_size=16)
    decoder.output_layer.weight.data *= 4
    return decoder.eval().requires_grad_(False)


def compute_next_probabilities(decoder, encoded, prefix):
    """Return the tempered distribution of the token after `prefix`, by teacher forcing."""
    logits, _ = decoder(*pad_batch([encoded]), *pad_batch([torch.tensor([END_ID, *prefix])]))
    return (logits[0, -1] / TEMPERATURE).softmax(0)


def sample_clip(decoder, encoded, sample_count, max_length, shortlist=ALL_TOKEN_IDS):
    predictor = build_predictor(decoder, *pad_batch([encoded]))
    return sample_captions(predictor, torch.tensor([shortlist]), sample_count, max_length)[0]


def test_sample_captions_follows_decoder_distribution(decoder):
    encoded = torch.randn(5, 16)
    first_probabilities = compute_next_probabilities(decoder, encoded, []).tolist()
    expected = {(): first_probabilities[END_ID]}
    for first_id in range(END_ID):
        second_probabilities = compute_next_probabilities(decoder, encoded, [first_id]).tolist()
        for second_id, probability in enumerate(second_probabilities):
            caption = (first_id,) if second_id == END_ID else (first_id, second_id)
            expected[caption] = first_probabilities[first_id] * probability

    sample_count = 4000
    counts = Counter(map(tuple, sample_clip(decoder, encoded, sample_count, 2)))
    frequencies = {caption: counts[caption] / sample_count for caption in expected}
    assert frequencies == pytest.approx(expected, abs=0.012)


@pytest.mark.parametrize("shortlist", [ALL_TOKEN_IDS, [2, 3, 5, 8, 13, END_ID]])
def test_sample_captions_with_shared_prefixes_matches_per_sample_loop(decoder, shortlist):
    encoded = torch.randn(5, 16)
    sample_count = 12
    max_length = 5
    generator = torch.Generator().manual_seed(0)
    expected = [[] for _ in range(sample_count)]
    for step in range(max_length):
        prefixes = [prefix for prefix in expected if len(prefix) == step]
        strata = torch.randperm(len(prefixes), generator=generator)
        for prefix, stratum in zip(prefixes, strata, strict=True):
            quantile = (stratum + 0.5) / len(prefixes)
            probabilities = compute_next_probabilities(decoder, encoded, prefix)[shortlist]
            cdf = (probabilities * (probabilities > MIN_P * probabilities.max())).cumsum(0)
            token_id = shortlist[int((cdf < quantile * cdf[-1]).sum())]
            if token_id != END_ID:
                prefix.append(token_id)

    assert sample_clip(decoder, encoded, sample_count, max_length, shortlist) == expected


def test_select_shortlists_keeps_best_tokens_and_end_token():
    peak_scores = torch.stack([-torch.arange(1000.0), torch.arange(1000.0)])
    first, second = select_shortlists(peak_scores).tolist()
    assert first == [*range(len(first) - 1), 999]
    assert second == list(range(1000 - len(first), 1000))
    assert len(first) < 1000


def test_compute_mbr_scores_matches_worked_example():
    candidates = [[0, 1, 2, 3], [], [0, 1], [0, 1, 0, 1]]
    samples = [[0, 1, 2, 3]] * 2
    identical, empty, half, repeated = compute_mbr_scores(candidates, samples, [1.0, 1.0, 2.0, 2.0])
    unigram_cosine = 2 / math.sqrt(2 * 10)
    bigram_cosine = 1 / 3
    assert identical == pytest.approx(1)
    assert empty == 0
    assert half == pytest.approx((unigram_cosine + bigram_cosine) / 4 * math.exp(-4 / 72))
    assert repeated == pytest.approx((unigram_cosine / 2 + bigram_cosine / math.sqrt(5)) / 4)


@given(candidates=CAPTION_LISTS, samples=CAPTION_LISTS)
def test_compute_mbr_scores_matches_loop_implementation(candidates, samples):
    idf = [0.5, 1.0, 2.0, 3.0]

    def build_vector(tokens, order):
        starts = range(len(tokens) - order + 1)
        counts = Counter(tuple(tokens[start : start + order]) for start in starts)
        weights = {ngram: max(idf[token] for token in ngram) for ngram in counts}
        norm = math.hypot(*(weights[ngram] * counts[ngram] for ngram in counts))
        return {ngram: weight / norm for ngram, weight in weights.items()}

    def compute_cosine(first, second, order):
        first_vector = build_vector(first, order)
        second_vector = build_vector(second, order)
        return sum(weight * second_vector.get(ngram, 0) for ngram, weight in first_vector.items())

    mean_length = sum(map(len, samples)) / len(samples)
    expected = []
    for candidate in candidates:
        cosines = [
            compute_cosine(candidate, sample, order) for sample in samples for order in (1, 2, 3, 4)
        ]
        length_deviation = (len(candidate) - mean_length) / 6
        expected.append(sum(cosines) / len(cosines) * math.exp(-(length_deviation**2) / 2))
    assert compute_mbr_scores(candidates, samples, idf) == pytest.approx(expected)


def test_mbr_search_rescores_beam_independently_of_batch(decoder):
    clips = [3 * torch.randn(frame_count, 16) for frame_count in (4, 9, 1)]
    vocabulary = build_vocabulary(TOKENS, 6)
    beam_search = CaptionSearch(decoder, vocabulary, SearchOptions(consensus_samples=0))
    mbr_search = CaptionSearch(decoder, vocabulary, SearchOptions(consensus_samples=20))
    beams = beam_search(*pad_batch(clips))
    reranked_beams = mbr_search(*pad_batch(clips))
    for clip, beam, reranked_beam in zip(clips, beams, reranked_beams, strict=True):
        assert dict(reranked_beam).keys() == dict(beam).keys()
        assert all(0 <= score <= 1 for _, score in reranked_beam)
        (unbatched_beam,) = mbr_search(*pad_batch([clip]))
        assert dict(reranked_beam) == pytest.approx(dict(unbatched_beam))
