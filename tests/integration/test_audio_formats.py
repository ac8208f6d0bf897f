"""Decoding of complete, truncated and corrupt files written by ffmpeg and by libsndfile."""

import math
import shutil
import struct
import subprocess

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from support.http_server import QuietRequestHandler, serve_http

from espnet_plugins import CfsrError
from espnet_plugins.audio.backends.containers import _ByteRangeReader
from espnet_plugins.audio.loading import inspect_audio, is_audio_file, read_audio

pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg program")

MAX_SECONDS = 60
CHIRP_START_HZ = 200
CHIRP_HZ_PER_SECOND = 100
VIDEO_INPUT = "-f lavfi -i testsrc=d=9:s=64x64:r=5"  # 9 s, which is longer than the audio

# A format is a file extension followed by ffmpeg options. These formats declare their duration or
# have a framing that reveals truncation.
FORMATS_WITH_DETECTABLE_TRUNCATION = [
    *(f"wav -c:a {codec}" for codec in ("pcm_u8", "pcm_s16le", "pcm_s24le", "pcm_f32le")),
    *(f"wav -c:a {codec}" for codec in ("pcm_mulaw", "adpcm_ms", "adpcm_ima_wav", "libmp3lame")),
    *("wav -rf64 always", "wav -c:a pcm_s64le", "w64", "aiff", "au", "caf"),
    *("caf -c:a alac", "flac", "wv", "tta"),
    *("mp3", "mp3 -q:a 5", "aac", "m4a", "m4a -c:a alac", "m4a -movflags +faststart", "wma"),
    *(f"ogg -c:a {codec}" for codec in ("libvorbis", "libopus", "flac")),
    *(f"mka -c:a {codec}" for codec in ("aac", "flac", "pcm_s16le", "libvorbis", "ac3")),
    "webm -c:a libopus",
    *(f"{name} {VIDEO_INPUT}" for name in ("mp4", "mov", "mkv", "webm", "avi", "wmv", "ogv")),
    f"mp4 {VIDEO_INPUT} -movflags +faststart",
    f"flv {VIDEO_INPUT} -c:a aac",
]
# In these formats, a prefix of a file can itself be a valid file.
FORMATS_WITH_UNDETECTABLE_TRUNCATION = [
    *("mp3 -q:a 5 -write_xing 0", "mp2", "ac3", "eac3"),
    *("ts -c:a aac", "mpg", "sox", "ircam"),
]
# A format that contains one of these substrings supports at most two channels.
STEREO_ONLY_MARKERS = ("mp3", "lame", "adpcm", "wma", "wmv", "avi", "mp2", "mpg")


def generate_chirp(seconds, sample_rate):
    """Return a linear chirp, whose instantaneous frequency identifies the time."""
    times = np.arange(round(seconds * sample_rate)) / sample_rate
    cycles = CHIRP_START_HZ * times + CHIRP_HZ_PER_SECOND / 2 * times**2
    return (0.4 * np.sin(2 * np.pi * cycles)).astype(np.float32)


def encode_chirp(
    path, seconds=4.0, sample_rate=48_000, channel_count=1, options="", use_pipe=False
):
    """Encode a chirp to `path` with ffmpeg, and return `path`.

    With `use_pipe`, ffmpeg writes to stdout, so it cannot go back to complete the header.
    """
    input_options = f"-f f32le -ar {sample_rate} -ac {channel_count} -i -"
    command = [*f"ffmpeg -v error -y {input_options} {options}".split(), "-" if use_pipe else path]
    samples = np.repeat(generate_chirp(seconds, sample_rate), channel_count)
    process = subprocess.run(command, input=samples.tobytes(), stdout=subprocess.PIPE, check=True)
    if use_pipe:
        path.write_bytes(process.stdout)
    return path


def assert_is_chirp(waveform, sample_rate, seconds):
    """Check the duration and the frequency 0.25 s before the end, allowing for codec delay."""
    assert len(waveform) / sample_rate == pytest.approx(seconds, abs=0.15)
    window = waveform[-int(0.35 * sample_rate) : -int(0.15 * sample_rate)]
    frequency_hz = np.abs(np.fft.rfft(window, sample_rate)).argmax()
    expected_hz = CHIRP_START_HZ + CHIRP_HZ_PER_SECOND * (seconds - 0.25)
    assert frequency_hz == pytest.approx(expected_hz, abs=20)


@pytest.fixture(scope="module")
def wav_path(tmp_path_factory):
    """A 3 s WAV file with a 44-byte header and 96,000 bytes of samples."""
    return encode_chirp(tmp_path_factory.mktemp("wav") / "a.wav", 3, 16_000, options="-bitexact")


@pytest.mark.parametrize(
    "file_format", FORMATS_WITH_DETECTABLE_TRUNCATION + FORMATS_WITH_UNDETECTABLE_TRUNCATION
)
def test_read_audio_decodes_seeks_and_detects_truncation(file_format, tmp_path):
    extension, _, options = file_format.partition(" ")
    path = tmp_path / f"a.{extension}"
    is_stereo_only = any(marker in file_format for marker in STEREO_ONLY_MARKERS)
    is_opus = "webm" in file_format or "opus" in file_format
    sample_rates = [48_000] if is_opus else [32_000, 44_100, 48_000]
    rng = np.random.default_rng(list(file_format.encode()))

    for channel_count in [1, 2] if is_stereo_only else [1, 2, 6]:
        sample_rate = int(rng.choice(sample_rates))
        seconds = rng.uniform(3, 5)
        encode_chirp(path, seconds, sample_rate, channel_count, options)
        waveform = read_audio(path, sample_rate)
        assert_is_chirp(waveform, sample_rate, seconds)

        start = rng.uniform(2, 2.4)
        end = start + 0.5
        excerpt = read_audio(path, sample_rate, span=(start, end))
        expected = waveform[round(start * sample_rate) : round(end * sample_rate)]
        # An offset of one sample would give an error of 0.015.
        np.testing.assert_allclose(excerpt, expected, atol=0.005)

        content = path.read_bytes()
        for retained_fraction in rng.uniform(0.3, 0.9, 3):
            path.write_bytes(content[: int(len(content) * retained_fraction)])
            try:
                prefix = read_audio(path, sample_rate)
            except CfsrError as error:
                assert str(error).startswith(f"{path}: the file is truncated")
            else:
                assert file_format in FORMATS_WITH_UNDETECTABLE_TRUNCATION
                assert_is_chirp(prefix, sample_rate, len(prefix) / sample_rate)
                assert len(prefix) / len(waveform) == pytest.approx(retained_fraction, abs=0.15)


@pytest.mark.parametrize("container", ["wav", "aiff", "au", "w64", "caf", "flac", "webm", "avi"])
def test_read_audio_decodes_file_written_to_pipe(container, tmp_path):
    path = encode_chirp(tmp_path / "piped", 3.3, options=f"-f {container}", use_pipe=True)
    assert_is_chirp(read_audio(path, 48_000), 48_000, 3.3)


@pytest.mark.parametrize(
    ("first_extension", "second_extension"),
    [*((name, name) for name in ("mp3", "ogg", "opus", "aac", "wav")), ("ogg", "opus")],
)
@pytest.mark.parametrize(("sample_rate", "channel_count"), [(48_000, 1), (24_000, 2)])
def test_read_audio_decodes_concatenated_files(
    first_extension, second_extension, sample_rate, channel_count, tmp_path
):
    first_path = encode_chirp(tmp_path / f"a.{first_extension}", 2)
    second_path = encode_chirp(tmp_path / f"b.{second_extension}", 4, sample_rate, channel_count)
    path = tmp_path / f"concatenated.{first_extension}"
    path.write_bytes(first_path.read_bytes() + second_path.read_bytes())
    waveform = read_audio(path, 48_000)
    assert_is_chirp(waveform[96_000:], 48_000, 4)
    excerpt = read_audio(path, 48_000, span=(4.5, 5))
    np.testing.assert_allclose(excerpt, waveform[216_000:240_000], atol=0.005)


@pytest.mark.parametrize("extension", ["mp4", "mkv", "flv", "webm"])
def test_read_audio_decodes_video_trimmed_by_stream_copy(extension, tmp_path):
    source_path = encode_chirp(tmp_path / f"a.{extension}", sample_rate=44_100, options=VIDEO_INPUT)
    trimmed_path = tmp_path / f"b.{extension}"
    command = ["ffmpeg", "-v", "error", "-i", source_path, "-t", "6", "-c", "copy", trimmed_path]
    subprocess.run(command, check=True)
    assert_is_chirp(read_audio(trimmed_path, 8000), 8000, 4)


def test_read_audio_decodes_vbr_mp3_without_xing_header(tmp_path):
    # The initial second of noise has a high bit rate, so FFmpeg underestimates the duration.
    prepend_noise = "-f lavfi -i anoisesrc=d=1:seed=1 -filter_complex [1][0]concat=v=0:a=1"
    path = encode_chirp(tmp_path / "a.mp3", 19, options=f"{prepend_noise} -q:a 2 -write_xing 0")
    assert_is_chirp(read_audio(path, 48_000)[48_000:], 48_000, 19)


@settings(max_examples=40)
@given(data_size=st.sampled_from([0, 2**32 - 1, 0x7FFFFFFF, 32_000]) | st.integers(96_000, 96_200))
def test_inspect_audio_tolerates_incorrect_wav_sizes(wav_path, data_size):
    riff_size = min(data_size + 36, 2**32 - 1) if data_size else 0
    content = bytearray(wav_path.read_bytes())
    content[4:8] = struct.pack("<I", riff_size)
    content[40:44] = struct.pack("<I", data_size)
    modified_path = wav_path.with_name("b.wav")
    modified_path.write_bytes(content)
    assert inspect_audio(modified_path, MAX_SECONDS) == inspect_audio(wav_path, MAX_SECONDS)


@pytest.mark.parametrize(
    "trailer",
    [b"ID3\3" + b"\xaa" * 9000, b"LIST\0\x20\0\0" + b"a" * 8192, bytes(9000)],
    ids=["tag", "chunk", "zeros"],
)
def test_inspect_audio_ignores_wav_trailer(wav_path, trailer, tmp_path):
    modified_path = tmp_path / "b.wav"
    modified_path.write_bytes(wav_path.read_bytes() + trailer)
    assert inspect_audio(modified_path, MAX_SECONDS) == inspect_audio(wav_path, MAX_SECONDS)


@pytest.mark.parametrize("extension", ["flac", "ogg", "m4a"])
def test_inspect_audio_rejects_file_with_zeroed_range(extension, tmp_path):
    path = encode_chirp(tmp_path / f"a.{extension}", 9)
    content = bytearray(path.read_bytes())
    offset = len(content) // 2
    size = len(content) // 8
    content[offset : offset + size] = bytes(size)
    path.write_bytes(content)
    with pytest.raises(CfsrError, match=r"the file is (truncated|corrupt)"):
        inspect_audio(path, MAX_SECONDS)


@pytest.mark.parametrize("container", sorted(set(soundfile.available_formats()) - {"RAW"}))
def test_read_audio_matches_soundfile_for_every_subtype(container, tmp_path):
    path = tmp_path / f"a.{container.lower()}"
    for subtype in soundfile.available_subtypes(container):
        try:
            soundfile.write(path, generate_chirp(1.28, 8000), 8000, subtype, format=container)
            expected, sample_rate = soundfile.read(path, dtype="float32")
        except (soundfile.LibsndfileError, ValueError):
            continue  # libsndfile lists some subtypes that it does not implement.
        waveform = read_audio(path, sample_rate)
        if subtype.startswith(("PCM", "FLOAT", "DOUBLE", "ALAC", "ULAW", "ALAW")):
            np.testing.assert_array_equal(waveform, expected, subtype)
        else:
            assert abs(len(waveform) - len(expected)) <= 256, subtype
            assert np.std(waveform[:7900] - expected[:7900]) < 0.03, subtype


@pytest.mark.parametrize("extension", ["wav", "flac", "m4a", "webm"])
def test_inspect_audio_with_span_reads_fraction_of_long_file(extension, tmp_path, monkeypatch):
    path = tmp_path / f"long.{extension}"
    fast_encoding = "-compression_level 0" if extension == "webm" else "-aac_coder fast"
    noise_input = "-f lavfi -i anoisesrc=d=300:r=16000:seed=1"
    command = f"ffmpeg -v error {noise_input} {fast_encoding} -b:a 64k"
    subprocess.run([*command.split(), path], check=True)
    read_sizes = []
    original_read = _ByteRangeReader.read

    def read_and_record_size(reader, size):
        data = original_read(reader, size)
        read_sizes.append(len(data))
        return data

    monkeypatch.setattr(_ByteRangeReader, "read", read_and_record_size)
    assert inspect_audio(path, max_seconds=2, span=(280, 281.5)).seconds == 1.5
    assert 0 < sum(read_sizes) < path.stat().st_size / 4


def test_inspect_audio_clips_rounded_or_infinite_span_end(wav_path):
    assert inspect_audio(wav_path, max_seconds=2, span=(2, 3.004)).seconds == 1
    assert inspect_audio(wav_path, max_seconds=1, span=(2, math.inf)).seconds == 1


@pytest.mark.parametrize(
    ("start", "end", "expected_message"),
    [
        (0, 2.6, "lasts 3 s, over the limit of 2 s"),
        (2, 3.5, "the span is past the end of the file, at 3.00 s"),
        (7, 8, "the span is past the end of the file, at 3.00 s"),
        (2, 1, "a span must satisfy 0 <= start < end"),
        (-1, 1, "a span must satisfy 0 <= start < end"),
    ],
)
def test_inspect_audio_rejects_invalid_span(wav_path, start, end, expected_message):
    with pytest.raises(CfsrError, match=f"a.wav from {start} to {end} s: {expected_message}"):
        inspect_audio(wav_path, max_seconds=2, span=(start, end))


def test_inspect_audio_enforces_limit_without_header_duration(tmp_path):
    path = encode_chirp(tmp_path / "a.flac", options="-f flac", use_pipe=True)
    with pytest.raises(CfsrError, match=r"a\.flac: the duration is over the limit of 2 s"):
        inspect_audio(path, max_seconds=2)


class RecordingHandler(QuietRequestHandler):
    def do_GET(self):
        self.server.requested_paths.append(self.path)
        self.send_error(404)


def test_read_audio_does_not_follow_playlists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    audio_path = encode_chirp(tmp_path / "a.aac")
    hls_template = "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n"
    with serve_http(RecordingHandler, requested_paths=[]) as server:
        playlists = {
            "local.m3u8": hls_template.format(audio_path),
            "remote.m3u8": hls_template.format(f"{server.url}/a.aac"),
            "list.wav": "ffconcat version 1.0\nfile a.aac\n",
        }
        for name, text in playlists.items():
            (tmp_path / name).write_text(text)
            with pytest.raises(CfsrError, match="a playlist of other files"):
                read_audio(tmp_path / name, 8000)
    assert server.requested_paths == []


def test_is_audio_file_uses_content_and_extension(tmp_path):
    encode_chirp(tmp_path / "video.mp4", options=VIDEO_INPUT)
    encode_chirp(tmp_path / "mute.mp4", options=f"{VIDEO_INPUT} -an")
    encode_chirp(tmp_path / "a.m4a").rename(tmp_path / "no extension")
    shutil.copy(tmp_path / "no extension", tmp_path / "a.dat")
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=9999))
    for name in ("notes.txt", "corrupt.wav", "corrupt.mp4", "._a.wav"):
        (tmp_path / name).write_text("some text\n" * 99)
    audio_names = {path.name for path in tmp_path.iterdir() if is_audio_file(path)}
    assert audio_names == {"video.mp4", "no extension", "a.dat", "corrupt.wav", "corrupt.mp4"}
    with pytest.raises(CfsrError, match=r"mute\.mp4: has no audio track"):
        read_audio(tmp_path / "mute.mp4", 8000)
