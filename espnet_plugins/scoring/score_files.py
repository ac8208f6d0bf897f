"""Read and write the score files, which are in the directory of the predictions.

scoring.json contains everything, including the checksum of the predictions. scores.json (corpus
scores) and per_clip_scores.csv are derived from it for users.
"""

import filecmp
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.registry import import_metric_class
from espnet_plugins.migrations.scores import migrate_scores
from espnet_plugins.scoring.metric_sources import has_changed_source
from espnet_plugins.scoring.scores import MetricResult, Scores
from espnet_plugins.tables.captions import read_predictions, write_predictions
from espnet_plugins.tables.writer import write_table
from espnet_plugins.utils.filesystem import read_json, write_json, write_text
from espnet_plugins.utils.hashing import hash_file

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
PREDICTIONS_FILE = "predictions.csv"
_SUMMARY_FILE = "scores.json"
_CLIP_SCORES_FILE = "per_clip_scores.csv"
_DETAILS_FILE = "scoring.json"
SCORE_FILES = (_SUMMARY_FILE, _CLIP_SCORES_FILE, _DETAILS_FILE)
_SCORE_TOLERANCE = 1e-9
_RESCORE_HINT = "run stage 9, or `cfsr score --output`"


class _ScoringDetails(NamedTuple):
    """The contents of scoring.json."""

    scores: Scores
    predictions_path: Path
    predictions_sha256: str


def has_scores(directory: Path) -> bool:
    """Return whether `directory` contains a completely written set of score files."""
    return (directory / _SUMMARY_FILE).is_file() and (directory / _DETAILS_FILE).is_file()


def load_scores(directory: Path, trusted_metrics: Collection[str] = ()) -> Scores:
    """Load the scores in `directory`, in format 1 or 2.

    Args:
        directory: A decode directory, or the output of `cfsr score --output`.
        trusted_metrics: The metrics on the current command line. No other custom metric is ever
            imported.

    Raises:
        CfsrError: If the scores are missing or corrupt, or the predictions changed after scoring.
    """
    if not has_scores(directory):
        raise CfsrError(f"{directory}: contains no scores; {_RESCORE_HINT}")
    scores, predictions_path, predictions_sha256 = _read_details(directory)
    if predictions_path.exists() and hash_file(predictions_path) != predictions_sha256:
        raise CfsrError(f"{predictions_path}: changed since it was scored; {_RESCORE_HINT}")
    return replace(scores, trusted_metrics=tuple(trusted_metrics))


def find_saved_scores(predictions_path: Path) -> Scores | None:
    """Return the scores saved next to `predictions_path` if they belong to it, else None."""
    with suppress(CfsrError, OSError):
        details = _read_details(predictions_path.parent)
        if details.predictions_sha256 == hash_file(predictions_path):
            return details.scores
    return None


def save_scores(scores: Scores, predictions_path: Path) -> None:
    """Write the score files next to `predictions_path`.

    Saved results of other metrics are kept if the predictions, references and tokenizer match.
    """
    directory = predictions_path.parent
    saved_scores = find_saved_scores(predictions_path)
    if saved_scores and not scores.find_mismatch(saved_scores, []):
        scores = _merge_scores(saved_scores, scores)
    stored_scores = {
        field.encode_name: getattr(scores, field.name)
        for field in msgspec.structs.fields(Scores)
        if field.name != "trusted_metrics"
    }
    details = {
        "version": FORMAT_VERSION,
        "predictions": {"name": predictions_path.name, "sha256": hash_file(predictions_path)},
        "scores": stored_scores,
    }
    # scores.json is deleted first and written last, so its presence marks a consistent set.
    (directory / _SUMMARY_FILE).unlink(missing_ok=True)
    (directory / _CLIP_SCORES_FILE).unlink(missing_ok=True)
    write_text(directory / _DETAILS_FILE, msgspec.json.encode(details).decode())
    clip_scores = scores.get_clip_scores()
    rows = zip(scores.clip_names, *clip_scores.values(), strict=True)
    write_table(directory / _CLIP_SCORES_FILE, ["file_name", *clip_scores], rows)
    write_json(directory / _SUMMARY_FILE, scores.get_summary())


def validate_output_directory(directory: Path) -> None:
    """Check that saving scores in `directory` would overwrite no file of the user's.

    Raises:
        CfsrError: If `directory` is a file, or contains a score file that the scorer did not write.
    """
    if directory.exists() and not directory.is_dir():
        raise CfsrError(f"{directory}: is not a directory; pass another --output")
    # scoring.json is checked first, because the other files are validated against it.
    for file_name in reversed(SCORE_FILES):
        path = directory / file_name
        if path.exists(follow_symlinks=False) and not is_written_by_scorer(path):
            raise CfsrError(
                f"{path}: was not written by the scorer and will not be overwritten; "
                "move it, or pass another --output"
            )


def export_scores(scores: Scores, predictions_path: Path, output_directory: Path) -> None:
    """Write predictions.csv and the score files, as in a recipe's decode directory.

    Raises:
        CfsrError: If that would overwrite other predictions or a file of the user's.
    """
    validate_output_directory(output_directory)
    output_path = output_directory / PREDICTIONS_FILE
    predictions = dict(zip(scores.clip_names, scores.predictions or [], strict=True))
    if output_path.exists(follow_symlinks=False):
        is_copy = predictions_path.is_file() and filecmp.cmp(
            output_path, predictions_path, shallow=False
        )
        if not is_copy and read_predictions(output_path) != predictions:
            raise CfsrError(f"{output_path}: contains different predictions; pass another --output")
    else:
        write_predictions(output_path, predictions)
    save_scores(scores, output_path)


def _merge_scores(saved_scores: Scores, new_scores: Scores) -> Scores:
    """Return `new_scores` with the results that only `saved_scores` has, unless outdated."""
    results = saved_scores.select_clips(new_scores.clip_names).results | new_scores.results
    for metric in saved_scores.results.keys() - new_scores.results.keys():
        if has_changed_source(results[metric].source_hashes):
            logger.warning("Removing the saved result of %s, whose code has changed", metric)
            del results[metric]
    skip_reasons = saved_scores.not_computed | new_scores.not_computed
    return replace(
        new_scores,
        results=results,
        not_computed={name: reason for name, reason in skip_reasons.items() if name not in results},
        split=new_scores.split or saved_scores.split,
    )


def is_written_by_scorer(path: Path) -> bool:
    """Return whether the score file at `path` is consistent with the scoring.json next to it."""
    with suppress(OSError, ValueError, TypeError):
        scores = _read_details(path.parent).scores
        if path.name == _SUMMARY_FILE:
            summary = msgspec.convert(read_json(path), dict[str, float])
            expected = scores.get_summary()
            return summary.keys() == expected.keys() and all(
                abs(summary[key] - value) < _SCORE_TOLERANCE for key, value in expected.items()
            )
        if path.name == _CLIP_SCORES_FILE:
            header = ",".join(["file_name", *scores.get_clip_scores()])
            return path.read_bytes().startswith(f"{header}\n".encode())
        return True
    return False


def _read_details(directory: Path) -> _ScoringDetails:
    """Read and validate scoring.json, migrating format 1."""
    path = directory / _DETAILS_FILE
    details = read_json(path)
    version = details.get("version") if isinstance(details, dict) else None
    if version not in (1, FORMAT_VERSION):
        raise CfsrError(
            f"{path}: format version must be 1 or {FORMAT_VERSION}, got {version!r}; "
            f"{_RESCORE_HINT}"
        )
    try:
        # A file must not be able to mark a metric as safe to import.
        stored_scores = details["scores"] | {"trusted_metrics": ()}
        if version == 1:
            stored_scores = migrate_scores(stored_scores, directory, _build_stored_result)
        return _ScoringDetails(
            scores=msgspec.convert(stored_scores, Scores),
            predictions_path=directory / details["predictions"]["name"],
            predictions_sha256=details["predictions"]["sha256"],
        )
    except (LookupError, TypeError, ValueError) as error:
        raise CfsrError(f"{path}: corrupt ({error}); {_RESCORE_HINT}") from error


def _build_stored_result(metric: str, statistics: Sequence[Any]) -> dict[str, Any]:
    """Compute the stored form of a built-in metric's result from its per-clip statistics."""
    return asdict(MetricResult.from_statistics(import_metric_class(metric)(), statistics, {}))
