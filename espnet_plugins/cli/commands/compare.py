"""`cfsr compare` and `cfsr table1`: compare the scores of several runs."""

import argparse
from pathlib import Path

from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.registry import PAPER_METRICS, parse_metrics

DEFAULT_RESAMPLE_COUNT = 10_000
TABLE_FORMATS = ("markdown", "csv", "latex")


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `compare` and `table1` commands."""
    _add_compare_command(commands)
    _add_table1_command(commands)


def _add_compare_command(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "compare", help="compare groups of runs with the first group, with significance tests"
    )
    parser.set_defaults(run=_run_compare)
    parser.add_argument(
        "--group",
        nargs="+",
        action="append",
        required=True,
        metavar=("NAME", "RUN"),
        help="the group's name, followed by one experiment or decode directory for each seed; "
        "repeat for each group",
    )
    parser.add_argument(
        "--resamples",
        type=int,
        default=DEFAULT_RESAMPLE_COUNT,
        metavar="N",
        help="number of bootstrap resamples (default: %(default)s)",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="random seed of the bootstrap (default: %(default)s)",
    )
    _add_table_arguments(parser, default_metrics="the metrics that every run has")

    page_options = parser.add_argument_group("HTML page")
    page_options.add_argument(
        "--html", type=Path, metavar="PAGE", help="write a page that shows the systems side by side"
    )
    page_options.add_argument(
        "--single-file", action="store_true", help="embed all audio in PAGE, regardless of its size"
    )
    page_options.add_argument(
        "--audio",
        type=Path,
        metavar="DIR",
        help="directory of the audio files, if they are not at the paths that the runs recorded",
    )
    page_options.add_argument(
        "--references",
        type=Path,
        metavar="CSV",
        help="reference captions, if the run directories do not contain them",
    )


def _add_table1_command(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "table1", help="print the scores of the Table I experiments next to the paper's"
    )
    parser.set_defaults(run=_run_table1)
    parser.add_argument(
        "expdir", type=Path, metavar="EXPDIR", help="directory that contains the experiments"
    )
    parser.add_argument(
        "--corpora",
        nargs="+",
        default=["clotho_v1", "clotho_v2"],
        metavar="NAME",
        help="corpora to include (default: clotho_v1 clotho_v2)",
    )
    _add_table_arguments(parser, default_metrics="the paper's seven metrics")


def _add_table_arguments(parser: argparse.ArgumentParser, default_metrics: str) -> None:
    """Add the options of both commands. `default_metrics` is help text."""
    parser.add_argument(
        "--format",
        choices=TABLE_FORMATS,
        default="markdown",
        help="table format (default: %(default)s)",
    )
    parser.add_argument(
        "--split", help="split to read from an experiment directory (default: evaluation)"
    )
    parser.add_argument(
        "--metrics", metavar="LIST", help=f"comma-separated metrics (default: {default_metrics})"
    )


def _run_compare(args: argparse.Namespace) -> None:
    """Run `cfsr compare`."""
    from espnet_plugins.report.tables.comparison import build_comparison_table, load_run_group
    from espnet_plugins.report.tables.rendering import render_table

    if not args.html and (args.single_file or args.audio or args.references):
        raise CfsrError("--single-file, --audio and --references require --html PAGE")
    metrics = None if args.metrics is None else parse_metrics(args.metrics)
    groups = [
        load_run_group(name, [Path(run) for run in runs], args.split, metrics or ())
        for name, *runs in args.group
    ]
    table = build_comparison_table(groups, metrics, args.resamples, args.seed)
    print(render_table(table, args.format), end="", flush=True)
    if args.html:
        from espnet_plugins.report.html.comparison import write_comparison_page

        write_comparison_page(
            args.html, groups, table, args.references, args.audio, args.single_file
        )


def _run_table1(args: argparse.Namespace) -> None:
    """Run `cfsr table1`."""
    from espnet_plugins.report.tables.rendering import render_table
    from espnet_plugins.report.tables.table1 import build_table1

    metrics = PAPER_METRICS if args.metrics is None else parse_metrics(args.metrics)
    table = build_table1(args.expdir, args.corpora, args.split or "evaluation", metrics)
    print(render_table(table, args.format), end="")
