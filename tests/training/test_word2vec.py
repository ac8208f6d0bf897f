"""The optional dependency of the `word2vec` phase."""

import sys

import pytest

from espnet_plugins import CfsrError
from espnet_plugins.training.config import parse_captioner_settings
from espnet_plugins.training.tasks.captioning import CaptioningTask


def test_validate_trainer_settings_without_gensim_rejects_only_word2vec(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)  # Python then treats it as not installed
    keyword_settings = parse_captioner_settings({"phases": {"first": {"task": "keywords"}}})
    word2vec_settings = parse_captioner_settings({"phases": {"first": {"task": "word2vec"}}})
    CaptioningTask.validate_trainer_settings(keyword_settings)
    with pytest.raises(CfsrError, match=r"requires gensim.*\[word2vec\]"):
        CaptioningTask.validate_trainer_settings(word2vec_settings)
