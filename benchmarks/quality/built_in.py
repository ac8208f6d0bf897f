"""Score tag-based models such as `base` on the real test recordings, with 95% intervals."""

import argparse
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.quality.esc10 import read_class_patterns
from benchmarks.quality.esc50 import (
    FOLD_BY_SPLIT,
    RESAMPLE_COUNT,
    count_named_classes,
    format_estimate,
    format_mean,
    format_proportion,
    list_fold_clips,
)
from espnet_plugins.inference.audio2text import Audio2Text
from espnet_plugins.inference.reranking import measure_evidence
from espnet_plugins.models.tag_captioner.similarity import pool_tags
from espnet_plugins.scoring.scorer import compute_scores
from espnet_plugins.scoring.significance import (
    compute_difference_interval,
    compute_score_intervals,
)
from espnet_plugins.tables.captions import read_captions, write_predictions

_CONFIDENCE_BIN_EDGES = (0, 0.4, 0.6, 0.7, 0.9, 1)


def predict_captions(
    model: str, style: str, table_path: Path, audio_directory: Path
) -> dict[str, str]:
    """Caption each file that the table lists, and return the captions by file name."""
    names = list(read_captions(table_path))
    audio2text = Audio2Text.from_pretrained(model, style=style)
    captions = audio2text([audio_directory / name for name in names])
    return dict(zip(names, captions, strict=True))


def print_caption_scores(
    models: Sequence[str],
    style: str,
    audio_directory: Path,
    metrics: Sequence[str],
    output_directory: Path,
) -> None:
    """Print each model's scores, and the paired difference between the first model and it."""
    references_path = audio_directory.with_suffix(".csv")
    first_scores = None
    for model_index, model in enumerate(models):
        predictions = predict_captions(model, style, references_path, audio_directory)
        predictions_path = output_directory / f"{audio_directory.name}_{model_index}.csv"
        write_predictions(predictions_path, predictions)
        scores = compute_scores(references_path, predictions_path, metrics)
        for metric, interval in compute_score_intervals(scores, RESAMPLE_COUNT).items():
            score = scores.get_corpus_scores()[metric]
            label = f"{audio_directory.name} ({len(scores.clip_names)}) {model} {metric}"
            print(label, format_estimate(score, *interval))
            if first_scores is not None:
                difference = first_scores.get_corpus_scores()[metric] - score
                difference_interval = compute_difference_interval(
                    [scores], [first_scores], metric, RESAMPLE_COUNT, seed=0
                )
                print(f"  gain of {models[0]}", format_estimate(difference, *difference_interval))
        if first_scores is None:
            first_scores = scores


def print_class_scores(
    models: Sequence[str], corpus: Path, fold: int, fit_confidence: bool, output_directory: Path
) -> None:
    """Print how often each model names the class of an ESC-50 clip, and rate its confidence."""
    clips = list_fold_clips(corpus, fold)
    patterns = read_class_patterns(corpus)
    first_is_named = None
    for model_index, model in enumerate(models):
        audio2text = Audio2Text.from_pretrained(model)
        features = [audio2text.extract_features(clip.path) for clip in clips]
        results = [nbest[0] for nbest in audio2text.caption_features(features)]
        captions = [result.caption for result in results]
        predictions = {clip.path.name: text for clip, text in zip(clips, captions, strict=True)}
        write_predictions(output_directory / f"esc50_fold{fold}_{model_index}.csv", predictions)
        is_named, other_counts = count_named_classes(patterns, clips, captions)
        print(f"esc50 fold {fold} {model} names the class", format_proportion(is_named))
        print("  other classes in 100 captions", format_mean(other_counts))
        if first_is_named is None:
            first_is_named = is_named
        else:
            print(f"  gain of {models[0]}", format_mean(first_is_named.astype(int) - is_named))
        if matcher := audio2text.trained_model.matcher:
            print_confidence_scores(np.array([result.confidence for result in results]), is_named)
            if fit_confidence:
                supports = measure_evidence(matcher, pool_tags(features), captions).supports
                regression = LogisticRegression(C=np.inf).fit(supports[:, None], is_named)
                print("  slope", regression.coef_[0, 0], "intercept", regression.intercept_[0])


def print_confidence_scores(confidences: np.ndarray, is_named: np.ndarray) -> None:
    """Print the AUC of `confidences` for `is_named`, and the accuracy in each range of them."""
    interval = bootstrap(
        [is_named, confidences],
        roc_auc_score,
        n_resamples=RESAMPLE_COUNT,
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    print("  AUC of confidence", format_estimate(roc_auc_score(is_named, confidences), *interval))
    for lower, upper in pairwise(_CONFIDENCE_BIN_EDGES):
        is_in_bin = (lower < confidences) & (confidences <= upper)
        if is_in_bin.any():
            print(f"  confidence {lower} to {upper}", format_proportion(is_named[is_in_bin]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with real_clips/ and esc50/")
    parser.add_argument("models", nargs="+", help="the first is compared with each of the others")
    parser.add_argument("--split", choices=FOLD_BY_SPLIT, default="validation")
    parser.add_argument("--metrics", nargs="+", default=["cider_d"])
    parser.add_argument("--output", type=Path, required=True, help="a directory for the captions")
    parser.add_argument(
        "--fit-confidence", action="store_true", help="print the coefficients for reranking.py"
    )
    args = parser.parse_args()
    for style in ("audiocaps", "clotho"):
        audio_directory = args.data / "real_clips" / f"{style}_{args.split}"
        print_caption_scores(args.models, style, audio_directory, args.metrics, args.output)
    fold = FOLD_BY_SPLIT[args.split]
    print_class_scores(args.models, args.data / "esc50", fold, args.fit_confidence, args.output)


if __name__ == "__main__":
    main()
