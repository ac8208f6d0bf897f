"""Test recordings that are assembled from ESC-50's clips and from real ambience."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from espnet_plugins.audio.loading import read_audio
from espnet_plugins.tables.captions import read_captions
from espnet_plugins.tables.reader import read_table
from espnet_plugins.utils.filesystem import read_json

SAMPLE_RATE_HZ = 44_100
# Animals, voices, sirens and bells.
CLEAR_CLASSES = (
    *("dog", "rooster", "pig", "cow", "frog", "cat", "hen", "sheep", "crow"),
    *("crying_baby", "laughing", "coughing", "sneezing", "siren", "church_bells"),
)

_CLASS_BY_ESC10_LABEL = {
    "Baby cry": "crying_baby",
    "Chainsaw": "chainsaw",
    "Clock tick": "clock_tick",
    "Dog bark": "dog",
    "Fire crackling": "crackling_fire",
    "Helicopter": "helicopter",
    "Person sneeze": "sneezing",
    "Rain": "rain",
    "Rooster": "rooster",
    "Sea waves": "sea_waves",
}
_AMBIENCE_PATTERN = r"\b(rain|wind|water|river|stream|wave|traffic|machine|engine|motor|crowd)"
_EVENT_PATTERN = (
    r"\b(speak|talk|man|woman|rev|accel|pass|horn|thunder|start|toilet|then|follow|chirp|whistl)"
)
_AMBIENCE_DIRECTORIES = {1: ["clotho_validation"], 2: ["clotho_evaluation", "audiocaps_evaluation"]}
_MIN_AMBIENCE_CAPTIONS = 3  # of a clip's five
_AMBIENCE_DBFS = -40
_EVENT_TO_AMBIENCE_DB = 10
_GAP_SECONDS = (5, 14)
_SHORT_GAP_SECONDS = (5, 9)
_OVERLAP_PERIOD = 4
_OVERLAP_ONSET_FRACTIONS = (0.2, 0.6)  # of the duration of the earlier event
_CROSSFADE_SAMPLES = SAMPLE_RATE_HZ
_FRAME_SAMPLES = SAMPLE_RATE_HZ // 10
_ACTIVE_FRAME_POWER_RATIO = 0.01  # 20 dB below the loudest frame
_PINK_NOISE_MIN_HZ = 30
_PCM_16_SCALE = 2**15


class LabeledClip(NamedTuple):
    """A clip of ESC-50, and the regular expression that finds its class in a caption."""

    path: Path
    label: str
    pattern: str

    def read(self) -> np.ndarray:
        """Return the waveform, (samples,)."""
        return read_audio(self.path, SAMPLE_RATE_HZ)

    def is_named_by(self, caption: str) -> bool:
        """Return whether `caption` names the clip's class."""
        return bool(re.search(self.pattern, caption))


class Event(NamedTuple):
    """A clip that is audible in a recording from `start` to `end`, in seconds."""

    clip: LabeledClip
    start: float
    end: float


def list_clips(data: Path, fold: int, labels: Collection[str] | None = None) -> list[LabeledClip]:
    """List the clips of fold 1 or 2 with the classes alternating, so that a prefix is balanced."""
    patterns = read_json(data / "esc50" / "class_patterns.json")
    clips_by_label = defaultdict(list)
    for corpus, subdirectory in (("esc50", "audio"), ("esc10", "development")):
        for row in read_table(data / corpus / "labels.csv", [("file_name", "label", "fold")]).rows:
            label = _CLASS_BY_ESC10_LABEL.get(row.cells["label"], row.cells["label"])
            if int(row.cells["fold"]) == fold and (labels is None or label in labels):
                path = data / corpus / subdirectory / row.cells["file_name"]
                clips_by_label[label].append(LabeledClip(path, label, patterns[label]))
    rng = np.random.default_rng(0)
    for clips in clips_by_label.values():
        rng.shuffle(clips)
    return [clip for clip in chain.from_iterable(zip_longest(*clips_by_label.values())) if clip]


def list_ambiences(data: Path, fold: int) -> list[Path]:
    """List the clips of `real_clips` whose captions describe a continuous sound and no event."""
    patterns = read_json(data / "esc50" / "class_patterns.json")
    clear_pattern = "|".join(patterns[label] for label in CLEAR_CLASSES)
    paths = []
    for name in _AMBIENCE_DIRECTORIES[fold]:
        directory = data / "real_clips" / name
        # Clotho's clips of voices are crowds, whereas AudioCaps' have a speaker in the foreground.
        event_pattern = clear_pattern if "clotho" in name else f"{clear_pattern}|{_EVENT_PATTERN}"
        for file_name, captions in read_captions(directory.with_suffix(".csv")).items():
            texts = [caption.lower() for caption in captions]
            match_count = sum(bool(re.search(_AMBIENCE_PATTERN, text)) for text in texts)
            has_event = any(re.search(event_pattern, text) for text in texts)
            if match_count >= _MIN_AMBIENCE_CAPTIONS and not has_event:
                paths.append(directory / file_name)
    return paths


def loop_ambience(path: Path, sample_count: int) -> np.ndarray:
    """Repeat a recording with crossfades to `sample_count` samples, at -40 dBFS RMS."""
    waveform = read_audio(path, SAMPLE_RATE_HZ)
    angles = np.linspace(0, np.pi / 2, _CROSSFADE_SAMPLES)
    period = waveform[:-_CROSSFADE_SAMPLES].copy()
    period[:_CROSSFADE_SAMPLES] *= np.sin(angles)
    period[:_CROSSFADE_SAMPLES] += waveform[-_CROSSFADE_SAMPLES:] * np.cos(angles)
    return np.resize(period * (to_amplitude(_AMBIENCE_DBFS) / period.std()), sample_count)


def mix_events(
    clips: Sequence[LabeledClip], ambience_path: Path, rng: np.random.Generator
) -> tuple[np.ndarray, list[Event]]:
    """Return a recording with each of `clips` 10 dB over the ambience, and the clips' times."""
    pieces = []
    events = []
    for clip in clips:
        pieces.append(np.zeros(round(rng.uniform(*_GAP_SECONDS) * SAMPLE_RATE_HZ), np.float32))
        offset = sum(map(len, pieces))
        waveform, active_range = _scale_event(clip)
        pieces.append(waveform)
        events.append(_locate_event(clip, offset, active_range))
    foreground = np.concatenate([*pieces, np.zeros(_GAP_SECONDS[0] * SAMPLE_RATE_HZ, np.float32)])
    return foreground + loop_ambience(ambience_path, len(foreground)), events


def mix_overlapping_events(
    clips: Sequence[LabeledClip], ambience_path: Path, rng: np.random.Generator
) -> tuple[np.ndarray, list[Event]]:
    """Mix `clips` as `mix_events` does, but with every fourth one overlapping its predecessor."""
    events: list[Event] = []
    placements = []
    end_seconds = 0.0
    for clip_number, clip in enumerate(clips, start=1):
        waveform, active_range = _scale_event(clip)
        if clip_number % _OVERLAP_PERIOD:
            offset = round((end_seconds + rng.uniform(*_SHORT_GAP_SECONDS)) * SAMPLE_RATE_HZ)
        else:
            _, start, end = events[-1]
            onset_seconds = start + rng.uniform(*_OVERLAP_ONSET_FRACTIONS) * (end - start)
            offset = round(onset_seconds * SAMPLE_RATE_HZ) - active_range.start
        placements.append((offset, waveform))
        events.append(_locate_event(clip, offset, active_range))
        end_seconds = max(end_seconds, events[-1].end)
    recording = loop_ambience(
        ambience_path, round((end_seconds + _GAP_SECONDS[0]) * SAMPLE_RATE_HZ)
    )
    for offset, waveform in placements:
        recording[offset : offset + len(waveform)] += waveform[: len(recording) - offset]
    return recording, events


def _scale_event(clip: LabeledClip) -> tuple[np.ndarray, range]:
    """Return the waveform of `clip` at 10 dB over the ambience, and its range of active samples.

    A clip's level is the RMS of its frames within 20 dB of the loudest, which also give the range.
    """
    waveform = clip.read()
    frames = waveform[: len(waveform) // _FRAME_SAMPLES * _FRAME_SAMPLES]
    powers = frames.reshape(-1, _FRAME_SAMPLES).var(axis=1)
    active_frames = np.flatnonzero(powers > _ACTIVE_FRAME_POWER_RATIO * powers.max())
    target_rms = to_amplitude(_AMBIENCE_DBFS + _EVENT_TO_AMBIENCE_DB)
    active_range = range(
        active_frames[0] * _FRAME_SAMPLES, (active_frames[-1] + 1) * _FRAME_SAMPLES
    )
    return waveform * (target_rms / np.sqrt(powers[active_frames].mean())), active_range


def _locate_event(clip: LabeledClip, offset: int, active_range: range) -> Event:
    """Return the event of a clip whose first sample is at `offset` in a recording."""
    start = (offset + active_range.start) / SAMPLE_RATE_HZ
    return Event(clip, start, (offset + active_range.stop) / SAMPLE_RATE_HZ)


def generate_pink_noise(sample_count: int, level_dbfs: float) -> np.ndarray:
    """Generate deterministic pink noise with an RMS level of `level_dbfs`."""
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(size=sample_count))
    frequencies_hz = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE_HZ).clip(_PINK_NOISE_MIN_HZ)
    noise = np.fft.irfft(spectrum / frequencies_hz**0.5, sample_count)
    return (noise * (to_amplitude(level_dbfs) / noise.std())).astype(np.float32)


def quantize_to_16_bits(waveform: np.ndarray) -> np.ndarray:
    """Return the samples that a 16-bit file of `waveform` would hold."""
    samples = (waveform * _PCM_16_SCALE).round().clip(-_PCM_16_SCALE, _PCM_16_SCALE - 1)
    return samples.astype(np.int16)


def to_amplitude(level_db: float) -> float:
    """Convert decibels to an amplitude ratio."""
    return 10 ** (level_db / 20)
