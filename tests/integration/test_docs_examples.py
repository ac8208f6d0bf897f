"""Run the documentation's examples, with the demo corpus reduced to a few clips."""

import contextlib
import re
import socket

import pytest
import torch
from support.docs import DOCS_DIRECTORY, PAGES, find_code_blocks, run_docs_page, split_commands
from support.paths import load_json
from support.shell import run_shell

from espnet_plugins.cli.main import main
from espnet_plugins.corpora.data_directory import read_prepared_clips
from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.tables.captions import read_predictions
from espnet_plugins.tables.kaldi import read_kaldi_table


def run_page_in_process(page_name, directory):
    """Run a page that has only plain `cfsr` and `run.sh` commands, importing torch only once."""
    blocks = find_code_blocks(DOCS_DIRECTORY / page_name)
    script = "".join(block.code for block in blocks if block.is_runnable)
    command_prefixes = {"cfsr": [], "./run.sh": ["run"]}
    with contextlib.chdir(directory):
        for program, *arguments in split_commands(script):
            assert main([*command_prefixes[program], *arguments]) == 0


def test_every_page_with_runnable_blocks_has_a_test():
    runnable_pages = [
        page for page in PAGES if any(block.is_runnable for block in find_code_blocks(page))
    ]
    assert runnable_pages
    for page in runnable_pages:
        prefix = f"test_{page.stem.replace('-', '_')}_page_"
        assert any(name.startswith(prefix) for name in globals()), page.name


def test_captioning_page_reproduces_stage_8_predictions(demo_directory):
    stdout = run_docs_page("captioning.md", demo_directory).stdout

    expected = read_predictions(demo_directory / "exp/demo/decode_evaluation/predictions.csv")
    assert read_predictions(demo_directory / "predictions.csv") == expected
    assert stdout.startswith("file_name,caption_predicted,rank,score\n")


@pytest.mark.slow
def test_corpora_page_prepares_sheet_and_custom_layout(demo_directory):
    run_docs_page("corpora.md", demo_directory)

    data_directory = demo_directory / "data"
    clip_counts = [
        len(read_prepared_clips(data_directory / "field_work" / split)) for split in SPLITS
    ]
    assert clip_counts == [5, 2, 2]

    clips = [
        clip for split in SPLITS for clip in read_prepared_clips(data_directory / "notes" / split)
    ]
    audio_paths = data_directory.glob("demo_source/corpus/*/*.wav")
    assert sorted(clip.name for clip in clips) == sorted(path.name for path in audio_paths)
    assert all(clip.captions == ["a bell rings", "a chime sounds"] for clip in clips)


@pytest.mark.slow
def test_other_recipes_page_trains_espnet_asr_with_regularizer(demo_directory):
    run_docs_page("other-recipes.md", demo_directory)

    experiment_directory = demo_directory / "exp/my_asr"
    decoded_lines = (experiment_directory / "decode/1best_recog/text").read_text().splitlines()
    references = read_kaldi_table(demo_directory / "data/demo/validation/text")
    assert [line.split()[0] for line in decoded_lines] == list(references)
    checkpoint = torch.load(experiment_directory / "checkpoint.pth")
    assert checkpoint["reporter"]["stats"][1]["train"]["loss_proxy"] > 0


def test_custom_classes_page_applies_encoder_loss_and_scorer(demo_directory):
    stdout = run_docs_page("custom-classes.md", demo_directory).stdout

    predictions_path = demo_directory / "exp/demo_mine/decode_evaluation/predictions.csv"
    assert predictions_path.read_text() in stdout

    experiment_directory = demo_directory / "exp/demo_penalty"
    for epoch in load_json(experiment_directory / "history.json"):
        builtin_loss = epoch["train_loss_ce"] + 0.5 * epoch["train_loss_proxy"]
        custom_loss = epoch["train_loss_overconfidence"]
        assert custom_loss > 0
        assert epoch["train_loss"] == pytest.approx(builtin_loss + 0.3 * custom_loss)
    assert "loss_overconfidence=" in (experiment_directory / "train.log").read_text()
    report = (experiment_directory / "report.html").read_text()
    assert re.search("(?i)<figcaption.{0,40}overconfidence", report)

    (decode_directory,) = experiment_directory.glob("decode_evaluation_scorers*")
    captions = read_predictions(decode_directory / "predictions.csv").values()
    assert all(caption and "a" not in caption.split() for caption in captions)


def test_custom_metrics_page_scores_and_compares_word_recall(tmp_path):
    stdout = run_docs_page("custom-metrics.md", tmp_path).stdout

    scores = load_json(tmp_path / "scored/scores.json")
    assert scores["my_metrics.WordRecall"] == (3 / 4 + 1 / 4) / 2
    assert "Word recall  50.0" in stdout
    assert re.search(r"Word recall +\|\n.*\n\| mine .*\| +50\.0 ", stdout)


def test_experiments_page_redecodes_extends_fine_tunes_and_evaluates(
    demo_directory, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "1000")  # `cfsr experiments` prints a table only if it fits
    run_page_in_process("experiments.md", demo_directory)
    stdout = capsys.readouterr().out

    trial_directory = demo_directory / "exp/trial"
    archived_directory = trial_directory / "until_epoch1"
    archived_scores = load_json(archived_directory / "decode_evaluation/scores.json")
    assert {"bleu_1", "cider_d"} <= archived_scores.keys()
    assert len(list(archived_directory.glob("decode_evaluation_beam_size_5_*/scores.json"))) == 1

    history = load_json(trial_directory / "history.json")
    assert len(history) == 2
    assert "trial/until_epoch1" in stdout

    fine_tuning_history = load_json(demo_directory / "exp/demo_from_trial/history.json")
    assert fine_tuning_history[0]["train_loss_ce"] < history[0]["train_loss_ce"]

    # `cfsr evaluate` prints the score of stage 9, just before the table of `cfsr experiments`.
    cider_d = 100 * load_json(trial_directory / "decode_validation/scores.json")["cider_d"]
    assert re.search(rf"CIDEr-D +{cider_d:.1f}\n\| Experiment", stdout)
    assert "synthetic validation 000.wav" in (demo_directory / "trial.html").read_text()

    # Without --delete, `cfsr clean` only lists the checkpoint.
    assert "exp/trial/checkpoint.pth" in stdout
    assert (trial_directory / "checkpoint.pth").exists()


@pytest.mark.slow
def test_features_page_trains_on_precomputed_features(demo_directory):
    run_docs_page("features.md", demo_directory)

    assert (demo_directory / "exp/arrays/model.zip").exists()


@pytest.mark.slow
def test_gpus_page_trains_in_two_processes(demo_directory):
    with socket.create_server(("127.0.0.1", 0)) as server:
        free_port = server.getsockname()[1]

    run_docs_page("gpus.md", demo_directory, PET_MASTER_PORT=free_port, GLOO_SOCKET_IFNAME="lo")

    assert "\ndistributed: true" in (demo_directory / "exp/two/config.yaml").read_text()


@pytest.mark.slow
def test_base_page_captions_and_fine_tunes(real_data, recipe):
    clip_path = min((real_data / "esc10/validation").iterdir())
    run_shell(f'ffmpeg -v error -i "{clip_path}" recording.m4a', recipe.directory)
    (recipe.directory / "my_corpus").symlink_to(recipe.corpus_directory)
    recipe.update_config("fine_tune", max_epoch=1)
    weights_path = real_data / "efficientat/mn04_as_mAP_432.pt"

    stdout = run_docs_page("base.md", recipe.directory, MN04_WEIGHTS=weights_path).stdout

    assert "\na dog barks" in stdout
    assert (recipe.directory / "exp/mine/model.zip").exists()
