"""Subsample the clips of frequent classes, and add clips for classes that are rare in a style."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

import numpy as np
import torch

from espnet_plugins.builtin_training.corpus.labeled_clips import LabeledClip
from espnet_plugins.builtin_training.corpus.lexicon import Lexicon
from espnet_plugins.builtin_training.corpus.pseudo_labels import TaggedClip, estimate_tags
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.tag_captioner.feature_layout import STYLES, Style
from espnet_plugins.models.tag_captioner.matcher import TagMatcher

# A class is prominent in a clip if it has at least this component in the unit vector of its tags.
_MIN_PROMINENCE = 0.45
# A lower component suffices to count a clip as an example of a class. Clotho's tags are diffuse.
_MIN_COUNTED_PROMINENCE = 0.3
# Beyond this many clips, a class keeps a number that grows with the square root of its total.
_SUBSAMPLING_THRESHOLD = 450
# The keep probability is also scaled by a caption's length over this, since short ones omit sounds.
_REFERENCE_CAPTION_WORDS = 10

_MIN_LABEL = 0.4  # a published label, or a class that most texts of a Clotho clip mention
# Caption counts for each class. The default style gets more.
_CROSS_CORPUS_TARGET_COUNTS = {"clotho": 90, "audiocaps": 30}
_SYNTHETIC_TARGET_COUNTS = {"clotho": 20, "audiocaps": 10}
_CAPTIONS_PER_SYNTHETIC_CAPTION = 8  # this many published captions replace one synthetic caption

_GENERAL_CLIP_COUNTS = {"clotho": 120, "audiocaps": 40}  # for each general caption
_GENERAL_CLIP_CLASS_COUNT = 4
_GENERAL_CLIP_PROBABILITY = 0.08

_MIXED_CLIP_FRACTION = 0.25
_MAX_CLAUSE_WORDS = 6
_MAX_MIXED_MATCH = 0.15

# Matches captions that only list AudioSet's class names, as most of WavCaps' do.
_LABEL_LIST = re.compile(
    r"\b(heard|present|audible|occurs?|sounds?|noises?|mechanisms?|contact|impacts?|human)\b"
)


def subsample_clips(clips: Sequence[TaggedClip], matcher: TagMatcher) -> list[TaggedClip]:
    """Return a random subset of `clips`, with fewer short captions and frequent main classes."""
    main_classes = _embed_clips(clips, matcher).argmax(1)
    class_factors = np.sqrt(_SUBSAMPLING_THRESHOLD / np.bincount(main_classes)[main_classes])
    word_counts = np.array([len(clip.captions[0].split()) for clip in clips])
    keep_probabilities = class_factors * (word_counts / _REFERENCE_CAPTION_WORDS)
    is_kept = np.random.default_rng(0).random(len(clips)) < keep_probabilities
    return [clips[index] for index in np.flatnonzero(is_kept).tolist()]


def generate_cross_corpus_clips(
    clips: Sequence[TaggedClip],
    sources: Sequence[Sequence[LabeledClip]],
    lexicon: Lexicon,
    matcher: TagMatcher,
) -> Iterator[TaggedClip]:
    """Yield captions of `sources`, in each style, for the classes that are rare in `clips`.

    For example, Clotho has almost no sneezes, and AudioCaps almost no footsteps. Labels that
    a caption does not mention are ignored, so the caption says what the tags say.

    Args:
        clips: The training clips so far.
        sources: The clips of each corpus. A corpus is used only if those before it have too few.
        lexicon: The cues of each class.
        matcher: The trained matcher.
    """
    missing_counts = {
        style: _CROSS_CORPUS_TARGET_COUNTS[style] - _count_captions(clips, style, matcher)
        for style in STYLES
    }
    names_by_style = {
        style: {clip.name for clip in clips if clip.style == style} for style in STYLES
    }
    random = Random(0)
    for source in sources:
        candidates = [
            (clip, caption)
            for clip in source
            for caption in clip.captions
            if not (clip.name.startswith("wavcaps_") and _LABEL_LIST.search(caption))
        ]
        random.shuffle(candidates)
        captions = [caption for _, caption in candidates]
        is_labeled = np.zeros((len(candidates), NUM_AUDIOSET_CLASSES), bool)
        for index, (clip, caption) in enumerate(candidates):
            mentioned_classes = list(lexicon.find_mentioned_classes(caption))
            is_labeled[index, mentioned_classes] = clip.labels[mentioned_classes] >= _MIN_LABEL
        tags = estimate_tags(captions, is_labeled, lexicon, matcher)
        is_prominent = matcher.embed_tags(torch.from_numpy(tags)).numpy() >= _MIN_PROMINENCE
        for index, (clip, caption) in enumerate(candidates):
            classes = np.flatnonzero(is_prominent[index] & (clip.labels > 0))
            for style in STYLES:
                is_new = clip.name not in names_by_style[style]
                if is_new and (missing_counts[style][classes] > 0).any():
                    missing_counts[style][classes] -= 1
                    name = f"borrowed_{style}_{clip.name}_{index}"
                    yield TaggedClip(name, [caption], tags[index], style)


def generate_synthetic_clips(
    clips: Sequence[TaggedClip], lexicon: Lexicon, matcher: TagMatcher
) -> Iterator[TaggedClip]:
    """Yield clips with the lexicon's model-written captions, for classes rare in `clips`."""
    random = Random(0)
    for style in STYLES:
        replaced_counts = _count_captions(clips, style, matcher) // _CAPTIONS_PER_SYNTHETIC_CAPTION
        missing_counts = _SYNTHETIC_TARGET_COUNTS[style] - replaced_counts
        for class_index, sentences in lexicon.sentences.items():
            if not sentences or missing_counts[class_index] <= 0:
                continue
            captions = random.choices(sentences, k=missing_counts[class_index])
            is_labeled = np.zeros((len(captions), NUM_AUDIOSET_CLASSES), bool)
            is_labeled[:, class_index] = True
            tags = estimate_tags(captions, is_labeled, lexicon, matcher).mean(0)
            yield TaggedClip(f"written_{style}_{class_index}", captions, tags, style)


def generate_general_clips(lexicon: Lexicon) -> Iterator[TaggedClip]:
    """Yield clips with several weak tags of one kind of sound, and its general caption."""
    random = Random(0)
    for style in STYLES:
        for caption_index, (caption, classes) in enumerate(lexicon.general_captions.items()):
            for index in range(_GENERAL_CLIP_COUNTS[style]):
                tags = np.zeros(NUM_AUDIOSET_CLASSES, np.float32)
                tags[random.sample(classes, _GENERAL_CLIP_CLASS_COUNT)] = _GENERAL_CLIP_PROBABILITY
                yield TaggedClip(f"general_{style}_{caption_index}_{index}", [caption], tags, style)


def generate_mixed_clips(clips: Sequence[TaggedClip], matcher: TagMatcher) -> Iterator[TaggedClip]:
    """Yield clips that combine two short, unrelated captions of `clips`, and their tags.

    They teach the captioner to name both of two sounds that rarely occur together.
    """
    random = Random(0)
    for style in STYLES:
        candidates = [
            replace(clip, captions=[caption])
            for clip in clips
            for caption in clip.captions
            if clip.style == style and len(caption.split()) <= _MAX_CLAUSE_WORDS
        ]
        if len(candidates) < 2:
            continue
        vectors = _embed_clips(candidates, matcher)
        for index in range(round(_MIXED_CLIP_FRACTION * len(candidates))):
            first_index, second_index = random.sample(range(len(candidates)), 2)
            if vectors[first_index] @ vectors[second_index] < _MAX_MIXED_MATCH:
                first = candidates[first_index]
                second = candidates[second_index]
                caption = f"{first.captions[0]} and {second.captions[0]}"
                tags = np.maximum(first.tags, second.tags)
                yield TaggedClip(f"mixed_{style}_{index}", [caption], tags, style)


def _embed_clips(clips: Sequence[TaggedClip], matcher: TagMatcher) -> np.ndarray:
    """Return the unit vector of each clip's tags, (clips, classes)."""
    return matcher.embed_tags(torch.from_numpy(np.stack([clip.tags for clip in clips]))).numpy()


def _count_captions(clips: Sequence[TaggedClip], style: Style, matcher: TagMatcher) -> np.ndarray:
    """Count the captions in `style` of the clips in which each class is prominent, (classes,)."""
    style_clips = [clip for clip in clips if clip.style == style]
    is_prominent = _embed_clips(style_clips, matcher) >= _MIN_COUNTED_PROMINENCE
    clip_indices, classes = np.nonzero(is_prominent)
    caption_counts = np.array([len(clip.captions) for clip in style_clips])
    return np.bincount(
        classes.repeat(caption_counts[clip_indices]), minlength=len(matcher.class_idf)
    )
