"""Time beam search and end-to-end captioning with a loaded model in float32, and print JSON."""

import argparse
import json
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.speed.timing import Measurements, measure_median_seconds
from espnet_plugins.inference.audio2text import Audio2Text
from espnet_plugins.nn.padding import pad_batch

_BATCH_SIZE = 32


@torch.no_grad()
def measure_captioning(audio2text: Audio2Text, paths: Sequence[Path]) -> Measurements:
    """Return the seconds of `search` and, for a model that accepts audio, the `total`."""
    networks: Any = audio2text.networks
    if audio2text.accepts_audio:
        # The benchmark's audio model is untrained. Make its end token likely, so that the search
        # stops at `min_length` instead of truncating its hypotheses.
        networks.decoder.output_layer.bias[-1] += 10
    encoded_clips = []
    for path in paths:
        if audio2text.accepts_audio:
            features = audio2text.extract_features(path)
        else:
            features = torch.from_numpy(np.load(path))
        encoded, *_ = networks.encoder(*pad_batch([features]))
        encoded_clips.append(encoded[0])

    def run_search() -> None:
        for batch in batched(encoded_clips, _BATCH_SIZE):
            audio2text.search(*pad_batch(batch))

    if not audio2text.accepts_audio:
        return {"search": measure_median_seconds(run_search)}
    return {
        "search": measure_median_seconds(run_search, repeat_count=3),
        "total": measure_median_seconds(lambda: audio2text(paths)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an experiment directory or a packed model")
    parser.add_argument("search_options", type=json.loads, help="a JSON object")
    parser.add_argument("paths", type=Path, nargs="+", help="audio files or precomputed features")
    args = parser.parse_args()
    audio2text = Audio2Text.from_pretrained(
        args.model, device="cpu", precision="float32", **args.search_options
    )
    print(json.dumps(measure_captioning(audio2text, args.paths)))


if __name__ == "__main__":
    main()
