"""Generate small synthetic references and predictions, and score them."""

import random
import tarfile

from espnet_plugins.scoring.scorer import score_and_save
from espnet_plugins.tables.captions import write_captions, write_predictions
from support.paths import REPOSITORY_ROOT

_WORDS = ["a", "dog", "barks", "rain", "falls", "on", "the", "roof", "wind", "blows", "loudly"]
_PYTHON_METRICS = ("bleu", "rouge_l", "cider_d")


def generate_references(clip_count):
    """Return three random captions for each clip, by clip name."""
    generator = random.Random(0)
    return {
        f"clip {index}.wav": [
            " ".join(generator.choices(_WORDS, k=generator.randint(6, 9))) for _ in range(3)
        ]
        for index in range(clip_count)
    }


def generate_predictions(references, seed, accuracy=0.7):
    """Copy each clip's first reference after its first word, replacing some words with "car"."""
    generator = random.Random(seed)
    return {
        name: " ".join(
            word if generator.random() < accuracy else "car" for word in captions[0].split()[1:]
        )
        for name, captions in references.items()
    }


def write_caption_tables(directory, references, predictions):
    """Write references.csv and predictions.csv, and return their paths."""
    references_path = directory / "references.csv"
    predictions_path = directory / "predictions.csv"
    write_captions(references_path, references)
    write_predictions(predictions_path, predictions)
    return references_path, predictions_path


def score_captions(directory, references, predictions, metrics=_PYTHON_METRICS):
    """Write the tables and their score files to `directory`, and return the corpus scores."""
    return score_and_save(*write_caption_tables(directory, references, predictions), metrics)


def extract_format1_fixture(directory):
    """Extract the recipe directory that was written in format 1 into `directory`."""
    with tarfile.open(REPOSITORY_ROOT / "tests/fixtures/format1.tar.xz") as archive:
        archive.extractall(directory, filter="tar")
