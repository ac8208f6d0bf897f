"""Tests of keyword mining on Clotho's real captions."""

from espnet_plugins.tables.captions import read_captions
from espnet_plugins.text.keywords import mine_keywords
from espnet_plugins.text.normalizer import normalize_caption


def test_mine_keywords_on_clotho_ranks_frequent_stems_first(real_data):
    clips = read_captions(real_data / "clotho_v1" / "clotho_captions_development.csv").values()
    captions = [normalize_caption(caption) for clip in clips for caption in clip]

    keyword_ids = mine_keywords(captions, 300)

    assert set(keyword_ids.values()) == set(range(300))
    assert keyword_ids["running"] == keyword_ids["runs"] == keyword_ids["run"]
    assert not {"the", "and", "while", "with"} & keyword_ids.keys()
    assert max(keyword_ids[word] for word in ("chirp", "talk", "run")) < 12
