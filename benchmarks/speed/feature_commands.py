"""The inputs and commands that exercise each feature, through each interface that offers it."""

import csv
import json
import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks.speed.datasets import (
    SAMPLE_RATE_HZ,
    read_real_audio,
    write_scoring_tables,
    write_short_noise,
)
from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import TEST, TRAIN, VALID
from espnet_plugins.tables.captions import read_captions, write_captions
from espnet_plugins.tables.kaldi import write_kaldi_table

_COMPARISON_SYSTEMS = ("precnn_transformer", "temporal_attention", "transformer_lm", "cl4ac")
_SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_CAPTION_SCRIPT = """
import pathlib, sys
from espnet_plugins import Audio2Text
model, method, directory = sys.argv[1:]
getattr(Audio2Text.from_pretrained(model), method)(list(pathlib.Path(directory).iterdir()))
"""
_TAG_SCRIPT = """
import pathlib, sys
from espnet_plugins import AudioTagger
method, directory = sys.argv[1:]
getattr(AudioTagger(), method)(list(pathlib.Path(directory).iterdir()))
"""
_INDEX_SCRIPT = "import sys, espnet_plugins; espnet_plugins.update_index(*sys.argv[1:])"
_SEARCH_SCRIPT = "import sys, espnet_plugins; espnet_plugins.search_index(*sys.argv[1:])"
_ENSEMBLE_SCRIPT = """
import pathlib, sys
from espnet_plugins import Audio2Text
model, member, directory = sys.argv[1:]
Audio2Text.from_pretrained(model, ensemble=[member])(list(pathlib.Path(directory).iterdir()))
"""
_QUERY = "a dog barking in the rain"


class Command(NamedTuple):
    """One command to time. `interface` is `run.sh`, `cfsr` or `Python`."""

    feature: str
    interface: str
    arguments: tuple[object, ...]


class FeatureGroup(NamedTuple):
    """Features that share their inputs.

    Attributes:
        generate_commands: Takes the data directory, a work directory and a size. It writes inputs
            of that size, and yields commands that must be run in order.
        unit: The unit of `sizes`.
        sizes: The sizes of the small and the large input.
    """

    generate_commands: Callable[[Path, Path, int], Iterator[Command]]
    unit: str
    sizes: tuple[int, int]


def _generate_base_commands(
    data_directory: Path, directory: Path, clip_count: int
) -> Iterator[Command]:
    """Caption with `base`, fine-tune it, and write reports."""
    corpus = _write_esc10_subset(data_directory, directory, clip_count)
    yield Command("`base`", "cfsr", ("caption", "base", corpus / TRAIN))
    yield Command("`base`", "Python", (_CAPTION_SCRIPT, "base", "__call__", corpus / TRAIN))

    until_scoring = _build_recipe_arguments(corpus, directory, stop_stage=9)
    until_report = _build_recipe_arguments(corpus, directory, stop_stage=10)
    fine_tuning = ("--init_model", "base", "--proxy_weight", 0, "--train_args", "--max_epoch 1")
    yield Command("`base`, fine-tuned", "run.sh", (*until_scoring, *fine_tuning))
    yield Command("Report", "run.sh", (*until_report, "--stage", 10))
    scoring = ("--stage", 9, "--metrics", "sbert_sim,vocab", "--sentence_model", _SENTENCE_MODEL)
    yield Command("Stage 9 with `sbert_sim` and `vocab`", "run.sh", (*until_scoring, *scoring))
    report = ("--beam-size", 1, "--metrics", "cider_d", "--html", directory / "page.html")
    yield Command("Report", "cfsr", ("evaluate", "base", corpus, "--split", TRAIN, *report))


def _generate_segment_commands(
    data_directory: Path, directory: Path, minutes: int
) -> Iterator[Command]:
    """Write timed captions, subtitles and events for one long recording."""
    path = directory / "audio/long.flac"
    path.parent.mkdir()
    waveform = np.resize(read_real_audio(data_directory), minutes * 60 * SAMPLE_RATE_HZ)
    soundfile.write(path, waveform, SAMPLE_RATE_HZ)
    yield Command("Segments", "Python", (_CAPTION_SCRIPT, "base", "segments", path.parent))
    yield Command("Segments", "cfsr", ("caption", "base", path, "--segments"))
    yield Command("Subtitles", "cfsr", ("caption", "base", path, "--format", "srt"))
    yield Command("Events", "Python", (_TAG_SCRIPT, "detect_events", path.parent))
    yield Command("Events", "cfsr", ("tag", path, "--segments"))


def _generate_archive_commands(
    data_directory: Path, directory: Path, clip_count: int
) -> Iterator[Command]:
    """Tag clips, index them twice, and search the index."""
    audio = _write_esc10_subset(data_directory, directory, clip_count) / TRAIN
    yield Command("Tags", "cfsr", ("tag", audio))
    yield Command("Tags", "Python", (_TAG_SCRIPT, "detect_tags", audio))
    index_path = directory / "cfsr.db"
    for feature in ("A new index", "An up-to-date index"):
        yield Command(feature, "cfsr", ("caption", "base", audio, "--index", index_path))
        yield Command(feature, "Python", (_INDEX_SCRIPT, directory / "python.db", audio))
    yield Command("Search", "cfsr", ("search", index_path, _QUERY))
    yield Command("Search", "Python", (_SEARCH_SCRIPT, index_path, _QUERY))


def _generate_training_commands(
    data_directory: Path, directory: Path, clip_count: int
) -> Iterator[Command]:
    """Sweep two seeds for one epoch, caption with their ensemble, and continue one with SCST."""
    corpus = _write_esc10_subset(data_directory, directory, clip_count)
    options = (
        *_build_recipe_arguments(corpus, directory, stop_stage=9),
        *("--proxy_weight", 0, "--train_args", "--max_epoch 1"),
    )
    sweep = ("sweep", *options, "--config", "conf/efficientat.yaml", "--seeds", 1, 2)
    yield Command("A sweep of two seeds", "cfsr", sweep)
    model, member = (directory / f"exp/timed_seed{seed}" for seed in (1, 2))
    audio = corpus / TRAIN
    yield Command("An ensemble of two", "cfsr", ("caption", model, audio, "--ensemble", member))
    yield Command("An ensemble of two", "Python", (_ENSEMBLE_SCRIPT, model, member, audio))
    scst = (*options, "--config", "conf/scst.yaml", "--init_model", model)
    yield Command("Self-critical training", "run.sh", scst)


def _generate_layout_commands(
    data_directory: Path, directory: Path, clip_count: int
) -> Iterator[Command]:
    """Run stage 1 and `cfsr evaluate` on the same clips in each layout."""
    config = ("--config", "conf/demo.yaml", "--proxy_weight", 0)
    for layout, corpus in _write_all_layouts(directory / "corpus", clip_count).items():
        stage1 = _build_recipe_arguments(corpus, directory / layout, stop_stage=1)
        yield Command(f"`{layout}`", "run.sh", (*stage1, "--layout", layout, *config))
        evaluation = ("evaluate", "base", corpus, "--layout", layout, "--metrics", "cider_d")
        yield Command(f"`{layout}`", "cfsr", evaluation)


def _generate_system_commands(
    data_directory: Path, directory: Path, clip_count: int
) -> Iterator[Command]:
    """Train each comparison system for one epoch per phase from random weights, then caption."""
    corpus = _write_esc10_subset(data_directory, directory, clip_count)
    for system in _COMPARISON_SYSTEMS:
        feature = f"`{system}`"
        training = (
            *_build_recipe_arguments(corpus, directory / system, stop_stage=10),
            *("--config", f"conf/paper/{system}.yaml", "--dumpdir", directory / "dump"),
            *("--train_args", "--max_epoch 1 --encoder_conf pretrained=null"),
        )
        yield Command(feature, "run.sh", training)
        model_path = directory / system / "exp/timed/model.zip"
        yield Command(feature, "cfsr", ("caption", model_path, corpus / TRAIN))
        yield Command(feature, "Python", (_CAPTION_SCRIPT, model_path, "__call__", corpus / TRAIN))


def _generate_metric_commands(
    data_directory: Path, directory: Path, clip_count: int
) -> Iterator[Command]:
    """Score CoNeTTE's predictions with `sbert_sim` and `vocab`."""
    references_path, predictions_path = write_scoring_tables(data_directory, directory, clip_count)
    arguments = (
        *("score", "--references", references_path, "--predictions", predictions_path),
        *("--metrics", "sbert_sim,vocab", "--sentence-model", _SENTENCE_MODEL),
    )
    yield Command("`sbert_sim` and `vocab`", "cfsr", arguments)


def _write_all_layouts(corpus: Path, training_clip_count: int) -> dict[str, Path]:
    """Write noise clips with tables in every layout. Return each layout's `--corpus` path."""
    rng = np.random.default_rng(0)
    caption = "a hiss"
    sheet_rows = []
    for split, label, clip_count in (
        (TRAIN, "train", training_clip_count),
        (VALID, "val", 2),
        (TEST, "test", 2),
    ):
        # Eleven characters, as in a YouTube id.
        names = [f"{label:_<5}{index:06}" for index in range(clip_count)]
        audio_paths = {name: corpus / split / f"{name}.wav" for name in names}
        (corpus / split).mkdir(parents=True)
        for path in audio_paths.values():
            write_short_noise(path, rng)

        clotho_captions = {path.name: [caption] * 2 for path in audio_paths.values()}
        write_captions(get_captions_path(corpus, split), clotho_captions)
        write_kaldi_table(corpus / "kaldi" / label / "wav.scp", audio_paths)
        write_kaldi_table(corpus / "kaldi" / label / "text", dict.fromkeys(names, caption))
        audiocaps_rows = [
            {"audiocap_id": index, "youtube_id": name, "start_time": 0, "caption": caption}
            for index, name in enumerate(names)
        ]
        _write_csv(corpus / f"{label}.csv", audiocaps_rows)
        sheet_rows += [
            {"file": f"{name}.wav", "caption": caption, "split": label} for name in names
        ]
    (corpus / "all.json").write_text(json.dumps(sheet_rows))
    _write_csv(corpus / "sheet.csv", sheet_rows)
    return {
        "clotho": corpus,
        "kaldi": corpus / "kaldi",
        "audiocaps": corpus,
        "sheet": corpus / "sheet.csv",
        "wavcaps": corpus / "all.json",
    }


def _write_csv(path: Path, rows: list[dict]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(rows)


def _write_esc10_subset(data_directory: Path, directory: Path, training_clip_count: int) -> Path:
    """Copy the first clips of each ESC-10 split to `directory/corpus`, and return that path."""
    source = data_directory / "esc10"
    corpus = directory / "corpus"
    clip_counts = {TRAIN: training_clip_count, VALID: 2, TEST: max(2, training_clip_count // 4)}
    for split, clip_count in clip_counts.items():
        captions = dict(islice(read_captions(get_captions_path(source, split)).items(), clip_count))
        write_captions(get_captions_path(corpus, split), captions)
        (corpus / split).mkdir()
        for name in captions:
            shutil.copy(source / split / name, corpus / split)
    return corpus


def _build_recipe_arguments(corpus: Path, directory: Path, stop_stage: int) -> tuple[object, ...]:
    """Return `run.sh` arguments that keep all outputs below `directory`."""
    return (
        *("--corpus", corpus, "--tag", "timed", "--stop_stage", stop_stage, "--metrics", "cider_d"),
        *("--datadir", directory / "data"),
        *("--dumpdir", directory / "dump"),
        *("--expdir", directory / "exp"),
    )


FEATURE_GROUPS = {
    "base": FeatureGroup(_generate_base_commands, "clips", (2, 40)),
    "segments": FeatureGroup(_generate_segment_commands, "minutes", (1, 10)),
    "archives": FeatureGroup(_generate_archive_commands, "clips", (2, 40)),
    "training": FeatureGroup(_generate_training_commands, "clips", (4, 40)),
    "layouts": FeatureGroup(_generate_layout_commands, "clips", (20, 2000)),
    "metrics": FeatureGroup(_generate_metric_commands, "clips", (20, 1045)),
    "systems": FeatureGroup(_generate_system_commands, "clips", (2, 8)),
}
