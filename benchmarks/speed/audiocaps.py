"""Time stage 1 on subsets of the real AudioCaps tables, with 0.2 s of noise as each clip."""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed.datasets import write_short_noise
from benchmarks.speed.scale import measure_stage
from benchmarks.speed.timing import run_in_subprocess
from espnet_plugins.workflows.init_recipe import copy_recipe

_RECIPE_OPTIONS = ("--corpus", "corpus", "--config", "conf/demo.yaml", "--proxy_weight", "0")


def write_corpus(tables_directory: Path, output_directory: Path, stride: int) -> int:
    """Write every `stride`-th clip, named as aac-datasets does. Return the number of clips."""
    rng = np.random.default_rng(0)
    clip_count = 0
    for split in ("train", "val", "test"):
        with (tables_directory / f"{split}.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        all_start_times = {row["youtube_id"]: row["start_time"] for row in rows}
        start_times = dict(list(all_start_times.items())[::stride])

        audio_directory = output_directory / "audio" / split
        audio_directory.mkdir(parents=True)
        with (output_directory / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0].keys())
            writer.writeheader()
            writer.writerows(row for row in rows if row["youtube_id"] in start_times)
        for youtube_id, start_time in start_times.items():
            write_short_noise(audio_directory / f"{youtube_id}_{start_time}.wav", rng)
        clip_count += len(start_times)
    return clip_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the directory of train.csv, val.csv, test.csv")
    parser.add_argument("--every", type=int, nargs="+", default=[10, 1], help="use every Nth clip")
    args = parser.parse_args()
    print("clips,run,cpu_seconds,peak_mb")
    for stride in args.every:
        with tempfile.TemporaryDirectory() as temporary_directory:
            recipe_directory = Path(temporary_directory)
            copy_recipe(recipe_directory)
            clip_count = write_corpus(args.tables, recipe_directory / "corpus", stride)
            for run_name in ("first", "repeated"):
                result = run_in_subprocess(measure_stage, recipe_directory, 1, _RECIPE_OPTIONS)
                print(
                    f"{clip_count},{run_name},{result['cpu_seconds']:.1f},{result['peak_mb']:.0f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
