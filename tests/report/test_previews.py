"""Audio previews and spectrograms, and the page of recordings that uses them."""

import os
import resource
import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.synthetic_reports import build_tagged_window, read_page_clips, write_tone

from espnet_plugins import Segment
from espnet_plugins.audio.source import AudioSource
from espnet_plugins.errors import CfsrError
from espnet_plugins.report.html import recordings as recordings_module
from espnet_plugins.report.html.recordings import Recording, write_recordings_page
from espnet_plugins.report.media.previews import PreviewSet
from espnet_plugins.report.media.spectrogram import StreamingSpectrogram


def write_previews(path, span=None):
    """Write the previews of an audio file, and return the paths of the MP3 and of the image."""
    previews = PreviewSet(path.with_name("page.html"))
    file_names = previews.add_audio(AudioSource(path, span))
    previews.write_missing()
    return previews.directory / file_names["audio"], previews.directory / file_names["image"]


def read_brightness(image_path):
    return np.asarray(Image.open(image_path).convert("L"), dtype=int)


def test_previews_cover_the_span_and_decode_it_once(tmp_path, monkeypatch):
    times = np.arange(44_100) / 44_100
    tones = [np.sin(2 * np.pi * frequency * times) / 2 for frequency in (300, 1000, 8000)]
    source_path = tmp_path / "tones.flac"
    soundfile.write(source_path, np.concatenate(tones), 44_100)
    streamed_sources = []
    stream = AudioSource.stream

    def record_and_stream(source, sample_rate):
        streamed_sources.append(source)
        return stream(source, sample_rate)

    monkeypatch.setattr(AudioSource, "stream", record_and_stream)
    audio_path, image_path = write_previews(source_path, span=(1.0, 3.0))
    assert len(streamed_sources) == 1

    assert soundfile.info(audio_path).format == "MP3"
    samples, sample_rate = soundfile.read(audio_path)
    assert len(samples) / sample_rate == pytest.approx(2, abs=0.01)
    peak_frequencies = [
        np.abs(np.fft.rfft(samples[start:], sample_rate)).argmax() for start in (0, sample_rate)
    ]
    assert peak_frequencies == [1000, 8000]
    halves = np.array_split(read_brightness(image_path), 2, axis=1)
    low_tone_row, high_tone_row = (half.mean(axis=1).argmax() for half in halves)
    assert low_tone_row > high_tone_row + 20  # row 0 is the top of the image
    other_audio_path, _ = write_previews(source_path, span=(0.0, 1.0))
    assert other_audio_path != audio_path


@pytest.mark.parametrize(
    "samples", [[0.5], [0.0] * 9000, [1.5, -1.5] * 4000], ids=["one_sample", "silent", "clipping"]
)
def test_previews_are_written_for_extreme_waveforms(tmp_path, samples):
    soundfile.write(tmp_path / "input.wav", samples, 32_000, "FLOAT")
    audio_path, image_path = write_previews(tmp_path / "input.wav")
    assert audio_path.stat().st_size > 0
    assert Image.open(image_path).height == 80


@given(st.lists(st.integers(0, 40_000), max_size=8))
def test_spectrogram_does_not_depend_on_block_boundaries(boundaries):
    noise = np.random.default_rng(0).normal(size=40_000).astype(np.float32)
    expected = StreamingSpectrogram(16)
    expected.add_samples(noise)
    spectrogram = StreamingSpectrogram(16)
    for block in np.split(noise, sorted(boundaries)):
        spectrogram.add_samples(block)
    assert spectrogram.render_jpeg() == expected.render_jpeg()


def test_previews_of_long_recording_use_constant_memory_and_show_an_impulse(tmp_path):
    def measure_peak_bytes(minutes):
        samples = np.zeros(minutes * 60 * 8000, np.int16)
        samples[len(samples) * 3 // 4] = 30_000
        soundfile.write(tmp_path / "long.wav", samples, 8000)
        tracemalloc.start()
        _, image_path = write_previews(tmp_path / "long.wav")
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        column_brightness = read_brightness(image_path).mean(axis=0)
        impulse_position = column_brightness.argmax() / len(column_brightness)
        assert impulse_position == pytest.approx(0.75, abs=0.005)
        return peak_bytes

    short_peak_bytes = measure_peak_bytes(minutes=2)
    assert measure_peak_bytes(minutes=8) < 1.2 * short_peak_bytes


def test_recordings_page_embeds_previews_up_to_the_email_limit(tmp_path, monkeypatch, capsys):
    segments = [Segment(0, 1.5, "a beep")]
    recordings = [Recording("tone", write_tone(tmp_path / "tone.wav"), segments=segments)]
    page_path = tmp_path / "out/page.html"
    write_recordings_page(page_path, recordings)
    assert list(page_path.parent.iterdir()) == [page_path]

    monkeypatch.setattr(recordings_module, "MAX_EMAIL_BYTES", 1000)
    write_recordings_page(page_path, recordings)
    assert "send it with page_assets/" in capsys.readouterr().err
    assert (tmp_path / "out/page_assets" / read_page_clips(page_path)[0]["audio"]).is_file()

    write_recordings_page(page_path, recordings, single_file=True)
    assert list(page_path.parent.iterdir()) == [page_path]


def test_recordings_page_segment_omits_tags_of_window_that_barely_overlaps(tmp_path):
    segments = [Segment(0, 1.1, "rain"), Segment(1.1, 1.5, "a bark"), Segment(1.5, 3, "a bark")]
    windows = [build_tagged_window(0, 1, {"Rain": 0.5}), build_tagged_window(1, 3, {"Bark": 0.7})]
    recording = Recording("a", write_tone(tmp_path / "a.wav"), segments=segments, windows=windows)
    write_recordings_page(tmp_path / "page.html", [recording])
    entries = read_page_clips(tmp_path / "page.html")[0]["segments"]
    assert [entry["tags"] for entry in entries] == [[["Rain", 0.5]], *[[["Bark", 0.7]]] * 2]


def test_recordings_page_accepts_file_name_that_is_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9.wav")
    shutil.move(write_tone(tmp_path / "tone.wav"), tmp_path / name)
    page_path = tmp_path / "a:b.html"
    write_recordings_page(page_path, [Recording(name, tmp_path / name)], {"Command": name})
    assert read_page_clips(page_path)[0]["name"] == name


def test_recordings_page_write_error_names_the_file_and_leaves_no_output(tmp_path):
    recordings = [Recording("tone", write_tone(tmp_path / "tone.wav", seconds=60))]
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard_limit))
    try:
        with pytest.raises(OSError, match=r"File too large: .*\.mp3"):
            write_recordings_page(tmp_path / "page.html", recordings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert [path.name for path in tmp_path.rglob("*.*")] == ["tone.wav"]


def test_recordings_page_raises_on_corrupt_audio_and_leaves_no_output(tmp_path):
    (tmp_path / "corrupt.wav").write_text("not audio")
    with pytest.raises(CfsrError, match=r"corrupt\.wav: cannot be read as audio"):
        write_recordings_page(tmp_path / "page.html", [Recording("a", tmp_path / "corrupt.wav")])
    assert [path.name for path in tmp_path.rglob("*.*")] == ["corrupt.wav"]
