"""Listing and extending experiments, on those of the format 2 fixture."""

import json
import re

import pytest
from filelock import FileLock
from support.experiments import extract_fixture
from support.paths import load_json

from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.artifacts.manifest import read_manifest
from espnet_plugins.pipeline.experiments.extension import is_extension
from espnet_plugins.pipeline.experiments.inventory import format_inventory

MAX_EPOCH = "settings.max_epoch"
PATIENCE = "settings.patience"


@pytest.fixture
def expdir(tmp_path):
    return extract_fixture("format2", tmp_path) / "exp"


def read_inventory_rows(expdir):
    """Return the cells of each row below the table's header."""
    text = format_inventory(expdir, width=10_000)
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


def test_format_inventory_shows_states_scores_and_differences(expdir):
    (expdir / "tuned/model.zip").unlink()
    with FileLock(expdir / "transformer/.run.lock"):
        rows = read_inventory_rows(expdir)
    assert [row[:2] for row in rows] == [
        ["extended", "packed"],
        ["extended/until_epoch1", "packed"],
        ["frozen", "packed"],
        ["gru", "packed"],
        ["gru", ""],
        ["phases", "packed"],
        ["stopped", "stopped after epoch 1"],
        ["transformer", "running, after epoch 3"],
        ["tuned", "trained"],
    ]
    _, _, frozen, gru, second_search, phases, stopped, _, _ = rows
    score = 100 * load_json(expdir / "gru/decode_evaluation/scores.json")["cider_d"]
    assert gru[3] == f"CIDEr-D {score:.1f}"
    assert second_search[4].startswith("search beam_size_5")
    assert stopped[2:4] == ["", ""]
    assert "seed=1" in stopped[4] and "seed" not in gru[4]
    assert "model_conf.proxy_weight=0.0" in frozen[4]
    assert "losses.overconfidence.weight=0.3" in phases[4]
    assert "decoder=gated_lstm" in phases[4] and "decoder_conf" not in phases[4]


@pytest.mark.parametrize("width", [30, 80])
def test_format_inventory_in_narrow_terminal_fits_and_keeps_every_cell(expdir, width):
    text = format_inventory(expdir, width)
    assert max(map(len, text.splitlines())) <= width
    *paragraphs, _ = ["".join(paragraph.split()) for paragraph in text.split("\n\n")]
    for row, paragraph in zip(read_inventory_rows(expdir), paragraphs, strict=True):
        assert all(re.sub(r"[\s\\]", "", cell) in paragraph for cell in row)


def test_format_inventory_reads_settings_of_format1_experiments(tmp_path):
    rows = read_inventory_rows(extract_fixture("format1", tmp_path) / "exp")
    assert [row[0] for row in rows if "seed=1" in row[4]] == ["stopped"]


@pytest.mark.parametrize(
    ("changed_keys", "max_epoch", "expected"),
    [
        ([MAX_EPOCH], 5, True),
        ([MAX_EPOCH, PATIENCE], 5, True),
        ([MAX_EPOCH], 2, False),
        ([PATIENCE], 3, False),
        ([MAX_EPOCH, "settings.seed"], 5, False),
    ],
)
def test_is_extension_accepts_only_more_epochs(changed_keys, max_epoch, expected, expdir):
    manifest = read_manifest(expdir / "gru", "captioner")
    assert is_extension(expdir / "gru", manifest, changed_keys, max_epoch) is expected


def test_is_extension_after_early_stopping_requires_patience(expdir):
    history_path = expdir / "gru/history.json"
    history_path.write_text(json.dumps(load_json(history_path)[:2]))
    manifest = read_manifest(expdir / "gru", "captioner")
    with pytest.raises(CfsrError, match="stopped early at epoch 2"):
        is_extension(expdir / "gru", manifest, [MAX_EPOCH], 5)
    assert is_extension(expdir / "gru", manifest, [MAX_EPOCH, PATIENCE], 5)
