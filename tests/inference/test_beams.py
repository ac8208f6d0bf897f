"""The batched beam search against ESPnet's and plain loops, and its reads from the device."""

import math

import pytest
import torch
from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
from espnet2.legacy.nets.batch_beam_search import BatchBeamSearch
from espnet2.lm.transformer_lm import TransformerLM
from support.stubs import GENERIC_DECODERS, build_vocabulary
from torch.overrides import TorchFunctionMode

from espnet_plugins import Audio2Text, CfsrError
from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.scorers.constraints import CaptionConstraints
from espnet_plugins.inference.scorers.repeat_penalty import RepeatPenalty
from espnet_plugins.inference.search import beams, predictors
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.inference.search.predictors import build_predictor
from espnet_plugins.inference.search.sampling import sample_captions, select_shortlists
from espnet_plugins.models.decoders.gru import AttentionGruDecoder
from espnet_plugins.models.language_model import RnnLanguageModel
from espnet_plugins.models.registry import DECODERS
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import BLANK_ID, UNKNOWN_ID, build_word_token_list

TOKENS = build_word_token_list([" ".join("abcdefghijklmn")])
END_ID = len(TOKENS) - 1
NON_FINAL_NGRAMS = ("a", "d", "b c", "g g", "n e")
MIN_LENGTH = 2
MAX_LENGTH = 6
BEAM_SIZE = 4
VOCABULARY = build_vocabulary(TOKENS, MAX_LENGTH, open_endings=NON_FINAL_NGRAMS)
CONSTRAINTS = CaptionConstraints(VOCABULARY, MIN_LENGTH, MAX_LENGTH)
DECODER_NAMES = [*GENERIC_DECODERS, "espnet_transformer"]


class BiasedDecoder(AttentionGruDecoder):
    """Changes its scores by overriding ESPnet's interface, which the search must then use."""

    def batch_score(self, ys, states, xs, xs_mask=None):
        scores, states = super().batch_score(ys, states, xs, xs_mask)
        return scores + torch.linspace(0, 1, len(TOKENS)), states


class UnmaskedDecoder(TransformerDecoder):
    """Has no way to mask padding frames in a search."""

    def batch_score(self, ys, states, xs):
        return super().batch_score(ys, states, xs)


class ReadCounter(TorchFunctionMode):
    """Counts the calls that wait for a GPU, since their result or its shape depends on values."""

    NAMES = frozenset({
        "item", "tolist", "numpy", "cpu", "nonzero", "unique", "bincount", "masked_select", "equal",
        "__bool__", "__int__", "__float__", "__index__", "__array__",
    })  # fmt: skip
    read_count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        self.read_count += name in self.NAMES
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            self.read_count += any(getattr(i, "dtype", None) == torch.bool for i in indices)
        return function(*args, **(kwargs or {}))


def build_decoder(name):
    torch.manual_seed(0)
    if name in ("espnet_transformer", "unmasked"):
        decoder_class = UnmaskedDecoder if name == "unmasked" else TransformerDecoder
        decoder = decoder_class(len(TOKENS), 16, linear_units=16, num_blocks=1)
    else:
        decoder_class = BiasedDecoder if name == "biased" else DECODERS.resolve_class(name)
        decoder = decoder_class(len(TOKENS), 16, hidden_size=16)
    decoder.output_layer.weight.data *= 4
    decoder.output_layer.bias.data[END_ID] += 1
    return decoder.eval().requires_grad_(False)


def generate_clips():
    return [3 * torch.randn(frame_count, 16) for frame_count in (4, 9, 1, 6)]


def run_search(predictor, clip_count, **arguments):
    device = torch.device("cpu")
    return beams.search_beams(
        predictor, clip_count, device, beam_size=BEAM_SIZE, constraints=CONSTRAINTS, **arguments
    )


def search_with_loops(decoder, clip):
    """Return the score of each finished hypothesis, and the set of truncated ones."""
    beam = [([], 0.0)]
    scores = {}
    truncated = set()
    while beam:
        extensions = []
        for prefix, score in beam:
            logits, _ = decoder(*pad_batch([clip]), *pad_batch([torch.tensor([END_ID, *prefix])]))
            words = [TOKENS[token] for token in prefix]
            is_incomplete = any(" ".join(words[-n:]) in NON_FINAL_NGRAMS for n in (1, 2))
            remaining_count = MAX_LENGTH - len(prefix)
            for token, token_score in enumerate(logits[0, -1].log_softmax(0).tolist()):
                is_truncated = False
                if token == END_ID:
                    is_allowed = len(prefix) >= MIN_LENGTH and not (
                        is_incomplete and remaining_count
                    )
                    is_truncated = is_incomplete or token_score < math.log(0.05)
                else:
                    needed_count = 2 if TOKENS[token] in NON_FINAL_NGRAMS else 1
                    is_allowed = (
                        token not in (BLANK_ID, UNKNOWN_ID) and needed_count <= remaining_count
                    )
                if is_allowed:
                    extensions.append((not is_truncated, score + token_score, prefix, token))
        beam = []
        for is_complete, score, prefix, token in sorted(extensions, reverse=True)[:BEAM_SIZE]:
            if token != END_ID:
                beam.append(([*prefix, token], score))
                continue
            scores[tuple(prefix)] = score
            if not is_complete:
                truncated.add(tuple(prefix))
    return scores, truncated


@pytest.mark.parametrize("decoder_name", DECODER_NAMES)
def test_search_beams_matches_plain_loops(decoder_name):
    decoder = build_decoder(decoder_name)
    clips = generate_clips()
    result = run_search(build_predictor(decoder, *pad_batch(clips)), len(clips))
    for clip, hypotheses in zip(clips, result.hypotheses, strict=True):
        expected_scores, expected_truncated = search_with_loops(decoder, clip)
        scores = {tuple(token_ids): score for token_ids, score, _ in hypotheses}
        assert scores == pytest.approx(expected_scores, abs=1e-4)
        assert {tuple(h.token_ids) for h in hypotheses if h.is_truncated} == expected_truncated


@pytest.mark.parametrize(
    ("decoder_name", "lm_type"),
    [
        ("attention_gru", "lstm"),
        ("attention_gru", "transformer"),
        ("gated_lstm", "gru"),
        ("cached_transformer", "lstm"),
        ("espnet_transformer", "gru"),
        ("biased", "gru"),
    ],
)
@torch.no_grad()
def test_search_beams_with_scorer_and_lm_matches_espnet(decoder_name, lm_type, monkeypatch):
    monkeypatch.setattr(beams, "_MIN_END_LOG_PROBABILITY", -torch.inf)  # ESPnet has no such rule.
    decoder = build_decoder(decoder_name)
    if lm_type == "transformer":
        lm = TransformerLM(len(TOKENS), embed_unit=8, att_unit=8, unit=8, layer=1).eval()
    else:
        lm = RnnLanguageModel(len(TOKENS), unit=7, rnn_type=lm_type).eval()
    lm.decoder.weight *= 10
    penalty = RepeatPenalty(VOCABULARY)
    encoded, lengths = pad_batch(generate_clips())
    espnet_search = BatchBeamSearch(
        {"decoder": decoder, "constraints": CONSTRAINTS, "penalty": penalty, "lm": lm},
        {"decoder": 1, "constraints": 1, "penalty": 2, "lm": 0.3},
        beam_size=BEAM_SIZE,
        vocab_size=len(TOKENS),
        sos=END_ID,
        eos=END_ID,
    )
    espnet_beams = espnet_search(encoded, -(MAX_LENGTH + 1), x_lengths=lengths)

    result = run_search(
        build_predictor(decoder, encoded, lengths),
        len(encoded),
        scorers=[(penalty, 2)],
        language_models=[(build_predictor(lm, encoded, lengths), 0.3)],
    )

    for hypotheses, espnet_beam in zip(result.hypotheses, espnet_beams, strict=True):
        expected = {
            tuple(token for token in h.yseq.tolist() if token != END_ID): float(h.score)
            for h in espnet_beam
            if h.score > -1e4
        }
        scores = {tuple(h.token_ids): h.score for h in hypotheses if not h.is_truncated}
        assert expected
        assert scores == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("decoder_name", ["attention_gru", "gated_lstm"])
@torch.no_grad()
def test_search_with_compact_rows_matches_gpu_layout(decoder_name, monkeypatch):
    monkeypatch.setattr(predictors, "_CHUNK_ROW_COUNT", 7)
    decoder = build_decoder(decoder_name)
    encoded, lengths = pad_batch(generate_clips())
    compact = build_predictor(decoder, encoded, lengths)
    dense = predictors._CaptionDecoderPredictor(decoder, encoded, lengths)
    assert compact.prefers_compact_rows and not dense.prefers_compact_rows

    compact_peaks = run_search(compact, len(encoded)).peak_scores
    torch.testing.assert_close(compact_peaks, run_search(dense, len(encoded)).peak_scores)
    arguments = (select_shortlists(compact_peaks), 20, MAX_LENGTH)
    assert sample_captions(compact, *arguments) == sample_captions(dense, *arguments)


@pytest.mark.parametrize("decoder_name", GENERIC_DECODERS)
def test_search_in_bfloat16_approximates_float32(decoder_name):
    decoder = build_decoder(decoder_name)
    batch = pad_batch(generate_clips())

    def search(**options):
        return CaptionSearch(decoder, VOCABULARY, SearchOptions(**options))(*batch)

    best_scores = [captions[0].score for captions in search(precision="bfloat16")]
    assert best_scores == pytest.approx([captions[0].score for captions in search()], abs=0.2)
    assert all(search(precision="bfloat16", consensus_samples=8))


def test_search_with_decoder_that_cannot_mask_ignores_padding():
    search = CaptionSearch(build_decoder("unmasked"), VOCABULARY, SearchOptions())
    clips = generate_clips()
    assert search(*pad_batch(clips)) == [search(*pad_batch([clip]))[0] for clip in clips]


@pytest.mark.parametrize("sample_count", [0, 8])
def test_search_with_nan_features_raises_error(sample_count):
    options = SearchOptions(consensus_samples=sample_count)
    search = CaptionSearch(build_decoder("attention_gru"), VOCABULARY, options)
    clips = generate_clips()
    clips[1][0, 0] = torch.nan
    with pytest.raises(CfsrError, match="not finite"):
        search(*pad_batch(clips))


def test_base_with_32_clips_reads_under_300_values():
    audio2text = Audio2Text.from_pretrained("base:tags", device="cpu")
    tags = torch.eye(527)[::16][:32, None] * 0.8
    with ReadCounter() as counter:
        captions = list(audio2text.caption_features(tags))
    assert len(captions) == 32
    assert 0 < counter.read_count < 300
