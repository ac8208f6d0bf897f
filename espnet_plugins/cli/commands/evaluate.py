"""`cfsr evaluate`: caption a split of a corpus, and score the captions."""

import argparse
import shlex
import sys
from pathlib import Path

from espnet_plugins.cli.commands.caption import (
    add_model_arguments,
    format_model_name,
    load_audio2text,
)
from espnet_plugins.cli.commands.score import (
    add_scoring_arguments,
    get_requested_metrics,
    print_scores,
)


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `evaluate` command."""
    parser = commands.add_parser(
        "evaluate", help="caption a split of a corpus and score the captions"
    )
    parser.set_defaults(run=_run_evaluate)
    add_model_arguments(parser)
    parser.add_argument(
        "corpus",
        metavar="CORPUS",
        type=Path,
        help="corpus directory or caption table, in any supported layout",
    )
    parser.add_argument(
        "--split",
        help="split to evaluate (default: evaluation, or all clips of a corpus with at most one "
        "split)",
    )
    parser.add_argument(
        "--layout",
        metavar="NAME",
        help="corpus layout: a built-in name or a module.Class (default: detected automatically)",
    )
    add_scoring_arguments(parser)
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="save the captions and scores in DIR, for `cfsr compare`",
    )
    parser.add_argument("--html", type=Path, metavar="PAGE", help="write an HTML report")
    parser.add_argument(
        "--single-file", action="store_true", help="embed the report's audio and images in PAGE"
    )


def _run_evaluate(args: argparse.Namespace) -> None:
    """Run `cfsr evaluate`."""
    from espnet_plugins.corpora.loading import load_split
    from espnet_plugins.workflows.evaluate import Evaluation

    metrics = get_requested_metrics(args)
    evaluation = Evaluation(
        model_name=format_model_name(args),
        corpus_path=args.corpus,
        split=load_split(args.corpus, args.split, args.layout, args.skip_missing),
        is_split_requested=args.split is not None,
        skip_unreadable=args.skip_missing,
        metrics=metrics,
        sentence_model=args.sentence_model,
        output_directory=args.output,
        report_path=args.html,
        single_file=args.single_file,
        command=shlex.join(["cfsr", *args.argv]),
    )
    evaluation.validate()
    scores, notes = evaluation.run(load_audio2text(args))
    print_scores(scores, as_json=args.json)
    for note in notes:
        print(note, file=sys.stderr if args.json else sys.stdout)
