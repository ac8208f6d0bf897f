"""Time each stage on synthetic corpora of increasing size, with short audio and tiny models."""

import argparse
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks.speed.datasets import CAPTIONS_PER_CLIP, write_short_noise
from benchmarks.speed.timing import Measurements, run_in_subprocess
from espnet_plugins.cli.main import main as run_cfsr
from espnet_plugins.corpora.layouts.clotho import get_captions_path
from espnet_plugins.corpora.splits import TEST, TRAIN, VALID
from espnet_plugins.tables.captions import write_captions
from espnet_plugins.workflows.init_recipe import copy_recipe

_CLOTHO_CLIP_COUNTS = {TRAIN: 3_839, VALID: 1_045, TEST: 1_045}
_VOCABULARY_SIZE = 200
_WORDS_PER_CAPTION = 11
_PROXY_CONFIG = """word_embedding: random
caption_encoder_conf: {hidden_size: 16, output_size: 16}
max_epoch: 1
"""
_TRAIN_ARGS = (
    "--max_epoch 1 --batch_size 640 --encoder_conf channels=[4,4] --decoder_conf hidden_size=16"
)
_RECIPE_OPTIONS = (
    *("--corpus", "corpus", "--config", "conf/demo.yaml", "--train_args", _TRAIN_ARGS),
    *("--proxy_config", "tiny.yaml", "--metrics", "bleu,rouge_l,cider_d"),
)


def write_corpus(directory: Path, scale: float) -> None:
    """Write noise clips with random captions, `scale` times as many as Clotho has."""
    rng = np.random.default_rng(0)
    for split, clip_count in _CLOTHO_CLIP_COUNTS.items():
        (directory / split).mkdir(parents=True)
        captions = {}
        for clip_index in range(round(clip_count * scale)):
            name = f"{clip_index}.wav"
            write_short_noise(directory / split / name, rng)
            word_ids = rng.integers(_VOCABULARY_SIZE, size=(CAPTIONS_PER_CLIP, _WORDS_PER_CAPTION))
            captions[name] = [" ".join(f"word{word_id}" for word_id in row) for row in word_ids]
        write_captions(get_captions_path(directory, split), captions)


def measure_stage(recipe_directory: Path, stage: int, options: Sequence[str]) -> Measurements:
    """Run one stage in this process, and return its CPU time excluding imports."""
    import espnet_plugins.pipeline.runner  # noqa: F401

    os.chdir(recipe_directory)
    start_time = time.process_time()
    with redirect_stdout(None):
        exit_code = run_cfsr(["run", "--stage", str(stage), "--stop_stage", str(stage), *options])
    if exit_code:
        raise SystemExit(f"stage {stage} failed with exit code {exit_code}")
    return {"cpu_seconds": time.process_time() - start_time}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes",
        type=float,
        nargs="+",
        default=[1, 10],
        help="multiples of Clotho's 5,929 clips and 29,645 captions",
    )
    args = parser.parse_args()
    print("size,stage,cpu_seconds,peak_mb")
    for scale in args.sizes:
        with tempfile.TemporaryDirectory() as temporary_directory:
            recipe_directory = Path(temporary_directory)
            copy_recipe(recipe_directory)
            (recipe_directory / "tiny.yaml").write_text(_PROXY_CONFIG)
            write_corpus(recipe_directory / "corpus", scale)
            for stage in range(1, 11):
                result = run_in_subprocess(measure_stage, recipe_directory, stage, _RECIPE_OPTIONS)
                print(
                    f"{scale:g},{stage},{result['cpu_seconds']:.1f},{result['peak_mb']:.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
