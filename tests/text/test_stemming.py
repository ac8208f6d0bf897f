"""The stemming rules, on whose exact output trained models depend."""

import pytest

from espnet_plugins.text.stemming import (
    find_stem_in_vocabulary,
    generate_inflections,
    strip_inflection,
    truncate_to_stem,
)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("humming", "hum"),
        ("chirps", "chirp"),
        ("rustle", "rustl"),
        ("sing", "sing"),
        ("bell", "bel"),
    ],
)
def test_strip_inflection_removes_suffix_and_doubled_letter(word, expected):
    assert strip_inflection(word) == expected


def test_truncate_to_stem_keeps_four_characters():
    assert truncate_to_stem("barking") == "bark"
    assert truncate_to_stem("dog") == "dog"


@pytest.mark.parametrize(
    ("word", "expected"),
    [("running", "run"), ("loudly", "loud"), ("barking", "barking"), ("being", "being")],
)
def test_find_stem_in_vocabulary_requires_known_stem_of_three_letters(word, expected):
    assert find_stem_in_vocabulary(word, {"run", "loud", "be"}) == expected


def test_generate_inflections_covers_spelling_changes():
    assert {"cry", "cries", "cried", "crying"} <= set(generate_inflections("cry"))
    assert {"hums", "hummed", "humming"} <= set(generate_inflections("hum"))
    assert {"rustles", "rustled", "rustling"} <= set(generate_inflections("rustle"))
    assert "being" not in set(generate_inflections("bee"))
