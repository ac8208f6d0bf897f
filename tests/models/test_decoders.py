"""Tests of the decoders against reference implementations, alone and in beam search."""

import itertools

import pytest
import torch
from espnet2.legacy.nets.beam_search import BeamSearch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.batches import pad_with_value
from support.stubs import GENERIC_DECODERS, build_vocabulary
from torch import nn

from espnet_plugins import CfsrError
from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.scorers.constraints import CaptionConstraints
from espnet_plugins.inference.search import beams
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.models.decoders.gated_lstm import GatedLstmDecoder
from espnet_plugins.models.language_model import RnnLanguageModel
from espnet_plugins.models.registry import DECODERS
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import BLANK_ID, UNKNOWN_ID, WORD_START, build_word_token_list

TOKENS = build_word_token_list(["a b c d e"])
FIRST_WORD_ID = 2
END_ID = len(TOKENS) - 1
parametrize_decoders = pytest.mark.parametrize("decoder_name", GENERIC_DECODERS)


@pytest.fixture
def no_end_threshold(monkeypatch):
    """Allow any ending, since an untrained decoder rarely gives the end token a high score."""
    monkeypatch.setattr(beams, "_MIN_END_LOG_PROBABILITY", -torch.inf)


def build_decoder(decoder_name, seed=0, **conf):
    torch.manual_seed(seed)
    decoder = DECODERS.resolve_class(decoder_name)(len(TOKENS), 16, hidden_size=16, **conf).eval()
    decoder.output_layer.weight.data *= 4  # separates the logits, to avoid near ties
    return decoder.requires_grad_(False)


def compute_log_probabilities(decoder, clip, tokens):
    """Return the teacher-forced log probabilities of one clip, (tokens, vocabulary)."""
    logits, _ = decoder(*pad_batch([clip]), *pad_batch([torch.as_tensor(tokens)]))
    return logits[0].log_softmax(-1)


def convert_to_torch_layer(decoder, block_index, normalize_before):
    """Return an `nn.TransformerDecoderLayer` with the weights of one block of `decoder`."""
    block = decoder.blocks[block_index]
    layer = nn.TransformerDecoderLayer(16, 4, 24, norm_first=normalize_before).eval()
    for name in ("weight", "bias"):
        key_and_value = getattr(decoder.memory_projection, name).chunk(2)[block_index]
        cross_projection = torch.cat([getattr(block.source_query, name), key_and_value])
        getattr(layer.multihead_attn, f"in_proj_{name}").data = cross_projection
        getattr(layer.self_attn, f"in_proj_{name}").data = getattr(block.self_projection, name)
    layer.self_attn.out_proj = block.self_output
    layer.multihead_attn.out_proj = block.source_output
    layer.linear1 = block.feed_forward[0]
    layer.linear2 = block.feed_forward[3]
    return layer


@parametrize_decoders
def test_decoder_score_step_by_step_matches_forward(decoder_name):
    decoder = build_decoder(decoder_name)
    clip = torch.randn(7, 16)
    tokens = torch.randint(len(TOKENS), (9,))
    state = decoder.init_state(clip)
    for length, expected in enumerate(compute_log_probabilities(decoder, clip, tokens), 1):
        scores, state = decoder.score(tokens[:length], state, clip)
        torch.testing.assert_close(scores, expected)


@pytest.mark.parametrize("normalize_before", [False, True])
def test_transformer_with_same_weights_matches_torch_layers(normalize_before):
    decoder = build_decoder(
        "cached_transformer", linear_units=24, normalize_before=normalize_before
    )
    clip = torch.randn(7, 16)
    tokens = torch.randint(len(TOKENS), (5,))
    angles = torch.tensor(
        [
            [position / 10_000 ** (2 * (column // 2) / 16) for column in range(16)]
            for position in range(5)
        ]
    )
    positional_encoding = torch.where(torch.arange(16) % 2 == 0, angles.sin(), angles.cos())
    hidden = decoder.embedding(tokens) * 4 + positional_encoding
    causal_mask = nn.Transformer.generate_square_subsequent_mask(5)
    for block_index in range(len(decoder.blocks)):
        layer = convert_to_torch_layer(decoder, block_index, normalize_before)
        hidden = layer(hidden, clip, causal_mask)
    expected = decoder.output_layer(decoder.final_norm(hidden)).log_softmax(-1)
    torch.testing.assert_close(compute_log_probabilities(decoder, clip, tokens), expected)


@torch.no_grad()
def test_gated_lstm_in_padded_batch_matches_equations():
    decoder = GatedLstmDecoder(len(TOKENS), 6, hidden_size=5).eval()
    lstm = decoder.cell
    frames = torch.randn(4, 6)
    tokens = [END_ID, 2, 5]
    hidden, cell = decoder.first_state(frames.mean(0)).chunk(2)
    expected = []
    for token in tokens:
        query = decoder.query(hidden)
        energies = [decoder.energy((decoder.key(frame) + query).relu()) for frame in frames]
        context = torch.cat(energies).softmax(0) @ frames
        inputs = decoder.embedding.weight[token] + decoder.gate(hidden).sigmoid() * context
        gates = lstm.weight_ih @ inputs + lstm.bias_ih + lstm.weight_hh @ hidden + lstm.bias_hh
        input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_gate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        expected.append(decoder.output_layer(hidden))

    batch = pad_with_value([frames, torch.randn(9, 6)])
    logits, _ = decoder(*batch, torch.tensor([tokens, tokens]), None)

    torch.testing.assert_close(logits[0], torch.stack(expected))


@parametrize_decoders
@pytest.mark.parametrize("teacher_forcing", [0.0, 0.5])
def test_decoder_with_scheduled_sampling_feeds_back_its_predictions(decoder_name, teacher_forcing):
    decoder = build_decoder(decoder_name)
    clip = torch.randn(7, 16)
    tokens = torch.randint(len(TOKENS), (12,))
    torch.manual_seed(1)
    hidden = decoder.compute_hidden_states(*pad_batch([clip]), tokens[None], teacher_forcing)

    torch.manual_seed(1)
    inputs = tokens[:1].tolist()
    for token, uniform_sample in zip(tokens[1:].tolist(), torch.rand(11), strict=True):
        prediction = int(compute_log_probabilities(decoder, clip, inputs)[-1].argmax())
        inputs.append(token if uniform_sample < teacher_forcing else prediction)
    assert inputs != tokens.tolist()
    scores = decoder.output_layer(hidden[0]).log_softmax(-1)
    torch.testing.assert_close(scores, compute_log_probabilities(decoder, clip, inputs))


@parametrize_decoders
@settings(max_examples=15)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(0, 99))
def test_search_in_padded_batch_matches_single_clips(decoder_name, lengths, seed):
    decoder = build_decoder(decoder_name, seed)
    search = CaptionSearch(decoder, build_vocabulary(TOKENS, 6), SearchOptions())
    clips = [3 * torch.randn(length, 16) for length in lengths]
    batch_results = search(*pad_with_value(clips, torch.nan))
    for clip, results in zip(clips, batch_results, strict=True):
        (expected,) = search(*pad_batch([clip]))
        assert [result.caption for result in results] == [result.caption for result in expected]


@parametrize_decoders
def test_search_best_caption_matches_espnet_unbatched_search(decoder_name, no_end_threshold):
    decoder = build_decoder(decoder_name)
    vocabulary = build_vocabulary(TOKENS, 8)
    clips = [3 * torch.randn(length, 16) for length in (4, 9, 1, 6)]
    scorers = {"decoder": decoder, "constraints": CaptionConstraints(vocabulary, 1, 8)}
    weights = dict.fromkeys(scorers, 1)
    espnet_search = BeamSearch(
        scorers, weights, beam_size=3, vocab_size=len(TOKENS), sos=END_ID, eos=END_ID
    )
    search = CaptionSearch(decoder, vocabulary, SearchOptions(length_exponent=0))
    for clip, results in zip(clips, search(*pad_batch(clips)), strict=True):
        expected = espnet_search(clip, maxlenratio=-9)[0]
        expected_words = [TOKENS[token] for token in expected.yseq if token != END_ID]
        assert results[0].caption.split() == expected_words
        assert results[0].score == pytest.approx(float(expected.score), abs=1e-4)


@parametrize_decoders
def test_search_scores_equal_mean_token_log_probability(decoder_name, no_end_threshold):
    decoder = build_decoder(decoder_name)
    clip = torch.randn(4, 16)
    expected_scores = {}
    for length in (1, 2):
        for token_ids in itertools.product(range(FIRST_WORD_ID, END_ID), repeat=length):
            log_probabilities = compute_log_probabilities(decoder, clip, [END_ID, *token_ids])
            target_scores = log_probabilities[range(length + 1), [*token_ids, END_ID]]
            caption = " ".join(TOKENS[token_id] for token_id in token_ids)
            expected_scores[caption] = target_scores.mean().item()

    search = CaptionSearch(decoder, build_vocabulary(TOKENS, 2), SearchOptions(beam_size=8))
    (results,) = search(*pad_batch([clip]))

    assert results[0].caption == max(expected_scores, key=expected_scores.get)
    for caption, score in results:
        assert score == pytest.approx(expected_scores[caption], abs=1e-4)


@pytest.mark.parametrize("boosted_token_id", [BLANK_ID, UNKNOWN_ID, FIRST_WORD_ID, END_ID])
@pytest.mark.parametrize("max_length", [1, 4])
def test_search_with_boosted_token_returns_no_empty_or_special_text(boosted_token_id, max_length):
    decoder = build_decoder("attention_gru")
    decoder.output_layer.bias[[boosted_token_id, END_ID]] += 50
    bpe_tokens = [WORD_START if token == "a" else token for token in TOKENS]
    vocabulary = build_vocabulary(bpe_tokens, max_length, "bpe")

    search = CaptionSearch(decoder, vocabulary, SearchOptions())
    (results,) = search(*pad_batch([torch.randn(3, 16)]))

    assert results
    assert all(caption and "<" not in caption for caption, _ in results)


@torch.no_grad()
def test_search_with_lm_weight_adds_language_model_log_probability():
    decoder = GatedLstmDecoder(len(TOKENS), 6, hidden_size=5).eval()
    decoder.output_layer.bias[END_ID] += 1
    language_model = RnnLanguageModel(len(TOKENS), unit=7).eval()
    language_model.decoder.weight *= 30
    clips = [torch.randn(length, 6) for length in (4, 9)]

    def run_search(lm, lm_weight):
        options = SearchOptions(lm_weight=lm_weight, length_exponent=0)
        search = CaptionSearch(decoder, build_vocabulary(TOKENS, 4), options, lm)
        return search(*pad_with_value(clips))

    fused_results = run_search(language_model, 0.2)
    assert run_search(language_model, 0) == run_search(None, 0) != fused_results
    for clip, results in zip(clips, fused_results, strict=True):
        for caption, score in results:
            token_ids = [TOKENS.index(word) for word in caption.split()]
            inputs = [END_ID, *token_ids]
            decoder_scores = compute_log_probabilities(decoder, clip, inputs)
            lm_scores = language_model(torch.tensor([inputs]), None)[0][0].log_softmax(-1)
            fused_scores = decoder_scores + 0.2 * lm_scores
            expected = fused_scores[range(len(inputs)), [*token_ids, END_ID]].sum()
            assert score == pytest.approx(expected.item(), abs=1e-4)
    with pytest.raises(CfsrError, match="trained with an `lm`"):
        run_search(None, 0.2)
