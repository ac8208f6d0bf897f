"""Pair captions with the probabilities that a tagger would typically give their clips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from random import Random

import numpy as np

from espnet_plugins.builtin_training.corpus.labeled_clips import LabeledClip
from espnet_plugins.builtin_training.corpus.lexicon import Lexicon
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.tag_captioner.feature_layout import (
    SPEECH_CLASS,
    STYLES,
    VOICE_CLASSES,
    Style,
)
from espnet_plugins.models.tag_captioner.matcher import TagMatcher

_BATCH_SIZE = 2048

# The following values approximate CED-tiny's outputs on validation recordings.
# A published label has this probability, plus a multiple of the matcher's prediction.
_MIN_LABELED_PROBABILITY = 0.2
_LABELED_PREDICTION_WEIGHT = 0.55
_UNLABELED_PREDICTION_WEIGHT = 0.35
# Indexed by whether speech is labeled, and whether the caption mentions it. The matcher's
# prediction would give some speech to every sound that often accompanies it.
_SPEECH_PROBABILITIES = np.array([[0, 0.5], [0.4, 0.75]])

# Clotho's captioners had to guess the source of a sound, whereas its uploader knew it.
_DESCRIPTION_WEIGHT = 0.25
# The mean of texts that disagree is lower than a tagger's output.
_CLOTHO_GAIN = 1.3
_MAX_CLOTHO_PROBABILITY = 0.75
# A caption that matches its clip's tags less than this describes another sound.
_MIN_CLOTHO_MATCH = 0.55
_MIN_MENTIONED_SPEECH_PROBABILITY = 0.2

# AudioSet rarely labels the type of speaker, so the three voice classes have low probabilities,
# and only their ratios are informative. Each row holds them as fractions of the speech probability.
_VOICE_PROBABILITIES = np.array(
    [
        [0.004, 0.0003, 0.0003],  # a man speaks
        [0.002, 0.007, 0.015],  # a woman speaks
        [0.003, 0.005, 0.25],  # a child speaks
    ]
)
# A caption with a lower total of the voice classes does not identify its speaker, who is then
# sampled with these weights.
_MIN_VOICE_TOTAL = 0.035
_SPEAKER_PRIOR_WEIGHTS = (1, 0.5, 0.2)


@dataclass(frozen=True)
class TaggedClip:
    """A clip without audio.

    Attributes:
        name: The stem of its feature file, which also seeds its random choices.
        captions: The normalized captions.
        tags: The typical class probabilities, (classes,).
        style: The corpus whose caption style the clip represents.
    """

    name: str
    captions: list[str]
    tags: np.ndarray
    style: Style

    def build_features(self) -> np.ndarray:
        """Return the input of `TagNoise`: the tags, then a one-hot style, (classes + styles,).

        The voice classes are converted to fractions of the speech probability.
        """
        features = np.zeros(NUM_AUDIOSET_CLASSES + len(STYLES), np.float32)
        features[:NUM_AUDIOSET_CLASSES] = self.tags
        features[NUM_AUDIOSET_CLASSES + STYLES.index(self.style)] = 1
        speaker_weights: np.ndarray = features[VOICE_CLASSES] ** 2
        if features[VOICE_CLASSES].sum() < _MIN_VOICE_TOTAL:
            random = Random(self.name)
            (speaker_weights,) = random.choices(list(np.eye(3)), _SPEAKER_PRIOR_WEIGHTS)
        features[VOICE_CLASSES] = (speaker_weights / speaker_weights.sum()) @ _VOICE_PROBABILITIES
        return features


def predict_tags(matcher: TagMatcher, texts: Sequence[str]) -> np.ndarray:
    """Return the matcher's probabilities for any number of `texts`, (texts, classes)."""
    tags = np.empty((len(texts), NUM_AUDIOSET_CLASSES), np.float32)
    for indices in batched(range(len(texts)), _BATCH_SIZE):
        tags[list(indices)] = matcher.predict_tags([texts[index] for index in indices]).numpy()
    return tags


def estimate_tags(
    captions: Sequence[str], is_labeled: np.ndarray, lexicon: Lexicon, matcher: TagMatcher
) -> np.ndarray:
    """Return the typical tags of clips that have one caption each, (clips, classes).

    `is_labeled` is true at the published labels of each clip, (clips, classes).
    """
    predictions = predict_tags(matcher, captions)
    tags = np.where(
        is_labeled,
        _MIN_LABELED_PROBABILITY + _LABELED_PREDICTION_WEIGHT * predictions,
        _UNLABELED_PREDICTION_WEIGHT * predictions,
    )
    mentions_speech = [int(_mentions_speech(caption, lexicon)) for caption in captions]
    has_speech_label = is_labeled[:, SPEECH_CLASS].astype(int)
    tags[:, SPEECH_CLASS] = _SPEECH_PROBABILITIES[has_speech_label, mentions_speech]
    return tags


def generate_audiocaps_clips(
    clips: Sequence[LabeledClip], lexicon: Lexicon, matcher: TagMatcher
) -> Iterator[TaggedClip]:
    """Yield each clip with the result of `estimate_tags` for its caption and labels."""
    is_labeled = np.stack([clip.labels == 1 for clip in clips])
    tags = estimate_tags([clip.captions[0] for clip in clips], is_labeled, lexicon, matcher)
    for clip, clip_tags in zip(clips, tags, strict=True):
        yield TaggedClip(clip.name, clip.captions, clip_tags, "audiocaps")


def generate_clotho_clips(
    clips: Sequence[LabeledClip], lexicon: Lexicon, matcher: TagMatcher
) -> Iterator[TaggedClip]:
    """Yield each clip with the mean prediction of its texts, and the captions that match it.

    A clip with no such caption is omitted.
    """
    for clip in clips:
        predictions = matcher.predict_tags([clip.description, *clip.captions])
        caption_tags = predictions[1:]
        tags = caption_tags.mean(0).lerp(predictions[0], _DESCRIPTION_WEIGHT)
        tags = (_CLOTHO_GAIN * tags).clamp(max=_MAX_CLOTHO_PROBABILITY)
        matches = matcher.embed_tags(caption_tags) @ matcher.embed_tags(tags)
        has_speech = tags[SPEECH_CLASS] >= _MIN_MENTIONED_SPEECH_PROBABILITY
        captions = [
            caption
            for caption, match in zip(clip.captions, matches.tolist(), strict=True)
            if match >= _MIN_CLOTHO_MATCH and (has_speech or not _mentions_speech(caption, lexicon))
        ]
        if captions:
            yield TaggedClip(clip.name, captions, tags.numpy(), "clotho")


def _mentions_speech(caption: str, lexicon: Lexicon) -> bool:
    return SPEECH_CLASS in lexicon.find_mentioned_classes(caption)
