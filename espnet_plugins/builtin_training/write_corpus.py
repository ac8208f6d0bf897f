"""Write the corpus of synthetic tags to disk, in Clotho's layout."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from espnet_plugins.builtin_training.corpus.audioset import AudioSet
from espnet_plugins.builtin_training.corpus.build import build_splits
from espnet_plugins.builtin_training.corpus.labeled_clips import read_source_clips
from espnet_plugins.builtin_training.corpus.lexicon import Lexicon
from espnet_plugins.builtin_training.corpus.pseudo_labels import TaggedClip
from espnet_plugins.builtin_training.corpus.sources import SourceTables
from espnet_plugins.builtin_training.matcher_training import train_matcher
from espnet_plugins.builtin_training.tag_statistics import (
    compute_class_correlations,
    estimate_tag_statistics,
)
from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import TRAIN
from espnet_plugins.downloads.pretrained_weights import fetch_pretrained_weights
from espnet_plugins.models.frontends.ced import CedName, CedTagger
from espnet_plugins.models.tag_captioner.augmentation import TagNoise
from espnet_plugins.pipeline.artifacts.artifact import Artifact
from espnet_plugins.tables.captions import write_captions
from espnet_plugins.utils.filesystem import atomic_path
from espnet_plugins.utils.hashing import hash_file, hash_json
from espnet_plugins.utils.progress import track_progress

# Increment this after a change to `corpus/`, `matcher_training.py`, `tag_statistics.py` or
# `TagNoise` that alters the corpus, so that existing copies are rebuilt.
CORPUS_VERSION = 3
TAGGER_NAME: CedName = "ced_tiny"
MATCHER_FILE = "matcher.safetensors"

_TAG_STATISTICS_FILE = "relations.npz"
_CORPUS_NAME = "base_tags"


def create_corpus_artifact(tables: SourceTables, output_directory: Path) -> Artifact:
    """Return the artifact that builds the corpus from `tables` in `output_directory`/base_tags."""
    dependencies = {
        "tables": hash_json([hash_file(path) for path in tables]),
        "tagger": hash_file(fetch_pretrained_weights(TAGGER_NAME)),
        "version": CORPUS_VERSION,
    }
    return Artifact(
        stage=1,
        name="made_up_tags",  # part of the manifest's file name
        directory=output_directory,
        dependencies=dependencies,
        build=partial(_write_corpus, tables, output_directory / _CORPUS_NAME),
    )


def _write_corpus(tables: SourceTables, corpus_directory: Path) -> list[Path]:
    """Train the matcher, build and write the corpus, and return its top-level files."""
    audioset = AudioSet(tables.audioset_classes, tables.audioset_ontology)
    lexicon = Lexicon(audioset)
    sources = read_source_clips(tables, audioset, lexicon)
    matcher = train_matcher(sources)
    splits = build_splits(sources, lexicon, matcher)
    tag_statistics = estimate_tag_statistics(
        compute_class_correlations(CedTagger.from_pretrained(TAGGER_NAME)),
        lexicon.background_probabilities,
        class_totals=np.sum([clip.tags for clip in splits[TRAIN]], axis=0),
    )
    with atomic_path(corpus_directory) as temporary_path:
        temporary_path.mkdir()
        np.savez(temporary_path / _TAG_STATISTICS_FILE, **tag_statistics._asdict())
        (temporary_path / MATCHER_FILE).write_bytes(matcher.serialize())
        tag_noise = TagNoise(str(temporary_path / _TAG_STATISTICS_FILE))
        torch.manual_seed(0)
        for split, clips in splits.items():
            features = torch.from_numpy(np.stack([clip.build_features() for clip in clips]))[
                :, None
            ]
            # Held-out splits get fixed noise. Training samples new noise for every batch.
            if split != TRAIN:
                features, _ = tag_noise(features, torch.ones(len(features)))
            _write_split(temporary_path, split, clips, features.numpy())
    return [path for path in corpus_directory.iterdir() if path.is_file()]


def _write_split(
    corpus_directory: Path, split: str, clips: Sequence[TaggedClip], features: np.ndarray
) -> None:
    """Write the captions of `clips`, and one file for each item of `features` (clips, 1, size)."""
    (corpus_directory / split).mkdir()
    captions_by_file = {f"{clip.name}.npy": clip.captions for clip in clips}
    write_captions(get_captions_path(corpus_directory, split), captions_by_file)
    file_names = track_progress(list(captions_by_file), "Writing tags")
    for file_name, clip_features in zip(file_names, features, strict=True):
        np.save(corpus_directory / split / file_name, clip_features)
