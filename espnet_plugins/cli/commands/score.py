"""`cfsr score` and `cfsr install-spice`: score predicted captions against references."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_plugins.metrics.registry import METRIC_GROUPS, METRIC_REGISTRY, parse_metrics

if TYPE_CHECKING:
    from espnet_plugins.scoring.scores import Scores


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `score` and `install-spice` commands."""
    parser = commands.add_parser("score", help="score predictions against reference captions")
    parser.set_defaults(run=_run_score)
    for option, content in (("--references", "reference"), ("--predictions", "predicted")):
        parser.add_argument(
            option,
            type=Path,
            required=True,
            metavar="FILE",
            help=f"{content} captions: a table, a JSON file or a Kaldi text file",
        )
    add_scoring_arguments(parser)
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="save the predictions and their corpus-level and per-clip scores in DIR, "
        "for `cfsr compare`",
    )

    install_parser = commands.add_parser(
        "install-spice", help="download CoreNLP 3.6.0 (385 MB), which SPICE requires, with Maven"
    )
    install_parser.set_defaults(run=_run_install_spice)


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `score` and `evaluate` share."""
    parser.add_argument(
        "--metrics",
        metavar="LIST",
        help=f"comma-separated metrics ({', '.join(METRIC_REGISTRY.builtin_classes)}), "
        "custom metrics as module.Class, or the groups bleu, all (bleu_1 to spider) and "
        f"dcase ({', '.join(METRIC_GROUPS['dcase'])}) "
        "(default: the metrics in `all` that are available on this machine)",
    )
    parser.add_argument(
        "--sentence-model",
        "--sentence_model",
        metavar="MODEL",
        help="Hugging Face id or directory of the sentence encoder for sbert_sim "
        "(default: the one that FENSE uses)",
    )
    parser.add_argument(
        "--skip_missing",
        "--skip-missing",
        action="store_true",
        help="skip missing clips instead of failing, and report their number",
    )
    parser.add_argument(
        "--json", action="store_true", help="print the scores as a JSON object, on a 0-1 scale"
    )


def get_requested_metrics(args: argparse.Namespace) -> Sequence[str] | None:
    """Return the metric names in `--metrics`, or `None` if the option was not given."""
    return None if args.metrics is None else parse_metrics(args.metrics)


def print_scores(scores: "Scores", *, as_json: bool) -> None:
    """Print `scores` as a table, or as JSON with any notes on stderr."""
    from espnet_plugins.scoring.scores import format_scores

    if as_json:
        print(json.dumps(scores.get_summary(), indent=1))
        for note in scores.get_notes():
            print(f"cfsr: {note}", file=sys.stderr)
    else:
        print(format_scores(scores))


def _run_score(args: argparse.Namespace) -> None:
    """Run `cfsr score`."""
    from espnet_plugins.scoring.score_files import export_scores, validate_output_directory
    from espnet_plugins.scoring.scorer import compute_scores

    if args.output:
        validate_output_directory(args.output)
    scores = compute_scores(
        args.references,
        args.predictions,
        get_requested_metrics(args),
        skip_missing=args.skip_missing,
        sentence_model=args.sentence_model,
    )
    print_scores(scores, as_json=args.json)
    if args.output:
        export_scores(scores, args.predictions, args.output)


def _run_install_spice(args: argparse.Namespace) -> None:
    """Run `cfsr install-spice`."""
    from espnet_plugins.metrics.java.corenlp import install_corenlp
    from espnet_plugins.metrics.spice import Spice

    print(f"CoreNLP 3.6.0 is in {install_corenlp()}")
    if reason := Spice().obstacle():
        print(f"cfsr: SPICE is still unavailable: {reason}", file=sys.stderr)
