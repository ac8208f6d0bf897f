"""`cfsr sweep`: run the recipe for a grid of settings and seeds, and compare the results."""

import argparse
import sys
from typing import Any

from espnet_plugins.cli.argument_types import build_number_parser
from espnet_plugins.cli.commands.compare import DEFAULT_RESAMPLE_COUNT, TABLE_FORMATS
from espnet_plugins.cli.commands.recipe import TEST_SETS, add_run_options, parse_run_arguments
from espnet_plugins.errors import CfsrError, format_list

_EPILOG = """All other options are those of run.sh, and apply to every run. --tag is the start of
each experiment's name. After an interruption, run the same command to resume."""


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `sweep` command."""
    parser = commands.add_parser(
        "sweep",
        usage="local/sweep.sh [options] [options for run.sh]",
        help="run a grid of settings and seeds, and compare them (called by local/sweep.sh)",
        epilog=_EPILOG,
        allow_abbrev=False,
    )
    parser.set_defaults(run=_run_sweep)
    _add_sweep_options(parser)
    add_run_options(parser, is_hidden=True)


def _add_sweep_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--grid",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="a config key such as optim_conf.lr, or one of config, proxy_config, init_model and "
        "proxy_weight, followed by its values; repeat for each key",
    )
    parser.add_argument(
        "--variant",
        action="append",
        default=[],
        metavar="NAME=OPTIONS",
        help="a named set of run.sh options, such as 'baseline=--proxy_weight 0'; "
        "repeat for each variant",
    )
    parser.add_argument(
        "--seeds",
        nargs="+",
        type=build_number_parser(minimum=0),
        default=[],
        metavar="N",
        help="seeds of captioner training (default: the config's seed)",
    )
    parser.add_argument(
        "--dry_run",
        "--dry-run",
        action="store_true",
        help="check the settings and print each run's command, without running it",
    )
    parser.add_argument(
        "--split", choices=TEST_SETS, help="split of the table (default: the last of --test_sets)"
    )
    parser.add_argument(
        "--format",
        choices=[*TABLE_FORMATS, "none"],
        default="markdown",
        help="table format (default: %(default)s)",
    )


def _run_sweep(args: argparse.Namespace) -> int:
    """Run `cfsr sweep`, and return 1 if any run failed."""
    parsed_runs = _parse_runs(args)

    # Imported after parsing, so that an invalid option fails before torch is loaded.
    from espnet_plugins.report.tables.rendering import render_table
    from espnet_plugins.workflows.sweep import (
        SweepRun,
        build_sweep_tables,
        execute_runs,
        validate_runs,
    )

    runs = validate_runs([SweepRun(*run) for run in parsed_runs], args.split, args.dry_run)
    if args.dry_run:
        for run in runs:
            print(run.options.command)
        return 0
    failures = execute_runs(runs)
    if failures:
        heading = f"cfsr: {len(failures)} of {len(runs)} runs failed, and are not compared"
        messages = [f"{run}: {message}" for run, message in failures]
        print(format_list(heading, messages), file=sys.stderr)
    if args.format != "none":
        failed_runs = [run for run, _ in failures]
        completed_runs = [run for run in runs if run not in failed_runs]
        tables = build_sweep_tables(completed_runs, args.split, DEFAULT_RESAMPLE_COUNT)
        print("\n".join(render_table(table, args.format) for table in tables), end="")
    return 1 if failures else 0


def _parse_runs(args: argparse.Namespace) -> list[tuple[str, dict[str, Any]]]:
    """Return the group name and the options of each run."""
    from espnet_plugins.pipeline.options import RunOptions
    from espnet_plugins.workflows.sweep_grid import expand_grid

    if args.seeds and args.seed is not None:
        raise CfsrError("--seed cannot be combined with --seeds; list all seeds after --seeds")
    own_parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    _add_sweep_options(own_parser)
    own_parser.add_argument("--tag")
    _, shared_arguments = own_parser.parse_known_args(args.argv[1:])
    shared_options = RunOptions(**parse_run_arguments(shared_arguments))
    tag_prefix = args.tag or shared_options.experiment_directory.name

    runs = []
    for group_name, arguments in expand_grid(
        tag_prefix, shared_arguments, args.variant, args.grid, args.seeds
    ):
        try:
            runs.append((group_name, parse_run_arguments(arguments)))
        except CfsrError as error:
            raise CfsrError(f"{group_name}: {error}") from error
    return runs
