"""The synthetic demo corpus: sequences of two or three sounds, each with five noisy captions."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import TEST, TRAIN, VALID
from espnet_plugins.tables.captions import write_captions
from espnet_plugins.utils.filesystem import atomic_path

# Increment this whenever the output changes, so that stage 1 regenerates existing copies.
DEMO_CORPUS_VERSION = 1
SAMPLE_RATE_HZ = 16_000
DEFAULT_CLIP_COUNTS = {TRAIN: 480, VALID: 60, TEST: 60}

_CAPTIONS_PER_CLIP = 5
_PHRASE_PROBABILITIES = (0.45, 0.25, 0.22, 0.08)
_CONJUNCTIONS = (" and then ", ", then ", " before ", " and ")
_OMISSION_PROBABILITY = 0.15  # that a caption does not mention one of its clip's sounds


@dataclass(frozen=True)
class _AudioClass:
    """A class of sound.

    Attributes:
        synthesize: Maps sample times in seconds, a pitch factor near 1 and white noise to a
            waveform. All three arrays have the shape (samples,).
        phrases: Three correct descriptions and an incorrect one, which simulates label noise.
    """

    synthesize: Callable[[np.ndarray, float, np.ndarray], np.ndarray]
    phrases: tuple[str, ...]


def _synthesize_tone(frequencies_hz: np.ndarray, harmonic_count: int = 1) -> np.ndarray:
    """Synthesize a harmonic tone from the instantaneous frequency at each sample."""
    phase = 2 * np.pi * np.cumsum(frequencies_hz) / SAMPLE_RATE_HZ
    harmonics = [np.sin(order * phase) / order for order in range(1, harmonic_count + 1)]
    return np.sum(harmonics, axis=0)


def _compute_decay_envelope(times: np.ndarray, repeat_hz: float, decay_rate: float) -> np.ndarray:
    """Compute an exponential decay that restarts `repeat_hz` times per second."""
    return np.exp(-decay_rate * (times % (1 / repeat_hz)))


def _apply_lowpass(waveform: np.ndarray, window_length: int) -> np.ndarray:
    return np.convolve(waveform, np.hanning(window_length), "same")


def _synthesize_bird(times: np.ndarray, pitch: float, noise: np.ndarray) -> np.ndarray:
    return _synthesize_tone(pitch * (3000 + 9000 * (times % 0.2))) * (times % 0.2 < 0.1)


def _synthesize_siren(times: np.ndarray, pitch: float, noise: np.ndarray) -> np.ndarray:
    return _synthesize_tone(pitch * (800 + 300 * np.sin(12 * times)), harmonic_count=3)


def _synthesize_bell(times: np.ndarray, pitch: float, noise: np.ndarray) -> np.ndarray:
    tone = _synthesize_tone(pitch * np.full_like(times, 1200), harmonic_count=2)
    return tone * _compute_decay_envelope(times, repeat_hz=1.5, decay_rate=6)


def _synthesize_engine(times: np.ndarray, pitch: float, noise: np.ndarray) -> np.ndarray:
    return _synthesize_tone(pitch * (70 + 5 * times), harmonic_count=12) + 0.02 * noise


def _synthesize_rain(times: np.ndarray, pitch: float, noise: np.ndarray) -> np.ndarray:
    return np.gradient(noise) * (1 + 3 * (noise > 2.8))


def _synthesize_knocking(times: np.ndarray, pitch: float, noise: np.ndarray) -> np.ndarray:
    envelope = _compute_decay_envelope(times, repeat_hz=4 * pitch, decay_rate=50)
    return _apply_lowpass(noise, window_length=24) * envelope


def _synthesize_alarm(times: np.ndarray, pitch: float, noise: np.ndarray) -> np.ndarray:
    return _synthesize_tone(pitch * np.full_like(times, 2100)) * (times % 0.25 < 0.12)


def _synthesize_wind(times: np.ndarray, pitch: float, noise: np.ndarray) -> np.ndarray:
    return _apply_lowpass(noise, window_length=60) * (1.2 + np.sin(5 * times))


_AUDIO_CLASSES = (
    _AudioClass(
        _synthesize_bird,
        ("a bird chirps", "a small bird sings", "birds are tweeting", "a wheel squeaks"),
    ),
    _AudioClass(
        _synthesize_siren,
        ("a siren wails", "a police siren sounds", "an ambulance passes", "someone whistles"),
    ),
    _AudioClass(
        _synthesize_bell,
        ("a bell rings", "a bell chimes", "someone rings a small bell", "glasses clink"),
    ),
    _AudioClass(
        _synthesize_engine,
        ("an engine hums", "a motor is running", "a car engine idles", "a fridge buzzes"),
    ),
    _AudioClass(
        _synthesize_rain,
        ("rain falls", "it is raining steadily", "heavy rain pours down", "food sizzles"),
    ),
    _AudioClass(
        _synthesize_knocking,
        ("someone knocks on a door", "a person knocks", "there is knocking", "a hammer hits wood"),
    ),
    _AudioClass(
        _synthesize_alarm,
        ("an alarm beeps", "an alarm clock goes off", "a timer is beeping", "a phone rings"),
    ),
    _AudioClass(
        _synthesize_wind,
        ("wind blows", "a strong wind is blowing", "the wind gusts", "waves roll in"),
    ),
)


def write_demo_corpus(
    directory: Path, clip_counts: Mapping[str, int] = DEFAULT_CLIP_COUNTS
) -> None:
    """Write the demo corpus in Clotho's layout, with `clip_counts[split]` clips in each split.

    The output is deterministic. Each clip has its own seed, so it does not depend on the counts.
    """
    with atomic_path(directory) as temporary_path:
        for split_index, (split, clip_count) in enumerate(clip_counts.items()):
            split_directory = temporary_path / split
            split_directory.mkdir(parents=True)
            captions = {}
            for clip_index in range(clip_count):
                rng = np.random.default_rng([split_index, clip_index])
                scene = _sample_scene(rng)
                file_name = f"synthetic {split} {clip_index:03}.wav"
                (split_directory / file_name).write_bytes(_encode_wav(_render_scene(scene, rng)))
                captions[file_name] = [
                    _sample_caption(scene, rng) for _ in range(_CAPTIONS_PER_CLIP)
                ]
            write_captions(get_captions_path(temporary_path, split), captions)


def _sample_scene(rng: np.random.Generator) -> list[_AudioClass]:
    """Sample a sequence of two or three distinct classes."""
    class_indices = rng.permutation(len(_AUDIO_CLASSES))
    class_count = rng.integers(2, 4)
    return [_AUDIO_CLASSES[index] for index in class_indices[:class_count]]


def _render_scene(scene: list[_AudioClass], rng: np.random.Generator) -> np.ndarray:
    """Concatenate the scene's sounds, separated by short silences, and add a noise floor."""
    segments = []
    for audio_class in scene:
        sample_count = int(rng.uniform(0.9, 1.4) * SAMPLE_RATE_HZ)
        times = np.arange(sample_count) / SAMPLE_RATE_HZ
        pitch = rng.uniform(0.85, 1.15)
        event = audio_class.synthesize(times, pitch, rng.normal(size=sample_count))
        silence = np.zeros(int(rng.uniform(0.05, 0.25) * SAMPLE_RATE_HZ))
        peak_amplitude = rng.uniform(0.2, 0.8)
        segments += [event / np.abs(event).max() * peak_amplitude, silence]
    waveform = np.concatenate(segments)
    noise_std = rng.uniform(0.001, 0.01)
    return waveform + rng.normal(0, noise_std, len(waveform))


def _sample_caption(scene: list[_AudioClass], rng: np.random.Generator) -> str:
    """Sample a caption that describes at least one of the scene's sounds, in order."""
    mentioned_classes = [
        audio_class for audio_class in scene if rng.random() > _OMISSION_PROBABILITY
    ]
    phrases = [
        audio_class.phrases[rng.choice(len(_PHRASE_PROBABILITIES), p=_PHRASE_PROBABILITIES)]
        for audio_class in mentioned_classes or scene
    ]
    caption = phrases[0]
    for phrase in phrases[1:]:
        caption += f"{rng.choice(_CONJUNCTIONS)}{phrase}"
    return f"{caption.capitalize()}."


def _encode_wav(waveform: np.ndarray) -> bytes:
    """Encode a WAV file in memory, because libsndfile does not report why a file write failed."""
    buffer = io.BytesIO()
    soundfile.write(buffer, waveform, SAMPLE_RATE_HZ, format="WAV")
    return buffer.getvalue()
