"""Synthetic corpora for timing. Their captions do not describe their audio."""

from collections.abc import Callable
from itertools import batched, islice
from pathlib import Path

import numpy as np
import soundfile

from espnet_plugins.audio.loading import read_audio
from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import SPLITS, TEST, TRAIN
from espnet_plugins.tables.captions import (
    read_captions,
    read_predictions,
    write_captions,
    write_predictions,
)
from espnet_plugins.utils.filesystem import atomic_path

# These approximate Clotho.
SAMPLE_RATE_HZ = 44_100
VOCABULARY_SIZE = 4_400
MAX_CAPTION_WORDS = 21
CAPTIONS_PER_CLIP = 5


def create_if_missing(directory: Path, write_corpus: Callable[[Path], None]) -> Path:
    """Create `directory` atomically with `write_corpus` unless it exists, and return it."""
    if not directory.exists():
        with atomic_path(directory) as temporary_path:
            write_corpus(temporary_path)
    return directory


def write_short_noise(path: Path, rng: np.random.Generator) -> None:
    """Write 0.2 s of white noise at 16 kHz."""
    soundfile.write(path, rng.normal(0, 0.1, 3200), 16_000)


def read_real_audio(data_directory: Path) -> np.ndarray:
    """Return the concatenation of all recordings in `clotho_mini`, at `SAMPLE_RATE_HZ`."""
    paths = sorted(data_directory.glob("clotho_mini/*/*"))
    return np.concatenate([read_audio(path, SAMPLE_RATE_HZ) for path in paths])


def write_clotho_like_corpus(
    data_directory: Path, output_directory: Path, max_clips_per_split: int | None = None
) -> None:
    """Write Clotho's captions with random 15 to 30 s excerpts of real audio, at random gains."""
    real_audio = read_real_audio(data_directory)
    rng = np.random.default_rng(0)
    for split in SPLITS:
        all_captions = read_captions(get_captions_path(data_directory / "clotho_v2", split))
        captions = dict(islice(all_captions.items(), max_clips_per_split))
        (output_directory / split).mkdir(parents=True)
        write_captions(get_captions_path(output_directory, split), captions)
        for name in captions:
            sample_count = round(rng.uniform(15, 30) * SAMPLE_RATE_HZ)
            start = rng.integers(len(real_audio) - sample_count)
            waveform = real_audio[start : start + sample_count].clip(-1, 1)
            gain = np.float32(rng.uniform(0.3, 1) * np.iinfo(np.int16).max)
            samples = (waveform * gain).astype(np.int16)
            soundfile.write(output_directory / split / name, samples, SAMPLE_RATE_HZ)


def write_large_vocabulary_corpus(output_directory: Path) -> None:
    """Write short noise clips with a vocabulary of Clotho's size, for a full-size decoder."""
    words = [f"word{index}" for index in range(VOCABULARY_SIZE)]
    sentences = map(" ".join, batched(words, MAX_CAPTION_WORDS))
    caption_sets = list(batched(sentences, CAPTIONS_PER_CLIP))
    rng = np.random.default_rng(0)
    for split in SPLITS:
        split_sets = caption_sets if split == TRAIN else caption_sets[:2]
        captions = {f"{split}{index}.wav": list(texts) for index, texts in enumerate(split_sets)}
        (output_directory / split).mkdir(parents=True)
        write_captions(get_captions_path(output_directory, split), captions)
        for name in captions:
            noise = rng.normal(0, 0.1, SAMPLE_RATE_HZ // 2)
            soundfile.write(output_directory / split / name, noise, SAMPLE_RATE_HZ)


def write_scoring_tables(
    data_directory: Path, output_directory: Path, clip_count: int
) -> tuple[Path, Path]:
    """Write Clotho's references and CoNeTTE's predictions for some clips. Return both paths."""
    all_references = read_captions(get_captions_path(data_directory / "clotho_v2", TEST))
    references = dict(islice(all_references.items(), clip_count))
    all_predictions = read_predictions(data_directory / "conette/predictions.csv")
    references_path = output_directory / "references.csv"
    predictions_path = output_directory / "predictions.csv"
    write_captions(references_path, references)
    write_predictions(predictions_path, {name: all_predictions[name] for name in references})
    return references_path, predictions_path
