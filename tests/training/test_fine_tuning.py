"""The vocabulary of a fine-tuned model, and the comparison with the model that it started from."""

import pytest

from espnet_plugins.inference.search.vocabulary import Vocabulary
from espnet_plugins.pipeline.init_model_comparison import format_comparison
from espnet_plugins.text.tokenizer import Tokenizer, build_word_token_list
from espnet_plugins.training.fine_tuning import extend_vocabulary


def test_extend_vocabulary_keeps_all_words_and_allows_new_endings():
    initial = Vocabulary(
        token_list=tuple(build_word_token_list(["a dog barks on the floor"])),
        token_type="word",
        longest_caption=6,
        open_endings=("on", "the"),
    )
    tokens = build_word_token_list(["a kettle is on"])
    captions = [Tokenizer(tokens)("a kettle is on")]
    extended = extend_vocabulary(
        Vocabulary.from_captions(tokens, "word", captions), initial, captions
    )
    assert sorted(extended.token_list) == sorted({*tokens, *initial.token_list})
    assert extended.decode(captions[0]) == "a kettle is on"
    assert extended.token_list[-1] == "<sos/eos>"
    assert extended.longest_caption == 6
    assert "the" in extended.open_endings
    assert "on" not in extended.open_endings


@pytest.mark.parametrize(
    ("cider_d", "rouge_l", "expects_warning"),
    [(0.6, 0.1, False), (0.4, 0.9, True), (0.5, 0.2, True), (0.5, 0.3, False)],
)
def test_format_comparison_warns_only_if_starting_model_was_better(
    cider_d, rouge_l, expects_warning
):
    before = {"cider_d": 0.5, "rouge_l": 0.3}
    text = "\n".join(format_comparison(before, {"cider_d": cider_d, "rouge_l": rouge_l}))
    assert f"CIDEr-D  50.0 -> {100 * cider_d:.1f}" in text
    assert ("starting model was better" in text) == expects_warning
