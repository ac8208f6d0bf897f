"""Decoding on the container's clock, selection of a track, and seeking with rounded timestamps."""

import gc
import shutil
import subprocess

import av
import numpy as np
import pytest
import soundfile
import soxr
from support.videos import CODEC_BY_EXTENSION, SAMPLE_RATE_HZ, shift_packet, write_video

from espnet_plugins import CfsrError
from espnet_plugins.audio.backends.ffmpeg_stream import AudioTrack
from espnet_plugins.audio.loading import inspect_audio, read_audio
from espnet_plugins.audio.source import AudioSource


def find_bursts(waveform):
    """Return the (start, end) in seconds of each run of 10 ms frames that contain the tone."""
    frames = waveform[: len(waveform) // 480 * 480].reshape(-1, 480)
    is_active = np.abs(frames).max(axis=1) > 0.1
    return np.flatnonzero(np.diff(is_active, prepend=False, append=False)).reshape(-1, 2) / 100


@pytest.mark.parametrize("extension", CODEC_BY_EXTENSION)
def test_read_audio_with_late_start_and_gap_follows_timestamps(extension, tmp_path):
    bursts = [(8, 9), (21, 23)]
    path = write_video(tmp_path / f"a.{extension}", bursts, video_seconds=24)
    np.testing.assert_allclose(find_bursts(read_audio(path, SAMPLE_RATE_HZ)), bursts, atol=0.08)
    for span, expected in [((7, 10), (1, 2)), ((20, 22), (1, 2)), ((22, 22.5), (0, 0.5))]:
        excerpt = read_audio(path, SAMPLE_RATE_HZ, span=span)
        np.testing.assert_allclose(find_bursts(excerpt), [expected], atol=0.08)
    assert inspect_audio(path, 60, (12, 14)).is_silent


@pytest.mark.parametrize("extension", ["mkv", "ts"])
def test_read_audio_measures_time_from_start_of_container(extension, tmp_path):
    path = write_video(tmp_path / f"a.{extension}", [(2, 3)], video_seconds=3, start_seconds=600)
    np.testing.assert_allclose(find_bursts(read_audio(path, SAMPLE_RATE_HZ)), [(2, 3)], atol=0.08)


def test_read_audio_with_offset_below_tolerance_inserts_no_silence(tmp_path):
    aligned_path = write_video(tmp_path / "a.ts", [(0, 1)], video_seconds=1)
    offset_path = write_video(tmp_path / "b.ts", [(0.06, 1.06)], video_seconds=1)
    assert inspect_audio(offset_path, 60) == inspect_audio(aligned_path, 60)


def test_read_audio_with_overlapping_timestamps_follows_timestamps(tmp_path):
    source_path = write_video(tmp_path / "a.mkv", [(0, 4), (6, 7)], video_seconds=1)
    path = tmp_path / "b.mkv"
    with av.open(source_path) as source, av.open(path, "w") as container:
        stream = container.add_stream_from_template(source.streams.audio[0])
        for packet in source.demux(audio=0):
            if packet.size:
                # The first 4 s of samples get 3 s of timestamps.
                shift_packet(packet, -min(1, float(packet.pts * packet.time_base) / 4))
                packet.stream = stream
                container.mux(packet)
    bursts = find_bursts(read_audio(path, SAMPLE_RATE_HZ))
    np.testing.assert_allclose(bursts, [(0, 3), (5, 6)], atol=0.15)


@pytest.mark.parametrize("second_start_seconds", [0, 5000])
def test_read_audio_joins_transport_streams_at_discontinuity(second_start_seconds, tmp_path):
    first_path = write_video(tmp_path / "a.ts", [(0, 2)], 2)
    second_path = write_video(tmp_path / "b.ts", [(0, 1), (3, 4)], 4, second_start_seconds)
    path = tmp_path / "joined.ts"
    path.write_bytes(first_path.read_bytes() + second_path.read_bytes())
    bursts = find_bursts(read_audio(path, SAMPLE_RATE_HZ))
    np.testing.assert_allclose(bursts[[0, -1], [0, 1]], [0, 6], atol=0.1)
    np.testing.assert_allclose(bursts[-1], (5, 6), atol=0.1)
    for span, expected in [((1.2, 1.8), (0, 0.6)), ((2.5, 4), (0, 0.5)), ((4, 5.5), (1, 1.5))]:
        excerpt = read_audio(path, SAMPLE_RATE_HZ, span=span)
        np.testing.assert_allclose(find_bursts(excerpt), [expected], atol=0.1)


def test_read_audio_rejects_truncated_video_with_late_start(tmp_path):
    path = write_video(tmp_path / "a.mkv", [(8, 12)], video_seconds=13)
    assert len(read_audio(path, 8000)) / 8000 == pytest.approx(12, abs=0.1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(CfsrError, match="the file is truncated"):
        read_audio(path, 8000)


def test_read_audio_error_holds_no_resampler(tmp_path):
    # A resampler that is alive when the interpreter exits makes nanobind print a leak report.
    path = tmp_path / "a.wav"
    soundfile.write(path, np.zeros(16_000), 16_000)
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(CfsrError, match="truncated") as error_info:
        read_audio(path, 8000)
    assert error_info.value.__traceback__
    assert not any(type(value) is soxr.ResampleStream for value in gc.get_objects())


@pytest.fixture
def two_track_path(tmp_path):
    """A Matroska file whose first track is silent, and whose second is a constant of 0.25."""
    path = tmp_path / "tracks.mkv"
    with av.open(path, "w") as container:
        streams = [container.add_stream("pcm_s16le", 8000, layout="mono") for _ in range(2)]
        for stream, value in zip(streams, (0, 8192), strict=True):
            frame = av.AudioFrame.from_ndarray(np.full((1, 8000), value, np.int16), layout="mono")
            frame.rate = 8000
            container.mux(stream.encode(frame))
    return path


def test_audio_source_reads_selected_track_without_warning(two_track_path, caplog):
    assert set(AudioSource(two_track_path, track=1).read(8000)) == {0}
    assert set(AudioSource(two_track_path, (0.5, 1), track=2).read(8000)) == {0.25}
    assert not caplog.messages


def test_audio_source_without_track_warns_once_of_unused_tracks(two_track_path, caplog):
    for _ in range(2):
        assert set(AudioSource(two_track_path).read(8000)) == {0}
    (message,) = caplog.messages
    assert f"{two_track_path}: has 2 audio tracks, and only track 1 was used" in message


@pytest.mark.parametrize("track", [0, 3, "2"])
def test_audio_source_rejects_invalid_track(track, two_track_path):
    with pytest.raises(CfsrError, match=f"tracks.mkv: track must be from 1 to 2, got {track!r}"):
        AudioSource(two_track_path, track=track).read(8000)


def test_audio_source_rejects_second_track_of_wav(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(800), 8000)
    with pytest.raises(CfsrError, match="track must be from 1 to 1, got 2"):
        AudioSource(tmp_path / "a.wav", track=2).read(8000)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")
@pytest.mark.parametrize(
    "file_format",
    [
        "webm -c:a libvorbis",
        "webm -f lavfi -i color=d=60:s=16x16:r=1 -c:v libvpx -g 2 -c:a libvorbis",
        "mka -c:a pcm_s16le",
        "ogg -c:a flac",
    ],
)
def test_read_audio_of_many_spans_decodes_linear_amount(file_format, tmp_path, monkeypatch):
    extension, *options = file_format.split()
    path = tmp_path / f"a.{extension}"
    # Bursts of noise make Vorbis alternate between its two frame sizes.
    rng = np.random.default_rng(0)
    samples = rng.normal(0, 0.1, (600, 2205)) * rng.choice([0.01, 1], (600, 1))
    command = ["ffmpeg", "-v", "error", "-f", "f64le", "-ar", "22050", "-i", "-", *options, path]
    subprocess.run(command, input=samples.tobytes(), check=True)
    waveform = read_audio(path, 22_050)
    decoded_sizes = []
    decode_frames = AudioTrack.decode_frames

    def decode_and_record_sizes(*args, **kwargs):
        for frame in decode_frames(*args, **kwargs):
            decoded_sizes.append(frame.samples)
            yield frame

    monkeypatch.setattr(AudioTrack, "decode_frames", decode_and_record_sizes)
    for start in rng.permutation(range(1, 58, 3)):
        excerpt = read_audio(path, 22_050, span=(start, start + 1))
        np.testing.assert_array_equal(excerpt, waveform[start * 22_050 : (start + 1) * 22_050])
    # Decoding each span from the start of the file would cover its length about ten times.
    assert sum(decoded_sizes) < 3 * len(waveform)
