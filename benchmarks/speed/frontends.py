"""Measure the CPU time of stage 2's work with each frozen encoder, on one thread.

The encoders alternate on each file, so a change in the machine's speed affects them equally. The
time includes decoding and resampling, and excludes loading the weights.

Run this in the recipe directory, whose conf/downloads.yaml locates the CNN10's weights.
"""

import argparse
import time
from pathlib import Path

import soundfile
import torch

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.registry import FRONTENDS

_SECONDS_PER_HOUR = 3600
_FRONTEND_BY_MODEL = {
    "mn04": "efficientat",
    "mn10": "efficientat",
    "ced_tiny": "ced",
    "pann": "cnn10",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", type=Path, nargs="+", help="audio files")
    args = parser.parse_args()
    torch.set_num_threads(1)
    extractors = {
        model: FeatureExtractor(FRONTENDS.build_component(ComponentConfig(name, {"model": model})))
        for model, name in _FRONTEND_BY_MODEL.items()
    }
    for extractor in extractors.values():  # The first call includes one-time initialization.
        extractor.extract_from_file(args.audio[0])

    cpu_seconds = dict.fromkeys(extractors, 0.0)
    for path in args.audio:
        for model, extractor in extractors.items():
            start_seconds = time.process_time()
            extractor.extract_from_file(path)
            cpu_seconds[model] += time.process_time() - start_seconds

    audio_seconds = sum(soundfile.info(path).duration for path in args.audio)
    print(f"{len(args.audio)} files, {audio_seconds:.0f} s of audio")
    for model, seconds in cpu_seconds.items():
        hourly_seconds = seconds * _SECONDS_PER_HOUR / audio_seconds
        print(f"{model}: {seconds:.2f} CPU seconds, or {hourly_seconds:.0f} per hour of audio")


if __name__ == "__main__":
    main()
