"""Synthetic tones, and a stub captioner that identifies them by frequency."""

import numpy as np
import soundfile
import torch

from espnet_plugins import Audio2Text
from espnet_plugins.inference.results import ScoredCaption
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from support.tiny_model import build_tiny_model

SAMPLE_RATE_HZ = 8000
MOTOR_HZ = 300
BELL_HZ = 1000
BIRD_HZ = 2500
CAPTION_BY_FREQUENCY = {MOTOR_HZ: "a motor hums", BELL_HZ: "a bell rings", BIRD_HZ: "a bird sings"}
LONG_RECORDING_SEGMENTS = [
    (0, 4, "a bell rings"),
    (4, 7, "silence"),
    (7, 82, "a motor hums"),
    (82, 87, "a bird sings"),
]


def synthesize_tones(*tones):
    """Concatenate sine waves, given as (seconds, frequency_hz). Frequency 0 is silence."""
    waveforms = [
        np.sin(2 * np.pi * frequency_hz * np.arange(seconds * SAMPLE_RATE_HZ) / SAMPLE_RATE_HZ)
        for seconds, frequency_hz in tones
    ]
    return 0.2 * np.concatenate(waveforms)


def write_long_recording(path):
    """Write the recording that `LONG_RECORDING_SEGMENTS` describes, and return `path`."""
    waveform = synthesize_tones((4, BELL_HZ), (3, 0), (75, MOTOR_HZ), (5, BIRD_HZ))
    soundfile.write(path, waveform, SAMPLE_RATE_HZ)
    return path


class _IdentityFrontend(torch.nn.Module):
    fs = SAMPLE_RATE_HZ

    def forward(self, waveforms, lengths):
        return waveforms, lengths


class ToneCaptioner(Audio2Text):
    """Replaces the networks with an FFT. `input_durations` records each input's seconds."""

    def __init__(self):
        super().__init__(build_tiny_model(), "cpu")
        self.extractor = FeatureExtractor(_IdentityFrontend())
        self._generator.generate_captions = self._caption_tones
        self.input_durations = []

    def _caption_tones(self, features, are_chunks=False):
        for waveform in features:
            duration = len(waveform) / SAMPLE_RATE_HZ
            self.input_durations.append(duration)
            peak_hz = np.abs(np.fft.rfft(waveform.numpy())).argmax() / duration
            nearest_hz = min(CAPTION_BY_FREQUENCY, key=lambda hz: abs(hz - peak_hz))
            yield [ScoredCaption(CAPTION_BY_FREQUENCY[nearest_hz], -1.0)]
