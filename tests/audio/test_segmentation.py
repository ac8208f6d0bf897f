"""Segmentation of synthetic audio at silences and spectral changes."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from espnet_plugins.audio.loading import convert_samples
from espnet_plugins.audio.segmentation import segment_audio

SAMPLE_RATE = 8000
TOLERANCE_SECONDS = 0.11  # just over one analysis frame


def generate_noise(seconds, level_dbfs):
    samples = np.random.default_rng(0).normal(size=round(seconds * SAMPLE_RATE))
    return (samples * 10 ** (level_dbfs / 20)).astype(np.float32)


def generate_tone(seconds, frequency_hz):
    sample_indices = np.arange(round(seconds * SAMPLE_RATE))
    return 0.2 * np.sin(2 * np.pi * frequency_hz * sample_indices / SAMPLE_RATE, dtype=np.float32)


def generate_silence(seconds):
    return np.zeros(round(seconds * SAMPLE_RATE), np.float32)


def find_active_spans(waveform, **options):
    chunks = segment_audio([waveform], SAMPLE_RATE, max_chunk_seconds=10, **options)
    return [(chunk.start, chunk.end) for chunk in chunks if chunk.samples is not None]


@pytest.mark.parametrize(
    ("noise_floor_dbfs", "options"),
    [(-200, {}), (-96, {}), (-45, {"silence_threshold_dbfs": -30})],
)
def test_segment_audio_finds_events_between_silences(noise_floor_dbfs, options):
    waveform = np.concatenate(
        [
            generate_silence(3),
            generate_tone(4, 300),
            generate_silence(1),
            generate_noise(5, -20),
            generate_silence(44),
            generate_tone(6, 900),
            generate_silence(70),
            generate_tone(0.5, 500),
        ]
    )
    waveform += generate_noise(len(waveform) / SAMPLE_RATE, noise_floor_dbfs)
    expected = [(3, 7), (8, 13), (57, 63), (133, 133.5)]
    spans = find_active_spans(waveform, **options)
    np.testing.assert_allclose(spans, expected, atol=TOLERANCE_SECONDS)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.01, 0), (0.01, 0.3)])
def test_segment_audio_separates_event_from_background_at_any_gain_and_offset(gain, offset):
    waveform = generate_noise(80, -35)
    waveform[61 * SAMPLE_RATE : 66 * SAMPLE_RATE] += generate_tone(5, 900)
    chunks = list(segment_audio([gain * waveform + offset], SAMPLE_RATE, max_chunk_seconds=10))
    assert all(chunk.samples is not None for chunk in chunks)
    assert [chunk.start for chunk in chunks if not chunk.is_continuation] == [0, 61, 66]


def test_segment_audio_on_resampled_constant_gives_one_silence():
    waveform = convert_samples(np.full(3 * 44_100, 0.3), 44_100, SAMPLE_RATE)
    assert np.ptp(waveform) > 0.1  # the resampler's clicks
    (chunk,) = segment_audio([waveform], SAMPLE_RATE, max_chunk_seconds=10)
    assert chunk.samples is None


def test_segment_audio_splits_at_spectral_change_without_silence():
    events = [generate_tone(7, 300), generate_noise(3.5, -20), generate_tone(6, 2000)]
    spans = find_active_spans(np.concatenate(events))
    np.testing.assert_allclose(spans, [(0, 7), (7, 10.5), (10.5, 16.5)], atol=TOLERANCE_SECONDS)


def test_segment_audio_keeps_repeated_ticks_in_one_chunk():
    tick = np.concatenate([generate_noise(0.05, -15), generate_silence(0.95)])
    spans = find_active_spans(np.tile(tick, 8))
    np.testing.assert_allclose(spans, [(0, 7.1)], atol=TOLERANCE_SECONDS)


@settings(max_examples=30)
@given(
    durations_and_levels=st.lists(
        st.tuples(st.floats(0.001, 40), st.sampled_from([-200, -50, -20])), min_size=1, max_size=6
    ),
    block_count=st.integers(1, 50),
    max_chunk_seconds=st.sampled_from([0.3, 2.5, 10]),
)
def test_segment_audio_covers_stream_for_any_block_size(
    durations_and_levels, block_count, max_chunk_seconds
):
    waveform = np.concatenate([generate_noise(*arguments) for arguments in durations_and_levels])
    blocks = np.array_split(waveform, block_count)
    chunks = list(segment_audio(blocks, SAMPLE_RATE, max_chunk_seconds))
    single_block_chunks = segment_audio([waveform], SAMPLE_RATE, max_chunk_seconds)

    spans = [(chunk.start, chunk.end) for chunk in chunks]
    assert spans == [(chunk.start, chunk.end) for chunk in single_block_chunks]
    assert chunks[0].start == 0
    assert chunks[-1].end == len(waveform) / SAMPLE_RATE
    assert all(first.start < first.end == second.start for first, second in pairwise(chunks))
    for start, end, samples, *_ in chunks:
        if samples is not None:
            samples_in_span = waveform[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
            assert samples_in_span.tobytes() in samples.tobytes()
            assert len(samples) <= max_chunk_seconds * SAMPLE_RATE
