"""An experiment's report.html and its assets."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.synthetic_reports import (
    MARKUP,
    REFERENCES,
    read_page_clips,
    read_page_text,
    write_experiment,
    write_tone,
)

from espnet_plugins.errors import CfsrError
from espnet_plugins.report.html import writer
from espnet_plugins.report.html.experiment import write_report
from espnet_plugins.report.media.spectrogram import StreamingSpectrogram
from espnet_plugins.scoring.score_files import load_scores


@pytest.fixture
def content(tmp_path):
    return write_experiment(tmp_path / "experiment", 1, write_tone(tmp_path / "tone #1?.aiff"))


@pytest.fixture
def page_path(tmp_path):
    return tmp_path / "run/report.html"


def test_report_shows_setup_and_scores_without_urls_or_local_paths(tmp_path, page_path, content):
    history = [{"epoch": 2, "train_loss_ce": 1.23456}]
    metadata = {**content.metadata, "Search": "beam 3", "Validation search": "beam 1"}
    write_report(page_path, replace(content, history=history, metadata=metadata))
    page_text = read_page_text(page_path)
    rouge = load_scores(content.decode_directories["evaluation"]).get_corpus_scores()["rouge_l"]
    for expected_text in (
        f"<b>{100 * rouge:.1f}</b>",
        "<code>cfsr install-spice</code>",
        "<dt>Seed</dt><dd>3</dd>",
        "<dt>Chosen epoch</dt><dd>2</dd>",
        "<mark>chosen</mark> 1.2346",
        "measured in training, with beam 1,",
        "The table above uses beam 3,",
        "Version: CFSR for ESPnet 0.",
    ):
        assert expected_text in page_text
    assert not re.search(r"https?:|file:", page_text)
    assert str(tmp_path) not in page_text


def test_report_lists_clips_only_for_the_selected_split(page_path, content):
    directories = {"validation": content.decode_directories["evaluation"]}
    content = replace(content, decode_directories=directories)
    write_report(page_path, content)
    assert read_page_clips(page_path) == []
    write_report(page_path, replace(content, split="validation"))
    assert [clip["name"] for clip in read_page_clips(page_path)] == list(REFERENCES)
    headings = re.findall("<h2>(.*?)</h2>", read_page_text(page_path))
    assert headings == ["Setup", "Scores", "Validation clips"]


def test_report_draws_features_only_for_clips_without_audio(tmp_path, page_path, content):
    clips = [replace(clip, features_path=tmp_path / "missing.npy") for clip in content.clips]
    write_report(page_path, replace(content, clips=clips))

    features_path = tmp_path / "features.npy"
    np.save(features_path, np.linspace(0, 1, 64) * np.ones((50, 1)))
    clips = [replace(clip, audio_path=None, features_path=features_path) for clip in clips]
    write_report(page_path, replace(content, clips=clips))
    (image_path,) = page_path.with_name("report_assets").iterdir()
    brightness = np.asarray(Image.open(image_path).convert("L"), dtype=int)
    assert brightness[0].mean() > brightness[-1].mean() + 100  # the highest bin is at the top


def test_sibling_reports_share_previews_until_the_source_changes(tmp_path, content):
    def write_audio_preview(experiment_name):
        write_report(tmp_path / experiment_name / "report.html", content)
        (preview_path,) = (tmp_path / experiment_name).glob("report_assets/*.mp3")
        return preview_path

    first_preview = write_audio_preview("first")
    assert first_preview.samefile(write_audio_preview("second"))
    write_tone(content.clips[0].audio_path, seconds=9)
    assert write_audio_preview("second").stat().st_size > 2 * first_preview.stat().st_size


def test_interrupted_report_leaves_no_page_and_can_be_rerun(page_path, content, monkeypatch):
    def raise_interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StreamingSpectrogram, "render_jpeg", raise_interrupt)
        write_report(page_path, content)
    assert not page_path.exists()
    assets_directory = page_path.with_name("report_assets")
    (assets_directory / ".stale temporary file.1.part").touch()
    write_report(page_path, content)
    assert sorted(path.suffix for path in assets_directory.iterdir()) == [".jpg", ".mp3"]


def test_single_file_report_removes_previews_but_not_user_files(page_path, content):
    write_report(page_path, content, single_file=True)
    assert list(page_path.parent.iterdir()) == [page_path]
    write_report(page_path, content)
    user_file = page_path.with_name("report_assets") / "user.mp3"
    user_file.write_text("user data")
    write_report(page_path, content, single_file=True)
    assert list(user_file.parent.iterdir()) == [user_file]


def test_single_file_report_raises_above_size_limit(page_path, content, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_EMBEDDED_BYTES", 1000)
    with pytest.raises(CfsrError, match="a single file is limited to"):
        write_report(page_path, content, single_file=True)


def test_report_overwrites_only_pages_written_by_cfsr(tmp_path, content):
    page_path = tmp_path / "report.html"
    page_path.write_text("<!doctype html><title>My thesis</title>")
    for existing_path in (page_path, tmp_path / "experiment"):
        with pytest.raises(CfsrError, match="is not a page written by cfsr"):
            write_report(existing_path, content)
    assert "My thesis" in page_path.read_text()

    version_0_1_page = "<style>:root { color-scheme: light dark; --ink: #1c2128; --quiet: #5f6975;"
    page_path.write_text(version_0_1_page)
    write_report(page_path, content)
    assert read_page_clips(page_path)[0]["name"] == MARKUP


def test_report_keeps_user_file_that_is_named_like_a_preview(page_path, content):
    user_file = page_path.with_name("report_assets") / "0123456789abcdef.mp3"
    user_file.parent.mkdir(parents=True)
    user_file.write_text("user data")
    for single_file in (False, True):
        write_report(page_path, content, single_file)
    assert list(user_file.parent.iterdir()) == [user_file]
