"""`cfsr evaluate` excludes a model's training audio, and loses neither files nor captions."""

import os
import re
import shutil
from pathlib import Path

import pytest
import soundfile
from support.corpora import write_rows
from support.experiments import extract_fixture
from support.paths import load_json

from espnet_plugins import Audio2Text
from espnet_plugins.cli.main import main
from espnet_plugins.corpora.data_directory import read_prepared_clips
from espnet_plugins.corpora.splits import TEST, TRAIN, VALID
from espnet_plugins.inference.loading.archive import pack_model
from espnet_plugins.inference.loading.resolver import load_model
from espnet_plugins.report.provenance import read_provenance
from espnet_plugins.tables.captions import read_predictions


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for the captions that are kept
    monkeypatch.setattr("espnet_plugins.scoring.scorer.has_java", lambda: False)


@pytest.fixture
def packed_model(completed_recipe):
    """A copy of a packed model, away from its experiment."""
    return shutil.copy(completed_recipe.experiment_directory / "model.zip", "copy.zip")


def write_corpus(source_directory, splits=(TRAIN, TEST), corpus=Path("corpus")):
    """Copy the audio of `splits` to `<split>_<index>.*`, and list it in a table without splits."""
    corpus.mkdir()
    rows = [["file", "caption_1", "caption_2"]]
    for split in splits:
        for index, path in enumerate(sorted((source_directory / split).iterdir())):
            name = f"{split}_{index}{path.suffix}"
            shutil.copy(path, corpus / name)
            rows.append([name, "A bell rings.", f"Sound {index}"])
    write_rows(corpus / "log.csv", rows)
    return corpus


def evaluate(model, *options, corpus="corpus"):
    arguments = [model, corpus, "--metrics", "cider_d", "--output", "out", *options]
    return main(["evaluate", *map(str, arguments)])


def get_scored_splits():
    return {name.partition("_")[0] for name in read_predictions(Path("out/predictions.csv"))}


def find_kept_captions(message):
    return read_predictions(Path(re.search(r"--predictions (\S+captions.csv)", message)[1]))


def test_evaluate_excludes_and_counts_training_clips(completed_recipe, packed_model, capsys):
    write_corpus(completed_recipe.corpus_directory)
    assert evaluate(packed_model) == 0
    assert get_scored_splits() == {TEST}
    assert "9 of 13 clips" in capsys.readouterr().out
    assert "9 of 13 clips" in read_provenance(Path("out")).notes[0]


def test_evaluate_with_ensemble_excludes_training_clips_of_any_member(
    completed_recipe, packed_model
):
    write_corpus(completed_recipe.corpus_directory)
    pack_model(load_model(packed_model), Path("no_record.zip"), include_frontend=False)
    assert evaluate("no_record.zip", "--ensemble", packed_model) == 0
    assert get_scored_splits() == {TEST}
    assert read_provenance(Path("out")).metadata["Model"] == "no_record.zip + copy.zip"


def test_evaluate_excludes_segments_and_lossy_copies_of_training_clips(
    completed_recipe, packed_model
):
    corpus = write_corpus(completed_recipe.corpus_directory)
    soundfile.write(corpus / "lossy.mp3", *soundfile.read(corpus / f"{TRAIN}_1.wav"))
    rows = [
        [f"{name}.wav", 0.2, 0.9, "A bell"] for name in (f"{TRAIN}_0", f"{TEST}_0", f"{TEST}_1")
    ]
    header = ["file", "start", "end", "caption"]
    write_rows(corpus / "log.csv", [header, *rows, ["lossy.mp3", "", "", "Rain"]])
    assert evaluate(packed_model) == 0
    assert get_scored_splits() == {TEST}


def test_evaluate_scores_training_clips_only_on_request(completed_recipe, packed_model, capsys):
    write_corpus(completed_recipe.corpus_directory, [TRAIN])
    assert evaluate(packed_model) == 1
    assert "--split development" in capsys.readouterr().err
    assert evaluate(packed_model, "--split", TRAIN, corpus=completed_recipe.corpus_directory) == 0
    assert len(read_predictions(Path("out/predictions.csv"))) == 9


@pytest.mark.parametrize(
    ("fixture", "model"),
    [("format1", "exp/gru"), ("format2", "exp/tuned/model.zip"), ("format2", "exp/unpacked")],
)
def test_evaluate_recovers_the_training_audio_of_a_released_experiment(fixture, model, tmp_path):
    recipe_directory = extract_fixture(fixture, tmp_path / "recipe")
    write_corpus(recipe_directory / "tiny")
    if model == "exp/unpacked":  # without a packed model and without the data directories
        ignore = shutil.ignore_patterns("model.zip")
        shutil.copytree(recipe_directory / "exp/gru", recipe_directory / model, ignore=ignore)
        shutil.rmtree(recipe_directory / "data")
    assert evaluate(recipe_directory / model) == 0
    assert get_scored_splits() == {TEST}


def test_evaluate_says_that_a_released_packed_model_has_unknown_training_audio(tmp_path, capsys):
    recipe_directory = extract_fixture("format2", tmp_path / "recipe")
    write_corpus(recipe_directory / "tiny", [TEST])
    assert evaluate(shutil.copy(recipe_directory / "exp/gru/model.zip", "copy.zip")) == 0
    assert "training audio is unknown" in capsys.readouterr().out


def test_fine_tuning_inherits_training_audio_and_never_holds_it_out(
    completed_recipe, packed_model, recipe, tmp_path
):
    source_directory = completed_recipe.corpus_directory
    write_corpus(source_directory, [TRAIN, VALID], recipe.directory / "grown")
    (recipe.directory / "grown/development_0.wav").unlink()
    options = ["--corpus", "grown", "--skip_missing", "--init_model", tmp_path / packed_model]
    recipe.run(*options, "--tag", "tuned", "--proxy_weight", 0, "--train_args", "--max_epoch 1")
    for split in (VALID, TEST):
        clips = read_prepared_clips(recipe.directory / "data/grown" / split)
        assert all(clip.name.startswith(VALID) for clip in clips)

    shutil.copy(recipe.directory / "exp/tuned/model.zip", packed_model)
    write_corpus(source_directory)
    assert evaluate(packed_model) == 0
    assert get_scored_splits() == {TEST}


@pytest.mark.parametrize(
    ("file_name", "content"),
    [("origin.json", '{"site": "Oslo"}'), ("predictions.csv", "file_name,caption_predicted\na,b")],
)
def test_evaluate_rejects_an_occupied_output_before_captioning(
    file_name, content, completed_recipe, packed_model, monkeypatch, capsys
):
    write_corpus(completed_recipe.corpus_directory, [TEST])
    Path("out").mkdir()
    Path("out", file_name).write_text(content)
    monkeypatch.delattr(Audio2Text, "listen")
    assert evaluate(packed_model) == 1
    assert file_name in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {file_name: content}


def test_evaluate_keeps_captions_that_differ_from_those_in_its_output(
    completed_recipe, packed_model, capsys
):
    corpus = write_corpus(completed_recipe.corpus_directory, [TEST])
    assert evaluate(packed_model) == 0
    assert evaluate(packed_model) == 0
    expected_scores = load_json(Path("out/scores.json"))
    soundfile.write(corpus / f"{TEST}_0.wav", [0.0] * 8000, 8000)
    assert evaluate(packed_model) == 1
    assert find_kept_captions(capsys.readouterr().err)[f"{TEST}_0.wav"] == "silence"
    assert load_json(Path("out/scores.json")) == expected_scores


def test_evaluate_keeps_the_other_captions_if_a_file_is_truncated(
    completed_recipe, packed_model, capsys
):
    corpus = write_corpus(completed_recipe.corpus_directory, [TEST])
    os.truncate(corpus / f"{TEST}_0.wav", 5000)
    assert evaluate(packed_model) == 1
    message = capsys.readouterr().err
    assert "truncated" in message
    assert len(find_kept_captions(message)) == 3
    assert evaluate(packed_model, "--skip_missing") == 0
    assert load_json(Path("out/scores.json"))["clips_left_out"] == 1


def test_evaluate_accepts_a_directory_name_that_is_not_utf8(completed_recipe, packed_model):
    corpus = Path(os.fsdecode(b"caf\xe9"))
    write_corpus(completed_recipe.corpus_directory, [TEST], corpus)
    assert evaluate(packed_model, "--html", "page.html", corpus=corpus) == 0
    assert "caf\\xe9" in Path("page.html").read_text(encoding="utf-8")
    assert "caf\\xe9" in read_provenance(Path("out")).metadata["Corpus"]
    assert len(read_predictions(Path("out/predictions.csv"))) == 4
