"""Time `sbert_sim` with cached references against sentence-transformers, as complete processes."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.timing import measure_median_seconds
from espnet_plugins.metrics.java.jvm import has_java
from espnet_plugins.scoring.pairing import read_caption_pairs
from espnet_plugins.scoring.tokenization import tokenize_captions
from espnet_plugins.tables.captions import write_predictions


def compute_baseline_score(references_path: Path, predictions_path: Path, model_name: str) -> float:
    """Compute `sbert_sim` directly with sentence-transformers."""
    from sentence_transformers import SentenceTransformer

    pairs = read_caption_pairs(references_path, predictions_path)
    # Each group is a clip's prediction followed by its references.
    groups = [[pairs.predictions[name], *captions] for name, captions in pairs.references.items()]
    sentences = tokenize_captions([text for group in groups for text in group], has_java())
    model = SentenceTransformer(model_name, device="cpu", local_files_only=True)
    embeddings = model.encode(
        sentences, batch_size=64, normalize_embeddings=True, convert_to_tensor=True
    )
    group_embeddings = embeddings.split([len(group) for group in groups])
    similarities = [(vectors[1:] @ vectors[0]).mean().item() for vectors in group_embeddings]
    return sum(similarities) / len(similarities)


def measure_command(
    arguments: Sequence[object], cache_directory: Path, repeat_count: int
) -> tuple[float, float]:
    """Run Python with `arguments`. Return the median seconds and the `sbert_sim` that it prints."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"CFSR_CACHE": str(cache_directory)}
    outputs = []
    seconds = measure_median_seconds(
        lambda: outputs.append(subprocess.check_output(command, env=environment)), repeat_count
    )
    return seconds, json.loads(outputs[-1])["sbert_sim"]


def compare_implementations(
    references_path: Path, predictions_path: Path, model_name: str, repeat_count: int
) -> None:
    """Time `cfsr score` and the baseline, and print the results."""
    cfsr_command = (
        *("-m", "espnet_plugins", "score", "--json", "--metrics", "sbert_sim"),
        *("--sentence-model", model_name, "--references", references_path, "--predictions"),
    )
    baseline_command = (
        *("-m", "benchmarks.speed.sentence_similarity", "--baseline"),
        *("--model", model_name, "--references", references_path, "--predictions"),
    )
    with TemporaryDirectory() as temporary_directory:
        cache_directory = Path(temporary_directory)
        # Scoring a constant prediction fills the cache with the embeddings of the references.
        constant_path = cache_directory / "constant_predictions.csv"
        clip_names = read_caption_pairs(references_path, predictions_path).references
        write_predictions(constant_path, dict.fromkeys(clip_names, "silence"))
        cold_seconds, _ = measure_command((*cfsr_command, constant_path), cache_directory, 1)
        seconds, score = measure_command(
            (*cfsr_command, predictions_path), cache_directory, repeat_count
        )
        baseline_seconds, baseline_score = measure_command(
            (*baseline_command, predictions_path), cache_directory, repeat_count
        )
    print(f"cfsr, embedding the references: {cold_seconds:.1f} s")
    print(f"cfsr, with cached references: {seconds:.1f} s")
    print(f"sentence-transformers: {baseline_seconds:.1f} s")
    print(f"time ratio: {baseline_seconds / seconds:.2f}")
    print(f"score difference: {abs(score - baseline_score):.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--references", type=Path, required=True)
    parser.add_argument("--predictions", type=Path, required=True)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--baseline", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.baseline:
        score = compute_baseline_score(args.references, args.predictions, args.model)
        print(json.dumps({"sbert_sim": score}))
    else:
        compare_implementations(args.references, args.predictions, args.model, args.repeats)


if __name__ == "__main__":
    main()
