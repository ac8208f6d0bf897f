"""The built-in token scorers, and the example of a custom one."""

import inspect
import textwrap

import pytest
import torch
from support.stubs import build_vocabulary

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.scorers import SCORERS
from espnet_plugins.inference.scorers.base import TokenScorer
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.models.registry import DECODERS
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.tokenizer import build_word_token_list

TOKENS = build_word_token_list([" ".join("abcdefghijklmn")])


def build_unigram_decoder(**logit_by_token):
    """Return a decoder with the same logits at every step, which rarely ends a caption."""
    torch.manual_seed(0)
    decoder = DECODERS.resolve_class("attention_gru")(len(TOKENS), 16, hidden_size=16)
    decoder.eval().requires_grad_(False)
    decoder.output_layer.weight.zero_()
    decoder.output_layer.bias.fill_(-30)
    decoder.output_layer.bias[-1] = -9
    for token, logit in logit_by_token.items():
        decoder.output_layer.bias[TOKENS.index(token)] = logit
    return decoder


def search_best_caption(decoder, **options):
    search = CaptionSearch(decoder, build_vocabulary(TOKENS, 4), SearchOptions(**options))
    (captions,) = search(*pad_batch([torch.randn(3, 16)]))
    return captions[0].caption


def test_repeat_penalty_prevents_repeats_of_rare_tokens():
    decoder = build_unigram_decoder(n=3, m=1, l=0.5, k=0)
    assert search_best_caption(decoder) == "n n n n"
    assert sorted(search_best_caption(decoder, repeat_penalty=10).split()) == list("klmn")


def test_repeat_penalty_allows_repeats_of_frequent_tokens():
    decoder = build_unigram_decoder(a=3, n=1)
    assert search_best_caption(decoder, repeat_penalty=10) == "a a a a"


@pytest.mark.parametrize(
    ("scorer_name", "expected"),
    [
        ("repeat_penalty", {"chirping": -1, "hum": -2}),
        ("stem_penalty", {"chirp": -1, "chirping": -1, "hum": -2, "humming": -2}),
    ],
)
def test_penalty_counts_tokens_or_stems_in_prefix(scorer_name, expected):
    words = ["chirp", "chirping", "hum", "humming", "hiss", "his", "is"]
    tokens = ["<blank>", "<unk>", *"abcdefgh", *words, "<sos/eos>"]
    prefix = [tokens.index(word) for word in ("a", "chirping", "hum", "a", "hum")]
    vocabulary = build_vocabulary(tokens, 9)
    scorer = SCORERS.build_component(ComponentConfig(scorer_name), vocabulary=vocabulary)
    (scores,) = scorer.next_scores(torch.tensor([prefix])).tolist()
    assert {token: score for token, score in zip(tokens, scores, strict=True) if score} == expected


@pytest.mark.parametrize("scorer_name", ["repeat_penalty", "stem_penalty"])
def test_penalty_adds_no_arguments_to_stored_config(scorer_name):
    assert SCORERS.resolve_defaults(ComponentConfig(scorer_name)).conf == {}


def test_rarity_bonus_promotes_rarer_token():
    decoder = build_unigram_decoder(a=0.2, n=0)
    assert search_best_caption(decoder) == "a a a a"
    assert search_best_caption(decoder, rarity_bonus=0.3) == "n n n n"


def test_token_scorer_docstring_example_penalizes_its_word():
    source = inspect.getdoc(TokenScorer).split("::")[1].partition("The config")[0]
    namespace = {"torch": torch, "TokenScorer": TokenScorer}
    exec(textwrap.dedent(source), namespace)
    scorer = namespace["WordPenalty"](build_vocabulary(TOKENS, 4), word="c")
    scores, _ = scorer.batch_score(torch.zeros(2, 1, dtype=torch.long), None, None)
    assert scores.tolist() == [[-1 if token == "c" else 0 for token in TOKENS]] * 2
