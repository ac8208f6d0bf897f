"""Migrate the contents of scoring.json from format 1 to format 2."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

# The metrics of format 1, each with the key under which its statistics were stored.
_STATISTICS_KEYS = {
    "bleu_1": "bleu",
    "bleu_2": "bleu",
    "bleu_3": "bleu",
    "bleu_4": "bleu",
    "rouge_l": "rouge_l",
    "meteor": "meteor",
    "cider_d": "cider_d",
    "spice": "spice",
    "spider": "spider",
}


def migrate_scores(
    scores: dict[str, Any],
    directory: Path,
    build_result: Callable[[str, Sequence[Any]], dict[str, Any]],
) -> dict[str, Any]:
    """Return `scores` with the keys that format 2 added: "results" and "split".

    Args:
        scores: The "scores" entry of a format-1 file, which has statistics but no results.
        directory: The directory of that file. The name of a recipe's `decode_<split>` directory
            is the only record of the split.
        build_result: Computes a stored result from a metric's name and per-clip statistics.

    Raises:
        KeyError: If `scores` has no statistics for one of its metrics.
    """
    results = {
        metric: build_result(metric, scores["statistics"][key])
        for metric, key in _STATISTICS_KEYS.items()
        if metric in scores["metrics"]
    }
    prefix, _, split = directory.resolve().name.partition("_")
    is_recipe_output = prefix == "decode" and (directory / "scores.made_from.json").exists()
    return scores | {"results": results, "split": split if is_recipe_output else None}
