"""`cfsr pack`: write a model or an ensemble as one packed model."""

import argparse
from pathlib import Path

from espnet_plugins.cli.commands.caption import add_model_arguments, load_audio2text
from espnet_plugins.errors import CfsrError


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `pack` command."""
    parser = commands.add_parser("pack", help="write a model or an ensemble as one packed model")
    parser.set_defaults(run=_run_pack)
    add_model_arguments(parser, has_device=False)
    parser.add_argument(
        "--output", type=Path, required=True, metavar="ZIP", help="the new packed model"
    )


def _run_pack(args: argparse.Namespace) -> None:
    """Run `cfsr pack`."""
    if args.output.exists(follow_symlinks=False):
        raise CfsrError(f"{args.output}: exists and will not be overwritten; pass another --output")

    from espnet_plugins.inference.loading.archive import pack_model

    pack_model(load_audio2text(args).trained_model, args.output)
    print(args.output)
