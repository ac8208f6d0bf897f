"""Score a fine-tuned model and its `init_model` on the same held-out clips."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from espnet_plugins.corpora.data_directory import REFERENCES_FILE
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.artifact import Artifact
from espnet_plugins.pipeline.context import RunContext
from espnet_plugins.pipeline.stages.decode import DecodeStage
from espnet_plugins.scoring.score_files import PREDICTIONS_FILE
from espnet_plugins.scoring.scorer import compute_scores
from espnet_plugins.tables.captions import write_predictions
from espnet_plugins.utils.filesystem import read_json, write_json
from espnet_plugins.utils.hashing import hash_file

_COMPARISON_FILE = "init_model_scores.json"
_COMPARISON_FORMAT = 1
# ROUGE-L breaks ties, since CIDEr-D is 0 if all held-out clips have the same caption.
_LABEL_BY_METRIC = {"cider_d": "CIDEr-D", "rouge_l": "ROUGE-L"}


def compare_with_init_model(context: RunContext, decode: DecodeStage, split: str) -> list[str]:
    """Return lines with the scores on `split` before and after fine-tuning, after stage 9.

    There are none if the experiment was not fine-tuned, or its `init_model` no longer exists.
    """
    init_model = context.config.init_model
    if init_model is None or init_model.source.parent == context.experiment_directory:
        return []
    directory = decode.get_directory(split)
    Artifact(
        stage=decode.number,
        name=names.INIT_MODEL_SCORES,
        directory=directory,
        dependencies={
            "initial weights": hash_file(init_model.source),
            "predictions": hash_file(directory / PREDICTIONS_FILE),
            "references": hash_file(directory / REFERENCES_FILE),
            "audio": context.corpus.get_audio_key(split),
        },
        build=lambda: _write_comparison(directory, decode.caption_split(init_model, split)),
    ).build_if_stale()
    comparison = read_json(directory / _COMPARISON_FILE)
    clip_count = len(context.corpus.clips[split])
    heading = f"Before and after fine-tuning, on {clip_count} held-out clip(s)"
    return ["", heading, *format_comparison(comparison["before"], comparison["after"])]


def format_comparison(before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
    """Return a line for each metric, and a warning if the scores `before` are higher."""
    lines = [
        f"  {label}  {100 * before[metric]:.1f} -> {100 * after[metric]:.1f}"
        for metric, label in _LABEL_BY_METRIC.items()
    ]
    before_values = [before[metric] for metric in _LABEL_BY_METRIC]
    after_values = [after[metric] for metric in _LABEL_BY_METRIC]
    if before_values > after_values:
        lines.append("The starting model was better on these clips. Keep it, or add more clips.")
    return lines


def _write_comparison(directory: Path, initial_captions: Mapping[str, str]) -> list[Path]:
    """Score `initial_captions` and the predictions in `directory`, and write both results."""
    score = partial(compute_scores, directory / REFERENCES_FILE, metrics=list(_LABEL_BY_METRIC))
    with TemporaryDirectory() as temporary_directory:
        initial_path = Path(temporary_directory) / PREDICTIONS_FILE
        write_predictions(initial_path, initial_captions)
        before = score(initial_path).get_corpus_scores()
    after = score(directory / PREDICTIONS_FILE).get_corpus_scores()
    path = directory / _COMPARISON_FILE
    write_json(path, {"format": _COMPARISON_FORMAT, "before": before, "after": after})
    return [path]
