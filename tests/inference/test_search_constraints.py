"""The search never ends a caption on a non-final n-gram."""

import pytest
import torch
from support.stubs import build_vocabulary

from espnet_plugins.config.schema import SearchOptions
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.models.decoder import CaptionDecoder
from espnet_plugins.nn.padding import pad_batch
from espnet_plugins.text.non_final_words import get_english_non_final_tokens
from espnet_plugins.text.tokenizer import Tokenizer, build_word_token_list

SENTENCE = "a dog barks and a large bird sings with a friend"
TOKENS = build_word_token_list([SENTENCE])
SEARCH_OPTIONS = [
    {"beam_size": 1},
    {},
    {"beam_size": 8, "consensus_samples": 30},
    {"length_exponent": 0},
]


class FixedSentenceDecoder(CaptionDecoder):
    """Generates `SENTENCE`, and ends after n words with probability `end_probabilities[n]`."""

    def __init__(self, end_probabilities):
        super().__init__()
        self.output_layer = torch.nn.Identity()
        words = SENTENCE.split()
        probabilities = torch.full((30, len(TOKENS)), 1e-6)
        for position, word in enumerate(words):
            end_probability = end_probabilities.get(position, 1e-4)
            probabilities[position, TOKENS.index(word)] = 1 - end_probability
            probabilities[position, -1] = end_probability
        probabilities[len(words) :, -1] = 1
        self.logits = probabilities.log()

    def remember(self, encoded, mask):
        return ()

    def advance(self, tokens, state, memory):
        batch_size, step_count = tokens.shape
        offsets = state[0] if state else torch.zeros(batch_size, dtype=torch.long)
        positions = offsets[:, None] + torch.arange(step_count)
        return self.logits[positions], (offsets + step_count,)


def search_captions(end_probabilities, max_length=20, **options):
    non_final_tokens = tuple(get_english_non_final_tokens("word"))
    vocabulary = build_vocabulary(TOKENS, max_length, open_endings=non_final_tokens)
    decoder = FixedSentenceDecoder(end_probabilities)
    search = CaptionSearch(decoder, vocabulary, SearchOptions(**options))
    (captions,) = search(*pad_batch([torch.zeros(1, 1)]))
    return [caption for caption, _ in captions]


@pytest.mark.parametrize("options", SEARCH_OPTIONS)
def test_search_ignores_likely_end_after_function_word(options):
    captions = search_captions({3: 0.2, 5: 0.9, 9: 0.9, 10: 0.9}, **options)
    assert captions[0] in ("a dog barks", SENTENCE)
    assert not any(caption.endswith((" a", "with", "and")) for caption in captions)


@pytest.mark.parametrize("options", SEARCH_OPTIONS)
@pytest.mark.parametrize("max_length", [4, 5, 6, 7])
def test_search_at_length_limit_returns_complete_phrase(max_length, options):
    assert search_captions({3: 0.02}, max_length, **options)[0] == "a dog barks"


def estimate_non_final_ngrams(captions):
    tokens = build_word_token_list(captions)
    token_ids = map(Tokenizer(tokens), captions * 20)
    return set(Vocabulary.from_captions(tokens, "word", token_ids).open_endings)


def test_vocabulary_learns_non_final_words_of_any_language():
    ngrams = estimate_non_final_ngrams(
        ["ein hund bellt", "ein vogel singt und ein hund", "der zug hält an", "an der tür an"]
    )
    assert {"ein", "und", "der", "singt"} <= ngrams
    assert not {"an", "hund", "bellt", "ein hund"} & ngrams


def test_vocabulary_learns_non_final_bigram_of_final_word():
    ngrams = estimate_non_final_ngrams(["hält an", "tür an zug"])
    assert "tür an" in ngrams
    assert "an" not in ngrams
