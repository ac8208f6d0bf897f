"""The page of `cfsr compare --html`."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.synthetic_reports import (
    REFERENCES,
    build_predictions,
    read_page_clips,
    read_page_text,
    write_experiment,
    write_tone,
)
from support.synthetic_scores import extract_format1_fixture

from espnet_plugins.cli.main import main
from espnet_plugins.report.provenance import Provenance, write_provenance
from espnet_plugins.scoring.score_files import load_scores

SEEDS_BY_GROUP = {"baseline": [1, 2], "better": [3], "best": [4, 5]}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Five experiment directories, by seed."""
    root = tmp_path_factory.mktemp("exp")
    audio_path = write_tone(root / "tone.wav")
    directories = {seed: root / str(seed) for seed in range(1, 6)}
    for seed, directory in directories.items():
        write_experiment(directory, seed, audio_path, has_history=seed == 1)
    return directories


def run_compare(page_path, *arguments):
    """Write a comparison page, and return its text."""
    options = ["--resamples", "100", "--html", page_path]
    assert main(["compare", *map(str, [*arguments, *options])]) == 0
    return read_page_text(page_path)


def test_comparison_page_lists_clips_with_largest_difference(runs, tmp_path):
    group_options = []
    for name, seeds in SEEDS_BY_GROUP.items():
        group_options += ["--group", name, *(runs[seed] for seed in seeds)]
    page_path = tmp_path / "page.html"
    page_text = run_compare(page_path, *group_options)

    scores_by_seed = {
        seed: load_scores(directory / "decode_evaluation").get_clip_scores()["cider_d"]
        for seed, directory in runs.items()
    }
    group_means = {
        name: [
            100 * np.mean([scores_by_seed[seed][clip_index] for seed in seeds])
            for seeds in SEEDS_BY_GROUP.values()
        ]
        for clip_index, name in enumerate(REFERENCES)
    }
    expected_names = sorted(group_means, key=lambda name: -np.ptp(group_means[name]))[:50]
    best_predictions = [build_predictions(seed) for seed in SEEDS_BY_GROUP["best"]]
    clips = read_page_clips(page_path)
    assert [clip["name"] for clip in clips] == expected_names
    for clip in clips:
        baseline_mean, *system_means = group_means[clip["name"]]
        expected_differences = [mean - baseline_mean for mean in system_means]
        assert clip["scores"] == pytest.approx(expected_differences, abs=1e-3)
        assert clip["references"] == REFERENCES[clip["name"]]
        texts = {entry["text"] for entry in clip["captions"] if entry["label"].startswith("best #")}
        assert texts == {predictions[clip["name"]] for predictions in best_predictions}
    assert "The 50 of 60 clips with the largest difference in CIDEr-D" in page_text
    assert "best \N{MINUS SIGN} baseline" in page_text
    cider_row = re.search(r'<tr class="main-metric">(.*?)</tr>', page_text, re.DOTALL)[1]
    baseline_mean, *system_means = np.mean(list(group_means.values()), axis=0)
    assert re.findall("<b>(.*?)</b>", cider_row) == [
        f"{mean - baseline_mean:+.1f}" for mean in system_means
    ]
    assert list(tmp_path.iterdir()) == [page_path]


def test_comparison_page_without_clips_gives_the_reason(runs, tmp_path):
    page_path = tmp_path / "page.html"
    baseline = ["--group", "a", runs[2]]
    text = run_compare(page_path, *baseline, "--group", "b", runs[2])
    assert "Largest differences" in text
    assert "the same CIDEr-D on every clip" in text
    text = run_compare(page_path, *baseline, "--group", "b", runs[3], "--metrics", "spice")
    assert "no per-clip metric in common" in text
    assert "Largest differences" not in run_compare(page_path, *baseline)


def test_comparison_page_finds_moved_audio_with_audio_option(tmp_path):
    audio_path = write_tone(tmp_path / "tone.wav")
    group_options = []
    for seed in (1, 2):
        write_experiment(tmp_path / str(seed), seed, audio_path)
        group_options += ["--group", f"system {seed}", tmp_path / str(seed)]
    (tmp_path / "moved").mkdir()
    shutil.move(audio_path, tmp_path / "moved")
    page_path = tmp_path / "page.html"
    assert "No audio was found for 50 of them" in run_compare(page_path, *group_options)
    assert "No audio" not in run_compare(page_path, *group_options, "--audio", tmp_path / "moved")


def test_comparison_page_of_format1_runs_takes_references_and_audio_from_options(
    tmp_path, monkeypatch, capsys
):
    extract_format1_fixture(tmp_path)
    monkeypatch.chdir(tmp_path)
    page_path = Path("page.html")
    group_options = ["--group", "a", "exp/gru", "--group", "b", "exp/frozen"]
    text = run_compare(page_path, *group_options)
    assert "Proxy constraint loss, training" in text
    assert "contain no references" in text

    for history_path in tmp_path.rglob("history.json"):  # the curves are slow to draw again
        history_path.unlink()
    references_option = ["--references", "tiny/clotho_captions_evaluation.csv"]
    run_compare(page_path, *group_options, *references_option, "--audio", "tiny/evaluation")
    clips = read_page_clips(page_path)
    assert {(len(clip["references"]), "audio" in clip) for clip in clips} == {(5, True)}

    wrong_references = "tiny/clotho_captions_validation.csv"
    third_group = ["--group", "c", "exp/gru/decode_evaluation"]
    for options, message in [
        (["--html", "page.html", "--references", wrong_references], "not the references"),
        ([*third_group, "--split", "validation"], "evaluation split"),
        (["--html", "db.sh"], "is not a page written by cfsr"),
        (["--audio", "tiny"], "require --html"),
    ]:
        assert main(["compare", *group_options, *options]) == 1
        assert message in capsys.readouterr().err


def test_comparison_page_reports_corrupt_provenance(runs, tmp_path, capsys):
    run = shutil.copytree(runs[2] / "decode_evaluation", tmp_path / "run")
    write_provenance(run, Provenance(chosen_epochs=["best"]))
    assert main(["compare", "--group", "a", str(run), "--html", str(tmp_path / "page.html")]) == 1
    assert "origin.json: corrupt" in capsys.readouterr().err
