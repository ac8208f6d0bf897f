"""Timed segments, and the streaming of long recordings through `Audio2Text`."""

import re
import tracemalloc

import numpy as np
import pytest
import soundfile
from support.tiny_model import build_tiny_model
from support.tone_model import (
    BELL_HZ,
    BIRD_HZ,
    CAPTION_BY_FREQUENCY,
    LONG_RECORDING_SEGMENTS,
    MOTOR_HZ,
    SAMPLE_RATE_HZ,
    ToneCaptioner,
    synthesize_tones,
    write_long_recording,
)

from espnet_plugins import Audio2Text, CfsrError, Segment
from espnet_plugins.audio.loading import read_audio

RECORDING_RATE_HZ = 22_050
CROWING_CLASS = 101


@pytest.fixture
def captioner():
    return ToneCaptioner()


@pytest.fixture
def recording_path(tmp_path):
    return write_long_recording(tmp_path / "day.wav")


def test_segments_cover_files_and_arrays(captioner, recording_path):
    segments = captioner.segments(recording_path)
    assert segments == LONG_RECORDING_SEGMENTS
    assert isinstance(segments[0], Segment)
    assert segments[0].end == 4
    clips = [soundfile.read(recording_path), (synthesize_tones((1, 0)), SAMPLE_RATE_HZ)]
    assert captioner.segments(clips) == [LONG_RECORDING_SEGMENTS, [(0, 1, "silence")]]


def test_long_recording_is_chunked_and_lists_sounds_in_order(captioner, recording_path):
    assert captioner(recording_path) == "a bell rings; a motor hums; a bird sings"
    assert max(captioner.input_durations) <= 10


def test_long_recording_ranking_ignores_silence(captioner):
    waveform = synthesize_tones((3, MOTOR_HZ), (200, 0), (9, BIRD_HZ))
    captions = [caption for caption, _ in captioner.nbest(waveform, 5, SAMPLE_RATE_HZ)]
    assert captions == ["a motor hums; a bird sings", "a bird sings", "a motor hums"]


def test_clip_below_twice_training_duration_is_not_chunked(captioner):
    captioner(synthesize_tones((19, MOTOR_HZ)), SAMPLE_RATE_HZ)
    assert captioner.input_durations == [19]


def test_truncated_long_recording_raises(captioner, recording_path):
    recording_path.write_bytes(recording_path.read_bytes()[:-100_000])
    with pytest.raises(CfsrError, match="truncated"):
        captioner(recording_path)


@pytest.mark.slow
def test_peak_memory_is_independent_of_duration(captioner, tmp_path):
    def measure_peak_bytes(minute_count):
        one_minute = synthesize_tones((30, MOTOR_HZ), (30, BELL_HZ))
        with soundfile.SoundFile(tmp_path / "long.wav", "w", SAMPLE_RATE_HZ, 1) as file:
            for _ in range(minute_count):
                file.write(one_minute)
        tracemalloc.start()
        try:
            assert len(captioner.segments(tmp_path / "long.wav")) == 2 * minute_count
            _, peak_bytes = tracemalloc.get_traced_memory()
            return peak_bytes
        finally:
            tracemalloc.stop()

    # The additional 46 minutes are 88 MB of samples.
    assert measure_peak_bytes(61) < measure_peak_bytes(15) + 25e6


def test_reused_buffer_is_copied_before_prefetching(captioner):
    buffer = np.zeros(SAMPLE_RATE_HZ)

    def generate_clips():
        for frequency_hz in CAPTION_BY_FREQUENCY:
            buffer[:] = synthesize_tones((1, frequency_hz))
            yield buffer

    assert captioner(generate_clips(), SAMPLE_RATE_HZ) == list(CAPTION_BY_FREQUENCY.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_segment": -1}, "min_segment must be a number >= 0"),
        ({"silence_threshold": 40}, "silence_threshold must be a number >= -180 and <= 0"),
        ({"silence_threshold": float("nan")}, "silence_threshold must be"),
    ],
)
def test_from_pretrained_with_invalid_segmentation_option_raises(options, message):
    with pytest.raises(CfsrError, match=message):
        Audio2Text.from_pretrained("base", **options)


def test_chunk_search_is_capped_unless_overridden(monkeypatch):
    sample_counts = []

    def record_sample_count(decoder, shortlists, sample_count, max_length):
        sample_counts.append(sample_count)
        return [[[2]]] * len(shortlists)

    model = build_tiny_model().with_search(consensus_samples=40)
    monkeypatch.setattr("espnet_plugins.inference.audio2text.load_model", lambda name: model)
    monkeypatch.setattr(
        "espnet_plugins.inference.search.beam_search.sample_captions", record_sample_count
    )
    clip = (synthesize_tones((1, MOTOR_HZ)), SAMPLE_RATE_HZ)
    Audio2Text.from_pretrained("model").segments(clip)
    Audio2Text.from_pretrained("model")(clip)
    Audio2Text.from_pretrained("model", consensus_samples=30).segments(clip)
    assert sample_counts == [16, 40, 30]


@pytest.fixture(scope="module")
def base_captioner(real_data):
    return Audio2Text.from_pretrained("base")


@pytest.fixture(scope="module")
def rooster(real_data):
    """A crow with a peak of 1."""
    waveform = read_audio(real_data / "esc10/development/1-26806-A.ogg", RECORDING_RATE_HZ)
    return waveform / np.abs(waveform).max()


def test_base_on_quiet_and_offset_field_cases_names_rain(base_captioner, real_data):
    cases = real_data / "field_cases"
    paths = [*cases.glob("quiet-sound/rain*"), *cases.glob("dc-offset/rain*")]
    assert [bool(re.search(r"\brain", caption)) for caption in base_captioner(paths)] == [True] * 4
    assert base_captioner(cases / "dc-offset/constant.flac") == "silence"


def test_base_caption_is_independent_of_gain_offset_and_silent_channels(base_captioner, rooster):
    with_silent_channels = np.pad(0.001 * rooster[:, None], ((0, 0), (3, 12)))
    clips = [rooster, 0.001 * rooster, 0.03 * rooster + 0.3, with_silent_channels]
    captions = base_captioner(clips, RECORDING_RATE_HZ)
    assert "rooster" in captions[0]
    assert captions == captions[:1] * 4


@pytest.mark.parametrize("seconds", [20, 45])
def test_base_names_event_in_quiet_room_and_locates_its_tags(base_captioner, rooster, seconds):
    waveform = np.random.default_rng(0).normal(0, 0.001, seconds * RECORDING_RATE_HZ)
    waveform[13 * RECORDING_RATE_HZ :][: len(rooster)] += 0.5 * rooster
    (result,) = base_captioner.listen([waveform], RECORDING_RATE_HZ)
    assert "rooster" in result.captions[0].caption
    assert (result.tags[0].start, result.tags[-1].end) == (0, seconds)
    window = max(result.tags, key=lambda window: window.probabilities[CROWING_CLASS])
    assert window.start < 14 < window.end


def test_base_separates_event_from_continuous_rain(base_captioner, rooster, real_data):
    rain = read_audio(real_data / "field_cases/dc-offset/rain_centred.flac", RECORDING_RATE_HZ)
    waveform = np.resize(0.002 * rain / rain.std(), 40 * RECORDING_RATE_HZ)
    waveform[22 * RECORDING_RATE_HZ :][: len(rooster)] += 0.05 * rooster
    before, event, after = base_captioner.segments(waveform, RECORDING_RATE_HZ)
    assert re.search("chicken|rooster", event.caption)  # one class of AudioSet
    assert 21 <= event.start < event.end <= 28
    assert "rain" in before.caption
    assert "rain" in after.caption
