"""The sentence caption encoder, its TF-IDF vectors and the base class's example."""

import doctest
from itertools import pairwise

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from support.stubs import write_tiny_bert

from espnet_plugins.proxy import caption_encoders
from espnet_plugins.proxy.caption_encoders import SentenceCaptionEncoder
from espnet_plugins.proxy.hashed_tfidf import HashedTfidfVectorizer

CAPTIONS = ["a dog barks and barks", "dogs are barking", "rain falls on a roof", "a dog and rain"]


def extract_reference_terms(caption):
    words = caption.split()
    stems = [word[:4].upper() for word in words]
    bigrams = [f"{first} {second}" for first, second in pairwise(stems)]
    return words + stems + bigrams


def test_hashed_tfidf_without_collisions_matches_scikit_learn_cosines():
    reference = TfidfVectorizer(analyzer=extract_reference_terms, binary=True).fit(CAPTIONS)
    reference.idf_ = reference.idf_ - 1  # scikit-learn adds 1 to each IDF
    expected = reference.transform(CAPTIONS).toarray()
    actual = HashedTfidfVectorizer(CAPTIONS, 2**18)(CAPTIONS)
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-6)


def test_sentence_caption_encoder_after_other_inputs_gives_same_embedding(tmp_path):
    model = str(write_tiny_bert(tmp_path / "bert"))
    unused_encoder = SentenceCaptionEncoder(None, CAPTIONS, model, 8, "float32")
    used_encoder = SentenceCaptionEncoder(None, CAPTIONS, model, 8, "float32")
    used_encoder(["a held out caption", "and another"])
    expected = unused_encoder(CAPTIONS)[:1]
    torch.testing.assert_close(used_encoder(CAPTIONS[:1]), expected, atol=1e-3, rtol=0)


def test_caption_encoder_docstring_example_runs():
    results = doctest.testmod(caption_encoders)
    assert results.attempted > 0
    assert results.failed == 0
