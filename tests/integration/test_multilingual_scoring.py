"""Scoring of captions in other scripts and Unicode normal forms, with and without Java."""

import json
import unicodedata

import pytest
from support.synthetic_scores import score_captions

from espnet_plugins.cli.main import main
from espnet_plugins.metrics.java.jvm import has_java
from espnet_plugins.scoring.score_files import load_scores
from espnet_plugins.scoring.tokenization import tokenize_captions


@pytest.fixture(params=[True, False], ids=["java", "no_java"])
def use_ptb(request, monkeypatch, tmp_path):
    """Run the test once with Java on the PATH, and once without."""
    if not request.param:
        monkeypatch.setenv("PATH", str(tmp_path))
    elif not has_java():
        pytest.skip("Java is not installed")
    return request.param


@pytest.mark.parametrize(("reference_form", "prediction_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_scores_do_not_depend_on_unicode_normal_form(
    use_ptb, tmp_path, reference_form, prediction_form
):
    texts = {"a": "un chien aboie près du café", "b": "비가 내린다", "c": "tiếng mưa rơi"}
    references = {key: [unicodedata.normalize(reference_form, text)] for key, text in texts.items()}
    predictions = {key: unicodedata.normalize(prediction_form, text) for key, text in texts.items()}
    assert score_captions(tmp_path, references, predictions, ["rouge_l"]) == {"rouge_l": 1}
    assert load_scores(tmp_path).matches_references({key: [text] for key, text in texts.items()})


def test_tokenize_captions_keeps_vowel_signs_and_removes_punctuation(use_ptb):
    expected = {
        "බල්ලෙක් බුරනවා.": "බල්ලෙක් බුරනවා",
        "ನಾಯಿ ಬೊಗಳುತ್ತಿದೆ!": "ನಾಯಿ ಬೊಗಳುತ್ತಿದೆ",
        "बारिश हो रही है। तेज़ ।": unicodedata.normalize("NFC", "बारिश हो रही है तेज़"),
        "ခွေး။": "ခွေး",
        "A bell, 犬が吠える。 then RAIN.": "a bell 犬 が 吠 え る then rain",
        "¿Llueve? ¡Sí! „Ja“": "llueve sí ja",
        "«Идёт дождь»": "идёт дождь",
    }
    assert tokenize_captions(list(expected), use_ptb) == list(expected.values())
    assert tokenize_captions(["雨。"], use_ptb) == ["雨"]


@pytest.mark.skipif(not has_java(), reason="Java is not installed")
def test_tokenize_captions_in_mixed_scripts_uses_ptb_for_english_words():
    assert tokenize_captions(["It's 雨 3.5 μs"], use_ptb=True) == ["it 's 雨 3.5 μs"]


def test_score_command_on_hindi_and_chinese_skips_english_only_metrics(use_ptb, real_data, capsys):
    def score_language(language):
        directory = real_data / "field_cases/non-english"
        arguments = ["--references", directory / f"references_{language}.csv"]
        arguments += ["--predictions", directory / f"predictions_{language}.csv"]
        assert main(["score", *map(str, arguments), "--json"]) == 0
        output = capsys.readouterr()
        return json.loads(output.out), output.err

    hindi_scores, notes = score_language("hi")
    assert hindi_scores["rouge_l"] == pytest.approx(1)
    assert "meteor" not in hindi_scores
    assert "METEOR, SPICE, SPIDEr not computed: designed for English" in notes
    chinese_scores, _ = score_language("zh")
    assert chinese_scores["rouge_l"] > 0.85
    assert chinese_scores["cider_d"] > 3
