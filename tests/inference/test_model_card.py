"""The training data and the inherited terms in a model card."""

from dataclasses import replace

import pytest
from support.tiny_model import build_tiny_model

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.inference.loading.model_card import build_model_card
from espnet_plugins.inference.loading.resolver import load_model


def build_card(corpus_layouts, init_model=None, **settings):
    return build_model_card(corpus_layouts, CaptionerSettings(**settings), init_model)


def list_entries(card):
    return [line for line in card.splitlines() if line.startswith("- ")]


@pytest.fixture(scope="module")
def base_model():
    return load_model("base")


def test_card_of_demo_corpus_has_no_terms():
    card = build_card({"demo": "clotho"})
    assert list_entries(card) == ["- The recipe's synthetic demo corpus."]
    assert "inherits no terms" in card


@pytest.mark.parametrize(
    ("corpus", "layout", "expected_terms"),
    [
        ("clotho_v2", None, "non-commercial"),
        ("local_copy", "clotho", "non-commercial"),
        ("local_copy", "audiocaps", "AudioCaps"),
        ("local_copy", "wavcaps", "WavCaps"),
        ("field_work", "sheet", "its owner's terms"),
    ],
)
def test_card_states_terms_of_corpus(corpus, layout, expected_terms):
    _, _, terms = build_card({corpus: layout}).partition("## Terms")
    assert expected_terms in terms


@pytest.mark.parametrize(
    ("settings", "expected_name"),
    [
        ({"encoder": ComponentConfig("cnn10", {"pretrained": "pann"})}, "PANNs"),
        ({"frontend": ComponentConfig("cnn10", {"model": "pann"})}, "PANNs"),
        ({"frontend": ComponentConfig("efficientat", {"model": "mn10"})}, "EfficientAT"),
        ({"frontend": ComponentConfig("pretrained", {"model": "lab/ast"})}, "`lab/ast`"),
    ],
)
def test_card_names_pretrained_weights(settings, expected_name):
    _, _, terms = build_card({"demo": None}, **settings).partition("## Terms")
    assert expected_name in terms


def test_card_omits_local_directories_and_escapes_names(tmp_path):
    corpus = tmp_path / "birds`\n## Terms"
    card = build_card({str(corpus): "sheet"}, init_param=(f"{tmp_path}/encoder.pth:encoder",))
    assert "`birds__## Terms`" in card
    assert "`encoder.pth`" in card
    assert str(tmp_path) not in card
    child_card = build_card({"demo": None}, build_tiny_model(card))
    assert set(list_entries(card)) < set(list_entries(child_card))


def test_card_inherits_base_entries_through_two_generations(base_model):
    child_card = build_card({"birds": "sheet"}, base_model)
    grandchild_card = build_card({"clotho_v2": None}, build_tiny_model(child_card))
    entries = list_entries(grandchild_card)
    assert set(list_entries(base_model.card)) < set(list_entries(child_card)) < set(entries)
    assert sum(entry.startswith("- Clotho (") for entry in entries) == 1
    assert "non-commercial research" in grandchild_card


def test_card_marks_terms_of_parent_without_card_as_unknown():
    card = build_card({"demo": None}, build_tiny_model())
    assert "a model without a card" in card
    assert "non-commercial" not in card


def test_card_inherits_base_terms_from_released_descendant_without_card(base_model):
    config = replace(base_model.config, decoder=ComponentConfig("grounded_gru"))
    card = build_card({"demo": None}, replace(base_model, config=config, card=None))
    assert "AudioCaps v1" in card
    assert "non-commercial research" in card
    assert "WavCaps" not in card
