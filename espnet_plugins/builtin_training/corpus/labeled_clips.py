"""Read the published captions and the lexicon as texts with soft AudioSet labels."""

import ast
import csv
import gzip
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espnet_plugins.builtin_training.corpus.audioset import AudioSet
from espnet_plugins.builtin_training.corpus.lexicon import Lexicon
from espnet_plugins.builtin_training.corpus.sources import SourceTables
from espnet_plugins.tables.captions import read_captions
from espnet_plugins.text.normalizer import normalize_caption

# Soft labels of classes that are not published labels of the clip.
_MENTION_LABEL = 0.35
_ANCESTOR_LABEL = 0.4
# Indexed by how many of a Clotho clip's five captions and its description mention the class.
_LABEL_BY_MENTION_COUNT = np.array([0, 0.05, 0.15, 0.3, 0.45, 0.6, 0.7])
# Strong labels mark even faint sounds, such as "Mechanisms" and "Breathing", which taggers ignore.
# A label that is on more than this fraction of the clips counts only if the caption mentions it.
_BACKGROUND_LABEL_FRACTION = 0.04


class LabeledClip(NamedTuple):
    """A published clip without audio.

    Attributes:
        name: A unique name that starts with that of its corpus.
        captions: The normalized captions.
        labels: Soft labels in float16, (classes,). Published labels are 1.
        description: The uploader's words, or an empty string.
    """

    name: str
    captions: list[str]
    labels: np.ndarray
    description: str = ""


class SourceClips(NamedTuple):
    """The training clips of each source.

    `audiocaps` has the clips of version 1, and `audiocaps_additions` those that version 2.0 added.
    """

    audiocaps: list[LabeledClip]
    audiocaps_additions: list[LabeledClip]
    wavcaps: list[LabeledClip]
    clotho: list[LabeledClip]
    lexicon: list[LabeledClip]


def read_source_clips(tables: SourceTables, audioset: AudioSet, lexicon: Lexicon) -> SourceClips:
    """Read the training clips of every source, without AudioCaps' validation and test videos."""
    reader = _ClipReader(tables, audioset, lexicon)
    audiocaps = list(reader.read_audiocaps())
    v1_names = {f"audiocaps_{video_id}" for video_id in _read_video_ids(tables.audiocaps_v1)}
    return SourceClips(
        audiocaps=[clip for clip in audiocaps if clip.name in v1_names],
        audiocaps_additions=[clip for clip in audiocaps if clip.name not in v1_names],
        wavcaps=list(reader.read_wavcaps()),
        clotho=list(reader.read_clotho()),
        lexicon=list(reader.read_lexicon()),
    )


class _ClipReader:
    """Holds what the readers of all sources share."""

    def __init__(self, tables: SourceTables, audioset: AudioSet, lexicon: Lexicon) -> None:
        self._tables = tables
        self._audioset = audioset
        self._lexicon = lexicon
        self._ancestors = audioset.build_ancestor_matrix()
        self._held_out_videos = _read_video_ids(tables.audiocaps_validation, tables.audiocaps_test)

    def read_audiocaps(self) -> Iterator[LabeledClip]:
        """Yield AudioCaps' clips, with AudioSet's weak labels."""
        rows = _read_audiocaps_rows(self._tables.audiocaps_captions)
        caption_by_video = {row["youtube_id"]: row["caption"] for row in rows}
        video_ids = caption_by_video.keys() - self._held_out_videos
        classes_by_video = self._audioset.read_labels(self._tables.audioset_segments, video_ids)
        for video_id, classes in sorted(classes_by_video.items()):
            caption = normalize_caption(caption_by_video[video_id])
            labels = np.zeros(len(self._audioset), np.float16)
            labels[list(self._lexicon.find_mentioned_classes(caption))] = _MENTION_LABEL
            labels[classes] = 1
            yield LabeledClip(f"audiocaps_{video_id}", [caption], labels)

    def read_wavcaps(self) -> Iterator[LabeledClip]:
        """Yield one clip for each distinct caption of WavCaps' strongly labeled AudioSet clips."""
        with gzip.open(self._tables.wavcaps_captions, "rt", encoding="utf-8", newline="") as file:
            rows_by_caption = {
                normalize_caption(row["caption"]): row
                for row in csv.DictReader(file)
                if row["file_name"].rpartition("_")[0] not in self._held_out_videos
            }
        class_sets = [
            self._audioset.find_indices(ast.literal_eval(row["description"]))
            for row in rows_by_caption.values()
        ]
        class_counts = Counter(index for classes in class_sets for index in classes)
        min_background_count = _BACKGROUND_LABEL_FRACTION * len(class_sets)
        background_classes = {
            index for index, count in class_counts.items() if count > min_background_count
        }
        for (caption, row), classes in zip(rows_by_caption.items(), class_sets, strict=True):
            mentioned_classes = self._lexicon.find_mentioned_classes(caption)
            labels = self._build_labels(classes - (background_classes - mentioned_classes))
            mentioned = list(mentioned_classes)
            labels[mentioned] = labels[mentioned].clip(min=_MENTION_LABEL)
            yield LabeledClip(f"wavcaps_{row['file_name']}", [caption], labels)

    def read_clotho(self) -> Iterator[LabeledClip]:
        """Yield Clotho's development clips, labeled by how many of their texts mention a class."""
        keywords_by_file = read_keywords(self._tables.clotho_metadata)
        captions_by_file = read_captions(self._tables.clotho_captions)
        for clip_index, (file_name, raw_captions) in enumerate(captions_by_file.items()):
            captions = list(map(normalize_caption, raw_captions))
            description = build_description(file_name, keywords_by_file.get(file_name, ""))
            mention_counts = np.zeros(len(self._audioset), int)
            for text in [*captions, description]:
                mention_counts[list(self._lexicon.find_mentioned_classes(text))] += 1
            labels = _LABEL_BY_MENTION_COUNT[mention_counts]
            ancestor_labels = (labels[:, None] * self._ancestors)[labels > 0].max(0, initial=0)
            labels = np.maximum(labels, _ANCESTOR_LABEL * ancestor_labels).astype(np.float16)
            yield LabeledClip(f"clotho_{clip_index}", captions, labels, description)

    def read_lexicon(self) -> Iterator[LabeledClip]:
        """Yield a clip for each class, whose captions are its names and model-written sentences."""
        for class_index, display_name in enumerate(self._audioset.names):
            names = map(normalize_caption, display_name.split(","))
            captions = [*names, *self._lexicon.sentences.get(class_index, ())]
            yield LabeledClip(f"lexicon_{class_index}", captions, self._build_labels([class_index]))

    def _build_labels(self, classes: Collection[int]) -> np.ndarray:
        """Return the soft labels of `classes` and their ancestors, (classes,)."""
        labels = np.float16(_ANCESTOR_LABEL) * self._ancestors[list(classes)].any(0)
        labels[list(classes)] = 1
        return labels


def _read_audiocaps_rows(path: Path) -> Iterator[dict[str, str]]:
    """Yield the rows of a table of AudioCaps."""
    with path.open(encoding="utf-8", newline="\n") as file:
        # Three published captions contain an unquoted carriage return.
        yield from csv.DictReader(" ".join(line.split()) for line in file)


def _read_video_ids(*paths: Path) -> set[str]:
    """Return the YouTube ids in tables of AudioCaps."""
    return {row["youtube_id"] for path in paths for row in _read_audiocaps_rows(path)}


def build_description(file_name: str, keywords: str) -> str:
    """Return the lowercase words of `file_name`, split at camel case, and of `keywords`."""
    title = re.sub("(?<=[a-z])(?=[A-Z])", " ", Path(file_name).stem)
    return " ".join(re.findall("[a-z]+", f"{title} {keywords}".lower()))


def read_keywords(metadata_path: Path) -> dict[str, str]:
    """Return the semicolon-separated keywords of each file in a Clotho metadata table."""
    # Unlike the caption tables, the published metadata is not UTF-8.
    with metadata_path.open(encoding="latin-1", newline="") as file:
        return {row["file_name"]: row["keywords"] for row in csv.DictReader(file)}
