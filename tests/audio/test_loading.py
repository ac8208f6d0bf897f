"""Loading of audio files and arrays, compared with soundfile and with analytic signals."""

import hashlib
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from espnet_plugins import CfsrError
from espnet_plugins.audio.feature_files import validate_features
from espnet_plugins.audio.loading import (
    convert_samples,
    inspect_and_read_audio,
    inspect_audio,
    read_audio,
)
from espnet_plugins.audio.source import AudioSource

MAX_SECONDS = 600
MULTICHANNEL_NOISE = np.random.default_rng(0).normal(0, 0.1, (20_000, 64))


def generate_tone(sample_rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(sample_rate * seconds)) / sample_rate)


@pytest.mark.parametrize(
    ("extension", "sample_rate", "channel_count", "seconds"),
    [
        ("wav", 8_000, 1, 1),
        ("wav", 192_000, 12, 1),
        ("flac", 96_000, 6, 1),
        ("ogg", 22_050, 2, 1),
        ("mp3", 44_100, 2, 30),  # several blocks
    ],
)
def test_read_audio_downmixes_and_resamples(
    extension, sample_rate, channel_count, seconds, tmp_path
):
    path = tmp_path / f"tone.{extension}"
    samples = np.outer(generate_tone(sample_rate, seconds), np.ones(channel_count))
    soundfile.write(path, samples, sample_rate)
    expected = generate_tone(32_000, seconds)
    interior = slice(2000, len(expected) - 2000)  # Codecs and resampling distort the edges.
    np.testing.assert_allclose(read_audio(path, 32_000)[interior], expected[interior], atol=0.03)


def test_convert_samples_matches_read_audio_for_each_layout(tmp_path):
    samples = np.random.default_rng(0).integers(-9000, 9000, (5000, 2), dtype=np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 44_100)
    expected = read_audio(tmp_path / "a.wav", 32_000)
    for array in (samples, samples.T, samples.mean(axis=1) / 32768):
        np.testing.assert_allclose(convert_samples(array, 44_100, 32_000), expected, atol=1e-6)


def test_audio_source_reads_its_span_or_the_entire_file(tmp_path):
    path = tmp_path / "a.wav"
    samples = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    soundfile.write(path, samples, 8000, "FLOAT")
    source = AudioSource(path, (0.5, 1.25))
    np.testing.assert_array_equal(source.read(8000), samples[4000:10_000])
    np.testing.assert_array_equal(np.concatenate(list(source.stream(8000))), samples[4000:10_000])
    assert source.get_duration() == 0.75
    assert AudioSource(path).get_duration() == 2


@pytest.mark.parametrize("extension", ["wav", "flac", "ogg", "mp3", "aiff"])
@pytest.mark.parametrize("retained_fraction", [0, 0.3, 0.95])
def test_inspect_audio_rejects_truncated_file(extension, retained_fraction, tmp_path):
    path = tmp_path / f"a.{extension}"
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, 200_000), 44_100)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * retained_fraction)])
    with pytest.raises(CfsrError, match=f"{path.name}: (the file is truncated|cannot be read)"):
        inspect_audio(path, MAX_SECONDS)


def test_read_audio_accepts_wav_with_placeholder_sizes(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, generate_tone(8000), 8000)
    content = bytearray(path.read_bytes())
    placeholder = b"\xff" * 4  # as in a file that was written to a pipe
    content[4:8] = placeholder  # the size of the RIFF chunk
    content[40:44] = placeholder  # the size of the data chunk
    path.write_bytes(content)
    assert len(read_audio(path, 8000)) == 8000


def test_read_audio_accepts_ogg_with_trailing_id3_tag(tmp_path):
    path = tmp_path / "a.ogg"
    soundfile.write(path, generate_tone(8000), 8000)
    path.write_bytes(path.read_bytes() + b"TAG".ljust(128))
    assert 8000 <= len(read_audio(path, 8000)) <= 8256  # with up to one frame of padding


def test_inspect_audio_hash_depends_on_samples_but_not_container(tmp_path):
    samples = (generate_tone(8000) * 30000).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 8000)
    soundfile.write(tmp_path / "a.flac", samples, 8000)
    soundfile.write(tmp_path / "reversed.wav", samples[::-1], 8000)
    wav_info = inspect_audio(tmp_path / "a.wav", MAX_SECONDS)
    assert inspect_audio(tmp_path / "a.flac", MAX_SECONDS) == wav_info
    assert inspect_audio(tmp_path / "reversed.wav", MAX_SECONDS).content != wav_info.content


@pytest.mark.parametrize(
    ("extension", "subtype"),
    [
        *(("wav", name) for name in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *(("flac", name) for name in ("PCM_S8", "PCM_16", "PCM_24")),
        *(("aiff", name) for name in ("PCM_16", "PCM_24", "FLOAT")),
    ],
)
@pytest.mark.parametrize("channel_count", [1, 2, 3, 8])
def test_inspect_audio_hash_of_lossless_file_matches_format_1(
    extension, subtype, channel_count, tmp_path
):
    path = tmp_path / f"a.{extension}"
    sample_count = 150_001  # more than one block with eight channels
    noise = np.random.default_rng(channel_count).normal(0, 0.2, (sample_count, channel_count))
    soundfile.write(path, noise, 22_050, subtype)
    samples, _ = soundfile.read(path, dtype="float32", always_2d=True)
    waveform = sum(samples.T) / channel_count if channel_count > 1 else samples[:, 0]
    expected_hash = hashlib.sha256(b"22050" + waveform.tobytes()).hexdigest()[:32]
    assert inspect_audio(path, MAX_SECONDS) == (expected_hash, sample_count / 22_050, False)


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.9), (0.9, -1), (1, 1, -1, -1), (1, 0, -1)])
def test_downmix_of_polarity_inverted_channels_does_not_cancel(gains, tmp_path):
    samples = np.outer(generate_tone(8000), gains)
    soundfile.write(tmp_path / "a.wav", samples, 8000)
    expected = generate_tone(8000) * np.abs(gains).mean()
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 8000), expected, atol=1e-4)
    np.testing.assert_allclose(convert_samples(samples, 8000, 8000), expected, atol=1e-4)


def test_convert_samples_infers_scale_of_int32():
    samples = (generate_tone(16_000) * 32768).astype(np.int16)
    low_level_samples = samples // 1000
    for array, expected in [
        (samples.astype(np.int32), samples),
        (samples.astype(np.int32) << 16, samples),
        (low_level_samples.astype(np.int32) << 16, low_level_samples),
    ]:
        np.testing.assert_array_equal(convert_samples(array, 16000.0, 16_000), expected / 32768)


@pytest.mark.parametrize(
    ("array", "expected_message"),
    [
        (generate_tone(16_000) * 32768, "floats up to 16384, but full scale is 1"),
        (np.round(generate_tone(16_000) * 40), "floats up to 20, but full scale is 1"),
        ((generate_tone(16_000) * 2**23).astype(np.int32), "could be 24-bit values"),
        (MULTICHANNEL_NOISE.T[:8], "could be a batch"),
        (MULTICHANNEL_NOISE.T, "could be a batch, a spectrogram"),
        (MULTICHANNEL_NOISE[:1000], "looks like a spectrogram"),
        (MULTICHANNEL_NOISE[:, :40] - 4, "looks like a spectrogram"),
        (np.array([0, np.nan]), "NaN"),
        (np.zeros((0, 2)), "contains no samples"),
    ],
)
def test_convert_samples_rejects_ambiguous_or_invalid_array(array, expected_message):
    with pytest.raises(CfsrError, match=expected_message):
        convert_samples(array, 16_000, 16_000)


def test_convert_samples_accepts_microphone_array_with_32_channels():
    samples = MULTICHANNEL_NOISE[:, :32]
    waveform = convert_samples(samples, np.float32(16_000), 16_000)
    np.testing.assert_allclose(waveform, samples.mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("sample_rate", [16_000.5, float("nan"), "16000"])
def test_convert_samples_rejects_non_integer_sample_rate(sample_rate):
    with pytest.raises(CfsrError, match="the sample rate must be an integer in Hz"):
        convert_samples(MULTICHANNEL_NOISE[:, 0], sample_rate, 16_000)


@pytest.mark.parametrize(
    ("dtype", "subtype", "expected_message"),
    [(np.float32, "FLOAT", "full scale is 1"), (np.int32, "PCM_32", "16-bit values as 32-bit")],
)
def test_read_audio_rejects_unscaled_16_bit_values(dtype, subtype, expected_message, tmp_path):
    samples = (generate_tone(8000) * 32768).astype(dtype)
    soundfile.write(tmp_path / "a.wav", samples, 8000, subtype)
    with pytest.raises(CfsrError, match=f"a.wav: .*{expected_message}"):
        read_audio(tmp_path / "a.wav", 8000)


def test_validate_features_rejects_column_vector():
    with pytest.raises(CfsrError, match=r"a.npy: has frames of size 1.* shape \(512,\)"):
        validate_features("a.npy", np.ones((512, 1)))


def test_inspect_audio_decodes_real_files_completely(real_data):
    directory = real_data / "field_cases"
    three_second_paths = [
        *directory.glob("whole-audio-refused/*"),
        *directory.glob("formats-skipped/**/*.*"),
    ]
    expected_durations = dict.fromkeys(three_second_paths, 3)
    for path in directory.glob("audio-partly-read/*"):
        expected_durations[path] = int(path.stem[-2])  # The name ends with a duration such as "6s".
    assert len(expected_durations) == 10
    for path, seconds in expected_durations.items():
        assert inspect_audio(path, MAX_SECONDS).seconds == pytest.approx(seconds, abs=0.1), path


def test_inspect_audio_rejects_real_truncated_mp3_with_cover_art(real_data):
    with pytest.raises(CfsrError, match=r"cut_with_cover\.mp3: the file is truncated"):
        inspect_audio(real_data / "field_cases/truncation-missed/cut_with_cover.mp3", MAX_SECONDS)


def test_inspect_audio_of_real_polarity_inverted_stereo_matches_left_channel(real_data):
    directory = real_data / "field_cases/channels-cancel"
    left_channel_info = inspect_audio(directory / "left_only.wav", MAX_SECONDS)
    assert inspect_audio(directory / "opposite.wav", MAX_SECONDS) == left_channel_info
    assert not left_channel_info.is_silent
    assert inspect_audio(directory / "silence.wav", MAX_SECONDS).is_silent


def test_loading_module_does_not_import_ffmpeg():
    code = "import sys, espnet_plugins.audio.loading; sys.exit('av' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("channel_count", [1, 2])
def test_inspect_and_read_audio_of_plain_wav_matches_ffmpeg_without_it(
    channel_count, tmp_path, monkeypatch
):
    samples = np.random.default_rng(0).integers(-9000, 9000, (600_001, channel_count), np.int16)
    soundfile.write(tmp_path / "a.aiff", samples, 44_100)
    with soundfile.SoundFile(tmp_path / "a.wav", "w", 44_100, channel_count) as file:
        file.title = "a chunk before the data"
        file.write(samples)
    spans = [None, (1.5, 2.25)]
    aiff_path = tmp_path / "a.aiff"
    expected = [
        (inspect_audio(aiff_path, MAX_SECONDS, span), read_audio(aiff_path, 8000, span=span))
        for span in spans
    ]
    monkeypatch.delattr("av.open")
    for span, (expected_info, expected_waveform) in zip(spans, expected, strict=True):
        info, waveform = inspect_and_read_audio(tmp_path / "a.wav", 8000, MAX_SECONDS, span)
        assert info == expected_info
        np.testing.assert_array_equal(waveform, expected_waveform)
