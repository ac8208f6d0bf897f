"""The page of `cfsr search --html`. tests/integration/test_pages_in_browsers.py opens it."""

import numpy as np
import pytest
import soundfile
from support.synthetic_reports import build_hit, read_page_clips, read_page_text, write_tone

from espnet_plugins.errors import CfsrError
from espnet_plugins.report.html import search_hits
from espnet_plugins.report.html.search_hits import write_search_hits_page


def test_hits_page_previews_cover_only_each_hit(tmp_path, monkeypatch):
    times = np.arange(8000) / 8000
    tones = [np.sin(2 * np.pi * frequency * times) / 2 for frequency in (300, 1000, 2000)]
    audio_path = tmp_path / "tones.wav"
    soundfile.write(audio_path, np.concatenate(tones), 8000)
    monkeypatch.setattr(search_hits, "MAX_EMAIL_BYTES", 0)
    hits = [build_hit(audio_path, start=2, end=3), build_hit(audio_path, start=0, end=1)]
    write_search_hits_page(tmp_path / "page.html", "tone", hits)

    assert len(list((tmp_path / "page_assets").glob("*.mp3"))) == 2
    for clip, frequency in zip(read_page_clips(tmp_path / "page.html"), (2000, 300), strict=True):
        samples, sample_rate = soundfile.read(tmp_path / "page_assets" / clip["audio"])
        assert len(samples) / sample_rate == pytest.approx(1, abs=0.01)
        assert np.abs(np.fft.rfft(samples, sample_rate)).argmax() == frequency


def test_hits_page_lists_hits_without_playable_audio_with_a_note(tmp_path):
    audio_path = write_tone(tmp_path / "tone.wav")
    (tmp_path / "corrupt.wav").write_text("not audio")
    hit_by_note = {
        "is missing, or has changed": build_hit(None),
        "is missing": build_hit(tmp_path / "deleted.wav"),
        "cannot be read as audio": build_hit(tmp_path / "corrupt.wav"),
        "past the end of the file": build_hit(audio_path, start=2, end=9),
        "precomputed features": build_hit(audio_path, end=None),
    }
    page_path = tmp_path / "out/page.html"
    write_search_hits_page(page_path, "dog", [build_hit(audio_path), *hit_by_note.values()])

    playable_clip, *other_clips = read_page_clips(page_path)
    assert "audio" in playable_clip
    assert "notes" not in playable_clip
    for clip, expected_note in zip(other_clips, hit_by_note, strict=True):
        assert "audio" not in clip
        assert expected_note in clip["notes"][0]
    assert list(page_path.parent.iterdir()) == [page_path]


@pytest.mark.parametrize(
    ("match_flags", "expected_summary"),
    [
        ([], "Nothing matches this query."),
        ([False], "Nothing matches this query well."),
        ([True], "1 hit, best first."),
    ],
)
def test_hits_page_summary_reports_empty_and_weak_results(tmp_path, match_flags, expected_summary):
    hits = [build_hit(None, is_good_match=flag) for flag in match_flags]
    write_search_hits_page(tmp_path / "page.html", "dog", hits)
    assert expected_summary in read_page_text(tmp_path / "page.html")


def test_hits_page_raises_on_users_file_and_writes_no_previews(tmp_path):
    audio_path = write_tone(tmp_path / "tone.wav")
    with pytest.raises(CfsrError, match="is not a page written by cfsr"):
        write_search_hits_page(audio_path, "dog", [build_hit(audio_path)])
    assert list(tmp_path.iterdir()) == [audio_path]
