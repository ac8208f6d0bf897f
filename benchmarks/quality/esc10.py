"""Print the class accuracy of experiments on ESC-10, for each group of seeds.

The test data has each clip's class, and a regular expression that detects each class in a caption.
"""

import argparse
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from scipy.stats import binomtest

from benchmarks.quality.esc50 import format_estimate
from benchmarks.quality.run_groups import group_by_settings
from espnet_plugins.scoring.score_files import PREDICTIONS_FILE
from espnet_plugins.tables.captions import read_predictions
from espnet_plugins.tables.reader import read_table
from espnet_plugins.utils.filesystem import read_json

CLASS_PATTERNS_FILE = "class_patterns.json"


def read_class_patterns(corpus: Path) -> dict[str, str]:
    """Read the regular expression that matches the captions of each class."""
    return read_json(corpus / CLASS_PATTERNS_FILE)


def read_class_labels(corpus: Path) -> dict[str, str]:
    """Read the class of each file name."""
    rows = read_table(corpus / "labels.csv", [("file_name", "label")]).rows
    return {row.cells["file_name"]: row.cells["label"] for row in rows}


def count_correct_captions(corpus: Path, predictions: Mapping[str, str]) -> int:
    """Count the captions that match the pattern of their class and of no other."""
    patterns = read_class_patterns(corpus)
    labels = read_class_labels(corpus)
    correct_count = 0
    for name, caption in predictions.items():
        matched = [label for label, pattern in patterns.items() if re.search(pattern, caption)]
        if matched == [labels[name]]:
            correct_count += 1
    return correct_count


def format_class_accuracy(corpus: Path, run_predictions: Sequence[Mapping[str, str]]) -> str:
    """Format the mean percentage of correct captions, its 95% interval and each run's count.

    The interval is Wilson's for the rounded mean count. All runs caption the same clips, so more
    runs do not narrow it.
    """
    counts = [count_correct_captions(corpus, predictions) for predictions in run_predictions]
    clip_count = len(run_predictions[0])
    interval = binomtest(round(fmean(counts)), clip_count).proportion_ci(method="wilson")
    estimate = format_estimate(fmean(counts) / clip_count, *interval)
    return f"{estimate} ({', '.join(map(str, counts))} of {clip_count})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the directory of ESC-10")
    parser.add_argument("experiments", type=Path, nargs="+", help="experiment directories")
    parser.add_argument("--split", choices=("validation", "evaluation"), default="evaluation")
    args = parser.parse_args()
    for name, directories in group_by_settings(args.experiments).items():
        paths = [directory / f"decode_{args.split}" / PREDICTIONS_FILE for directory in directories]
        run_predictions = [read_predictions(path) for path in paths]
        print(f"{name}: {format_class_accuracy(args.corpus, run_predictions)}")


if __name__ == "__main__":
    main()
