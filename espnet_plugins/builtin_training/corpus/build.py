"""Assemble the splits of the corpus of synthetic tags."""

from dataclasses import replace

from espnet_plugins.builtin_training.corpus.class_balancing import (
    generate_cross_corpus_clips,
    generate_general_clips,
    generate_mixed_clips,
    generate_synthetic_clips,
    subsample_clips,
)
from espnet_plugins.builtin_training.corpus.labeled_clips import SourceClips
from espnet_plugins.builtin_training.corpus.lexicon import Lexicon
from espnet_plugins.builtin_training.corpus.pseudo_labels import (
    TaggedClip,
    generate_audiocaps_clips,
    generate_clotho_clips,
)
from espnet_plugins.builtin_training.corpus.wording import filter_captions, select_vocabulary
from espnet_plugins.corpora.splits import TEST, TRAIN, VALID, get_holdout_sort_key
from espnet_plugins.models.tag_captioner.matcher import TagMatcher

# Clips of each source corpus in each of the validation and evaluation splits.
_HELD_OUT_CLIP_COUNT = 25
# Clotho is the default style, but has fewer than half as many captions as AudioCaps.
_CLOTHO_OVERSAMPLING_FACTOR = 2


def build_splits(
    sources: SourceClips, lexicon: Lexicon, matcher: TagMatcher
) -> dict[str, list[TaggedClip]]:
    """Return the clips of each split. All splits come from the published training splits."""
    vocabulary = select_vocabulary(sources)
    audiocaps, audiocaps_additions, clotho, wavcaps = (
        filter_captions(clips, vocabulary)
        for clips in (
            sources.audiocaps,
            sources.audiocaps_additions,
            sources.clotho,
            sources.wavcaps,
        )
    )
    splits: dict[str, list[TaggedClip]] = {TRAIN: [], VALID: [], TEST: []}
    for source, generate_clips in (
        (audiocaps, generate_audiocaps_clips),
        (clotho, generate_clotho_clips),
    ):
        source.sort(key=lambda clip: get_holdout_sort_key(VALID, clip.name))
        for split in (VALID, TEST):
            splits[split] += generate_clips(source[:_HELD_OUT_CLIP_COUNT], lexicon, matcher)
            del source[:_HELD_OUT_CLIP_COUNT]

    clips = [
        replace(clip, captions=clip.captions * _CLOTHO_OVERSAMPLING_FACTOR)
        for clip in generate_clotho_clips(clotho, lexicon, matcher)
    ]
    clips += subsample_clips(list(generate_audiocaps_clips(audiocaps, lexicon, matcher)), matcher)
    # The captions that AudioCaps 2.0 added are shorter, and worded differently, so they only
    # supplement rare classes.
    supplements = [clotho, audiocaps + audiocaps_additions, wavcaps]
    added_clips = list(generate_cross_corpus_clips(clips, supplements, lexicon, matcher))
    added_clips += list(generate_synthetic_clips(clips + added_clips, lexicon, matcher))
    splits[TRAIN] = [
        *clips,
        *added_clips,
        *generate_mixed_clips(added_clips, matcher),
        *generate_general_clips(lexicon),
    ]
    return splits
