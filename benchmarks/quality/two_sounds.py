"""An archive for search tests: mixtures of two known sounds, and each sound alone."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.quality.mixtures import LabeledClip, list_clips

# The query for each class of ESC-50.
EVENT_QUERIES = {
    "dog": "a dog barking",
    "rooster": "a rooster crowing",
    "cat": "a cat meowing",
    "crying_baby": "a baby crying",
    "coughing": "someone coughing",
    "siren": "a siren",
    "church_bells": "church bells ringing",
    "door_wood_knock": "knocking on a door",
}
BACKGROUND_QUERIES = {
    "rain": "rain",
    "sea_waves": "ocean waves",
    "wind": "wind blowing",
    "engine": "an engine running",
    "chirping_birds": "birds chirping",
    "crackling_fire": "a crackling fire",
}
_MIXTURES_PER_PAIR = 3
_FRAME_SAMPLES = 4410
_PEAK_AMPLITUDE = 0.5


class Recording(NamedTuple):
    """A file name, and the one or two clips that the file mixes."""

    name: str
    clips: tuple[LabeledClip, ...]

    def mix(self) -> np.ndarray:
        """Return the sum of the clips, scaled so that their loudest 0.1 s have equal power."""
        waveforms = [clip.read() for clip in self.clips]
        sample_count = min(map(len, waveforms)) // _FRAME_SAMPLES * _FRAME_SAMPLES
        frames = [waveform[:sample_count].reshape(-1, _FRAME_SAMPLES) for waveform in waveforms]
        mixture = np.sum([clip / clip.std(axis=1).max() for clip in frames], axis=0).ravel()
        return mixture * (_PEAK_AMPLITUDE / np.abs(mixture).max())


def generate_recordings(data: Path, fold: int) -> Iterator[Recording]:
    """Yield each clip of the 14 classes in `fold`, and three mixtures of each of the 48 pairs."""
    clips_by_label = {
        label: list_clips(data, fold, [label]) for label in EVENT_QUERIES | BACKGROUND_QUERIES
    }
    for label, clips in clips_by_label.items():
        for index, clip in enumerate(clips):
            yield Recording(f"{label}_{index}.wav", (clip,))
    rng = np.random.default_rng(0)
    for labels in product(EVENT_QUERIES, BACKGROUND_QUERIES):
        choices = [rng.permutation(len(clips_by_label[label])) for label in labels]
        for index in range(_MIXTURES_PER_PAIR):
            pair = tuple(
                clips_by_label[label][order[index]]
                for label, order in zip(labels, choices, strict=True)
            )
            yield Recording(f"{'+'.join(labels)}_{index}.wav", pair)
