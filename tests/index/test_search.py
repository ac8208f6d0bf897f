"""The ranking of `search_index`, on indexes with chosen tags and captions."""

import shutil
import sqlite3
from dataclasses import replace

import pytest
from support.archives import DOG_TAGS, ENGINE_TAGS, RAIN_TAGS, build_result, write_index

from espnet_plugins import CfsrError, search_index
from espnet_plugins.index import moment_store

WEAK_DOG_TAGS = {label: probability / 2 for label, probability in DOG_TAGS.items()}
WEAK_RAIN_TAGS = {label: probability / 2 for label, probability in RAIN_TAGS.items()}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    results = {
        "dog.wav": build_result("a dog barks", DOG_TAGS),
        "rain.wav": build_result("rain falls", RAIN_TAGS),
        "both.wav": build_result("water splashes", WEAK_DOG_TAGS | WEAK_RAIN_TAGS),
        "engine.wav": build_result("an engine idles", ENGINE_TAGS),
    }
    return write_index(tmp_path_factory.mktemp("search"), results)


def list_good_ranges(index, query, top=10):
    hits = search_index(index, query, top).hits
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    return [(hit.file_name, hit.start, hit.end) for hit in hits if hit.is_good_match]


def test_search_finds_sound_that_caption_omits(index):
    assert list_good_ranges(index, "Dogs barking!") == [("dog.wav", 0, 10), ("both.wav", 0, 10)]


def test_search_for_two_sounds_requires_both(index):
    assert list_good_ranges(index, "a dog barking in the rain") == [("both.wav", 0, 10)]


def test_hit_has_caption_confidence_tags_and_path(index):
    (hit,) = search_index(index, "rain", top=1).hits
    assert (hit.caption, hit.confidence, hit.track) == ("rain falls", 0.5, None)
    assert hit.path == index.parent / "audio/rain.wav"
    assert hit.tags[0].label in ("Rain", "Rain on surface")
    assert hit.tags[0].probability == pytest.approx(RAIN_TAGS[hit.tags[0].label])


@pytest.mark.parametrize(
    "query",
    [
        "a violin",
        "xyzzy qwfp",
        "the of and",
        "?!",
        "狗",
        "xyzzy qwfp plugh zorkmid frobnitz dog",
        "'; DROP TABLE clips; --",
        '" OR 1=1 %_*',
        "<script>alert(1)</script>\0\udce9",
    ],
)
def test_search_for_absent_sound_or_nonsense_has_no_good_match(index, query):
    content = index.read_bytes()
    assert not search_index(index, query).has_good_match
    assert index.read_bytes() == content


def test_search_lists_and_ignores_unknown_words(index):
    result = search_index(index, "a dog barks at the Xyzzy")
    assert result.unknown_words == ["xyzzy"]
    assert (result.hits[0].file_name, result.has_good_match) == ("dog.wav", True)
    assert search_index(index, "xyzzy").hits == []


def test_search_in_long_clip_joins_adjacent_windows(tmp_path):
    dog_in_rain = DOG_TAGS | RAIN_TAGS
    windows = [RAIN_TAGS, dog_in_rain, dog_in_rain, RAIN_TAGS, WEAK_DOG_TAGS | RAIN_TAGS]
    index = write_index(tmp_path, {"day.wav": build_result("rain falls", *windows)})
    assert list_good_ranges(index, "a dog barking") == [("day.wav", 10, 30), ("day.wav", 40, 50)]
    assert list_good_ranges(index, "rain") == [("day.wav", 0, 50)]


def test_search_does_not_let_one_long_clip_displace_other_good_matches(tmp_path):
    results = {
        "kennel.wav": build_result("a dog barks", *[DOG_TAGS, ENGINE_TAGS] * 6),
        "distant.wav": build_result("a dog barks", WEAK_DOG_TAGS),
        "rain.wav": build_result("rain falls", RAIN_TAGS),
    }
    ranges = list_good_ranges(write_index(tmp_path, results), "a dog barking", top=5)
    assert [name for name, _, _ in ranges] == [*["kennel.wav"] * 4, "distant.wav"]


@pytest.mark.parametrize(
    ("query", "expected_name"),
    [
        ("a puppy", "dog.wav"),
        ("Turdus merula", "blackbird.wav"),
        ("turdus singing", "blackbird.wav"),
        ("下雨", "chinese.wav"),
    ],
)
def test_search_without_tags_uses_meaning_and_words_of_captions(tmp_path, query, expected_name):
    captions = {
        "dog.wav": "a small dog barks and whimpers",
        "blackbird.wav": "turdus merula sings",
        "choir.wav": "a choir is singing",
        "chinese.wav": "外面在下雨",
    }
    index = write_index(tmp_path, {name: build_result(text) for name, text in captions.items()})
    hit = search_index(index, query).hits[0]
    assert (hit.file_name, hit.tags, hit.end) == (expected_name, (), 0.1)
    assert not search_index(index, "a man speaks").has_good_match


def test_search_needs_neither_audio_nor_write_access(tmp_path, monkeypatch):
    index = write_index(tmp_path, {"dog.wav": build_result("a dog barks", DOG_TAGS)})
    shutil.rmtree(tmp_path / "audio")
    # Permissions do not restrict root, so the mode that SQLite falls back to is forced too.
    index.chmod(0o444)
    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3,
        "connect",
        lambda name, **kwargs: connect(name.replace("mode=rw", "mode=ro"), **kwargs),
    )
    (hit,) = search_index(index, "a dog").hits
    assert (hit.file_name, hit.path, hit.is_good_match) == ("dog.wav", None, True)
    assert list(tmp_path.iterdir()) == [index]


def test_search_of_index_without_clips_has_no_hits(tmp_path):
    assert search_index(write_index(tmp_path, {}), "a dog").hits == []


@pytest.mark.parametrize(
    ("query", "top", "message"),
    [(" ", 1, "got 0"), ("dog " * 1000, 1, "1 to 2000 characters"), ("dog", 0, "top must be")],
)
def test_search_rejects_invalid_arguments(index, query, top, message):
    with pytest.raises(CfsrError, match=message):
        search_index(index, query, top)


def test_search_of_missing_index_creates_no_file(tmp_path):
    with pytest.raises(CfsrError, match="no such file"):
        search_index(tmp_path / "index.db", "a dog")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("block_moment_count", [1, 3])
def test_search_of_packed_moments_equals_that_of_pending_ones(
    tmp_path, monkeypatch, block_moment_count
):
    results = {
        "a.wav": build_result("an engine idles", ENGINE_TAGS),
        "b.wav": build_result("rain falls", RAIN_TAGS, DOG_TAGS | RAIN_TAGS, ENGINE_TAGS),
        "c.wav": build_result("a dog barks", WEAK_DOG_TAGS),
    }
    expected = search_index(write_index(tmp_path, results), "a dog barking in the rain").hits
    (tmp_path / "index.db").unlink()
    monkeypatch.setattr(moment_store, "_MIN_BLOCK_MOMENT_COUNT", block_moment_count)
    actual = search_index(write_index(tmp_path, results), "a dog barking in the rain").hits
    assert len(expected) == 5
    assert actual == [replace(hit, score=pytest.approx(hit.score, rel=1e-4)) for hit in expected]
