"""Caption normalization and tokenization in several scripts."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from espnet_plugins.text.normalizer import normalize_caption
from espnet_plugins.text.tokenizer import (
    Tokenizer,
    build_word_token_list,
    join_tokens,
    train_sentencepiece,
)
from espnet_plugins.text.word_segmentation import split_words

UNSPACED_CAPTIONS = [
    "一只狗在院子里叫",
    "有3只狗在叫",
    "犬がドアーの前で吠える",
    "สุนัขกำลังเห่า",
    "ឆ្កែព្រុស",
    "ခွေးဟောင်နေသည်",
]


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("Rain falls,then  STOPS.", "rain falls then stops"),
        ("A man\u2019s 'walkie-talkie' - <unk>", "a man's walkie-talkie unk"),
        ("Cafe\N{COMBINING ACUTE ACCENT}! बारिश। 雨", "café बारिश 雨"),
        ("一只狗。在叫SUV", "一 只 狗 在 叫 suv"),
        ("น้ำไหล", "น้ ำ ไ ห ล"),
        ("개가 짖는다.", "개가 짖는다"),
        ("سگ می\u200cدود", "سگ می\u200cدود"),
        ("ශ්\u200dරී ಮಳೆ അവന്\u200d", "ශ්\u200dරී ಮಳೆ അവന്\u200d"),
        ("thun\xadder\u200bclap \U0001f468\u200d\U0001f373 \u2614\ufe0f", "thunder clap"),
        ("\uff84\uff9e\uff71 \uff34\uff36 \ufb01re", "ド ア tv fire"),
    ],
)
def test_normalize_caption_returns_lower_case_words(caption, expected):
    assert normalize_caption(caption) == expected


@given(st.text(st.characters(codec="ascii") | st.sampled_from("'- a")))
def test_normalize_caption_of_ascii_matches_word_regex(caption):
    words = re.findall(r"[a-z0-9](?:[a-z0-9'-]*[a-z0-9])?", caption.lower())
    assert normalize_caption(caption) == " ".join(words)


@given(st.text("éÉçœệ ガが개ऩสั-\u200c"))
def test_normalize_caption_is_idempotent_and_independent_of_unicode_form(caption):
    normalized = normalize_caption(caption)
    assert normalize_caption(unicodedata.normalize("NFD", caption)) == normalized
    assert normalize_caption(normalized) == normalized


def test_split_words_preserves_case_and_punctuation():
    assert split_words("A dog's, 狗叫。") == ["A", "dog's,", "狗", "叫", "。"]


@pytest.mark.parametrize("token_type", ["word", "bpe"])
def test_join_tokens_restores_original_spacing(token_type, tmp_path):
    captions = [*UNSPACED_CAPTIONS, "2 3 dogs bark", "개가 짖는다"]
    normalized_captions = [normalize_caption(caption) for caption in captions]
    if token_type == "bpe":
        token_list, serialized_model = train_sentencepiece(normalized_captions, 100)
        model_path = tmp_path / "bpe.model"
        model_path.write_bytes(serialized_model)
    else:
        token_list = build_word_token_list(normalized_captions)
        model_path = None
    tokenizer = Tokenizer(token_list, model_path)
    for caption, normalized_caption in zip(captions, normalized_captions, strict=True):
        tokens = [token_list[token_id] for token_id in tokenizer(normalized_caption)]
        assert len(tokens) > 1
        assert join_tokens(tokens, token_type) == caption


def test_join_tokens_keeps_spaces_between_multi_letter_tokens():
    # A stored model may have tokens that are entire clauses of an unspaced script.
    assert join_tokens(["狗在叫", "然后下雨"], "word") == "狗在叫 然后下雨"
