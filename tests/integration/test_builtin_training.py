"""Training, fine-tuning and installing the built-in model."""

import csv
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from support.base_tables import write_small_tables
from support.paths import REPOSITORY_ROOT
from support.shell import run_shell

from espnet_plugins import Audio2Text
from espnet_plugins.builtin_training.corpus import class_balancing
from espnet_plugins.builtin_training.corpus.sources import TABLE_URLS, fetch_source_tables
from espnet_plugins.builtin_training.export import export_base_model
from espnet_plugins.builtin_training.write_corpus import create_corpus_artifact
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.tag_captioner.feature_layout import STYLES
from espnet_plugins.tables.captions import write_captions

HELD_OUT_TABLES = [
    "clotho_v2/clotho_captions_validation.csv",
    "clotho_v2/clotho_captions_evaluation.csv",
    "clotho_v2/clotho_metadata_validation.csv",
    "clotho_v2/clotho_metadata_evaluation.csv",
]
TINY_TRAIN_ARGS = (
    "--max_epoch 1 --num_iters_per_epoch 2 --decoder_conf hidden_size=16 --valid_batch_size 100"
)


@pytest.fixture
def tables_directory(real_data, tmp_path):
    """Small tables of training captions, and Clotho's held-out tables in full."""
    directory = tmp_path / "tables"
    write_small_tables(real_data, directory)
    for name in HELD_OUT_TABLES:
        shutil.copyfile(real_data / name, directory / name)
    return directory


@contextmanager
def record_opened_paths():
    """Yield a set that collects every path that this process opens within the block."""
    opened_paths = set()
    is_recording = True

    def record_open_event(event, arguments):
        if is_recording and event == "open":
            opened_paths.add(str(arguments[0]))

    sys.addaudithook(record_open_event)
    try:
        yield opened_paths
    finally:
        is_recording = False  # An audit hook cannot be removed.


def test_base_training_reads_no_held_out_table(
    tables_directory, real_data, recipe, monkeypatch, on_cpu
):
    for name in ("_SYNTHETIC_TARGET_COUNTS", "_CROSS_CORPUS_TARGET_COUNTS", "_GENERAL_CLIP_COUNTS"):
        monkeypatch.setattr(class_balancing, name, dict.fromkeys(STYLES, 0))  # a small corpus
    source_directory = recipe.directory / "data/base_source"
    with record_opened_paths() as opened_names:
        tables = fetch_source_tables(tables_directory)
        create_corpus_artifact(tables, source_directory).build_if_stale()
        recipe.run(
            *("--corpus", "data/base_source/base_tags", "--config", "conf/base.yaml"),
            *("--tag", "base", "--stop_stage", 7, "--train_args", TINY_TRAIN_ARGS),
        )
    opened_paths = set(map(Path, opened_names))
    opened_tables = {path for path in opened_paths if path.is_relative_to(tables_directory)}
    assert opened_tables == {tables_directory / name for name in TABLE_URLS}
    assert not set(TABLE_URLS) & set(HELD_OUT_TABLES)
    real_paths = {path for path in opened_paths if path.is_relative_to(real_data)}
    assert {path.parent for path in real_paths} == {real_data / "ced_tiny"}

    archive_path = recipe.directory / "base.zip"
    trained_model = load_model(recipe.directory / "exp/base")
    export_base_model(trained_model, source_directory / "base_tags", archive_path)
    audio2text = Audio2Text.from_pretrained(archive_path, consensus_samples=0)
    assert audio2text.accepts_audio
    assert audio2text.trained_model.matcher
    assert next(audio2text.caption_features([torch.full((1, NUM_AUDIOSET_CLASSES), 0.1)]))
    assert audio2text.trained_model.card == load_model("base").card


def test_fine_tuning_base_learns_corrections_and_keeps_other_captions(recipe, real_data, capsys):
    audio_directory = real_data / "esc50/audio"
    with (real_data / "esc50/labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["fold"] == "1"]
    corrected_names = [row["file_name"] for row in rows if row["label"] == "toilet_flush"]
    correction = "the cistern empties noisily"
    corpus = recipe.directory / "corrections"
    corpus.mkdir()
    for name in corrected_names[:7]:
        shutil.copyfile(audio_directory / name, corpus / name)
    write_captions(corpus / "captions.csv", {name: [correction] for name in corrected_names[:7]})

    recipe.update_config("fine_tune", max_epoch=1, min_iters_per_epoch=50)
    recipe.run("--corpus", corpus, "--init_model", "base", "--tag", "child", "--metrics", "rouge_l")
    assert re.search(r"Before and after fine-tuning.*\n.*\n.* -> 100.0", capsys.readouterr().out)
    tuned = Audio2Text.from_pretrained(recipe.directory / "exp/child/model.zip")
    base = Audio2Text.from_pretrained("base")
    assert tuned(audio_directory / corrected_names[7]) == correction
    dog_path = real_data / "esc10/validation/4-191687-A.ogg"
    assert tuned(dog_path) == base(dog_path)
    base_tokens = base.trained_model.config.token_list
    assert set(tuned.trained_model.config.token_list) == {*base_tokens, *correction.split()}
    assert tuned.trained_model.frontend_weights
    assert "non-commercial research" in tuned.trained_model.card


@pytest.mark.slow
def test_base_script_trains_and_exports(tables_directory, recipe):
    command = f'local/base.sh --tables "{tables_directory}" --train_args "{TINY_TRAIN_ARGS}"'
    assert run_shell(command, recipe.directory).stdout.endswith("exp/base/base.zip\n")
    assert load_model(recipe.directory / "exp/base/base.zip").config.longest_seconds == 30


@pytest.mark.slow
def test_wheel_of_last_commit_captions_m4a_in_empty_environment(real_data, tmp_path):
    uv = f'"{Path(sys.executable).with_name("uv")}"'
    python_option = f'--python "{sys.executable}"'
    clip_path = real_data / "esc10/validation/4-191687-A.ogg"
    commands = [
        f'git clone -q "{REPOSITORY_ROOT}" clone',
        f"{uv} build -q {python_option} --out-dir dist clone",
        f"{uv} venv -q {python_option} env",
        f"{uv} pip install -q --python env/bin/python dist/*.whl",
        f'ffmpeg -v error -i "{clip_path}" dog.m4a',
    ]
    run_shell("\n".join(commands), tmp_path)
    result = run_shell("env/bin/cfsr caption base dog.m4a", tmp_path, PYTHONPATH="")
    assert re.search(r"\bdogs?\b", result.stdout)
