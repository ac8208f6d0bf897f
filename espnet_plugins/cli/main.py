"""The entry point of `cfsr`: parse the arguments, run a command, and report its errors."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from espnet_plugins.cli.commands import (
    builtin,
    caption,
    compare,
    evaluate,
    experiments,
    pack,
    recipe,
    score,
    search,
    sweep,
    tag,
)
from espnet_plugins.errors import CfsrError

# By the shell's convention, 128 plus the number of the signal.
_EXIT_CODE_SIGINT = 130
_EXIT_CODE_SIGPIPE = 141


class _VersionAction(argparse.Action):
    """Like argparse's `version` action, but reads the package metadata only when it is used."""

    def __call__(self, parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> None:
        from importlib.metadata import version

        print(f"{parser.prog} {version('espnet_plugins')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of `cfsr` and all its subcommands."""
    parser = argparse.ArgumentParser(
        prog="cfsr", description="Audio captioning with caption feature space regularisation."
    )
    parser.add_argument(
        "--version",
        action=_VersionAction,
        nargs=0,
        default=argparse.SUPPRESS,
        help="print the version and exit",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (
        caption,
        tag,
        search,
        evaluate,
        pack,
        score,
        compare,
        recipe,
        sweep,
        experiments,
        builtin,
    ):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit code.

    A `CfsrError` or an `OSError` is printed to stderr without a traceback, and gives exit code 1.
    """
    args = build_parser().parse_args(argv)
    args.argv = list(sys.argv[1:] if argv is None else argv)  # Reports show the command line.
    if hasattr(sys.stdout, "reconfigure"):  # Output tables are UTF-8 in every locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        return args.run(args) or 0
    except BrokenPipeError:
        return _EXIT_CODE_SIGPIPE
    except (CfsrError, OSError) as error:
        print(f"cfsr: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("cfsr: interrupted", file=sys.stderr)
        return _EXIT_CODE_SIGINT


def run_console_script() -> int:
    """Run `main` as the program of this process, and return its exit code."""
    # Without transparent huge pages, page faults take much of a training step on a CPU. The
    # variable must be set before torch is imported.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    return main()
