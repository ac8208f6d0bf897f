"""The default metrics omit those that are designed for English, if the references are not."""

import pytest

from espnet_plugins.metrics.meteor import Meteor
from espnet_plugins.scoring.metric_set import MetricSet
from espnet_plugins.tables.captions import read_captions

OTHER_LANGUAGES = {
    "French": ["Un chien aboie dans la rue.", "Il pleut sur le toit", "On entend des oiseaux"],
    "German": ["Ein Hund bellt in der Ferne.", "Regen fällt auf das Dach", "Vögel singen"],
    "Spanish": ["Un perro ladra a lo lejos.", "La lluvia cae sobre el techo", "Cantan pájaros"],
    "Dutch": ["Een hond blaft in de verte.", "Het is aan het regenen", "Vogels zingen"],
    "Russian": ["Собака лает на улице.", "Дождь стучит по крыше", "Поют птицы"],
    "Indonesian": ["Seekor anjing menggonggong.", "Hujan turun di atas atap", "Burung berkicau"],
}


@pytest.fixture(autouse=True)
def available_meteor(monkeypatch):
    monkeypatch.setattr(Meteor, "obstacle", lambda _: None)


def find_meteor_skip_reason(captions, metrics=None):
    return MetricSet(metrics).find_skip_reason("meteor", [[caption] for caption in captions])


@pytest.mark.parametrize("language", OTHER_LANGUAGES)
def test_find_skip_reason_with_other_language_skips_meteor_unless_requested(language):
    assert "designed for English" in (find_meteor_skip_reason(OTHER_LANGUAGES[language]) or "")
    assert find_meteor_skip_reason(OTHER_LANGUAGES[language], ["meteor"]) is None


@pytest.mark.parametrize(
    "captions",
    [
        ["a dog barks"],
        ["rain"] * 50,
        ["dog barking", "sea waves", "chainsaw", "rooster", "crackling fire", "helicopter"],
        ["A piano plays in a café", "Un chien aboie", "Cars are passing on the wet road"],
    ],
)
def test_find_skip_reason_with_short_english_references_keeps_meteor(captions):
    assert find_meteor_skip_reason(captions) is None


def test_find_skip_reason_with_references_of_any_clotho_clip_keeps_meteor(real_data):
    clips = read_captions(real_data / "clotho_v2/clotho_captions_validation.csv").values()
    assert [captions for captions in clips if find_meteor_skip_reason(captions)] == []
