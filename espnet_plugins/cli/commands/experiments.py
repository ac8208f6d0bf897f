"""`cfsr experiments` and `cfsr clean`: list experiments, and free their disk space."""

import argparse
import shutil
from pathlib import Path

_BYTES_PER_MEGABYTE = 1e6


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `experiments` and `clean` commands."""
    list_parser = commands.add_parser(
        "experiments", help="list experiments with their status and scores"
    )
    list_parser.set_defaults(run=_run_experiments)
    clean_parser = commands.add_parser(
        "clean", help="list files that are no longer needed, and optionally delete them"
    )
    clean_parser.set_defaults(run=_run_clean)
    for parser in (list_parser, clean_parser):
        parser.add_argument(
            "expdir",
            type=Path,
            nargs="?",
            default="exp",
            metavar="EXPDIR",
            help="directory that contains the experiments (default: %(default)s)",
        )
    clean_parser.add_argument(
        "--dumpdir",
        type=Path,
        metavar="DIR",
        help="directory of features, tokens and word vectors (default: dump, next to EXPDIR)",
    )
    clean_parser.add_argument(
        "--checkpoints",
        action="store_true",
        help="also include checkpoints that are needed only to train for more epochs",
    )
    clean_parser.add_argument("--delete", action="store_true", help="delete the listed paths")


def _run_experiments(args: argparse.Namespace) -> None:
    """Run `cfsr experiments`."""
    from espnet_plugins.pipeline.experiments.inventory import format_inventory

    print(format_inventory(args.expdir, shutil.get_terminal_size().columns), end="")


def _run_clean(args: argparse.Namespace) -> None:
    """Run `cfsr clean`."""
    from espnet_plugins.pipeline.experiments.cleanup import find_removable_paths

    dump_directory = args.dumpdir or args.expdir.parent / "dump"
    total_bytes = 0
    for removable in find_removable_paths(args.expdir, dump_directory, args.checkpoints):
        size_bytes = removable.get_size_bytes()
        total_bytes += size_bytes
        print(f"{_format_size(size_bytes)}  {removable.path}: {removable.reason}")
        if args.delete:
            removable.delete()
    outcome = "freed" if args.delete else "can be freed. Nothing was deleted: add --delete"
    print(f"{_format_size(total_bytes)}  {outcome}")


def _format_size(size_bytes: int) -> str:
    """Format a size in megabytes, right-aligned."""
    return f"{size_bytes / _BYTES_PER_MEGABYTE:9.1f} MB"
