"""The matcher, and the decoder of models that descend from release 0.2.0's `base`."""

import torch

from espnet_plugins.inference.loading.model_files import BASE_MATCHER_PATH
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.tag_captioner.decoder import GroundedGruDecoder
from espnet_plugins.models.tag_captioner.matcher import TagMatcher
from espnet_plugins.models.tag_captioner.matching import FrozenMatcher, extract_terms


def test_extract_terms_returns_distinct_stems_and_adjacent_pairs():
    assert extract_terms("dogs barking dog") == ["dog", "bark", "dog bark", "bark dog"]


def test_matcher_round_trips_and_ignores_unknown_terms():
    torch.manual_seed(0)
    matcher = TagMatcher(["dog", "dog bark", "naïv"])
    loaded_matcher = TagMatcher.deserialize(matcher.serialize())
    assert loaded_matcher.terms == matcher.terms
    expected = matcher.predict_tags(["dog barks", "", "dog"])
    actual = loaded_matcher.predict_tags(["a dog barks", "zither", "dogs"])
    assert torch.allclose(actual, expected, atol=1e-3)
    assert not torch.allclose(actual[0], actual[2], atol=1e-3)


def test_grounded_gru_penalizes_only_words_of_absent_classes():
    frame_size = 4
    decoder = GroundedGruDecoder(3, frame_size + NUM_AUDIOSET_CLASSES, hidden_size=4)
    encoded = torch.zeros(1, 1, frame_size + NUM_AUDIOSET_CLASSES)
    encoded[..., frame_size + 7] = 0.8
    mask = torch.ones(1, 1, dtype=torch.bool)
    # Fine-tuned models store these initial buffers.
    assert decoder.remember(encoded, mask).score_bias.abs().max() < 1e-6

    decoder.written_for[[0, 1], [7, 8]] = True
    decoder.written_share[:2] = 0.9
    retained_fractions = decoder.remember(encoded, mask).score_bias.exp()
    assert torch.allclose(retained_fractions, torch.tensor([[1, 0.1, 1]]))


def test_frozen_matcher_agrees_with_torch_on_bundled_weights():
    content = BASE_MATCHER_PATH.read_bytes()
    texts = ["a dog barks in the rain", "", "xyzzy violin"]
    frozen_matcher = FrozenMatcher(content)
    actual = [frozen_matcher.predict_tags(extract_terms(text)) for text in texts]
    expected = TagMatcher.deserialize(content).predict_tags(texts)
    torch.testing.assert_close(torch.stack(list(map(torch.from_numpy, actual))), expected)
