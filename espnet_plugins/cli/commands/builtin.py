"""`cfsr base`: the steps of local/base.sh that precede and follow training."""

import argparse
from pathlib import Path


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `base` command and its steps."""
    parser = commands.add_parser(
        "base", help="prepare or export the built-in model (called by local/base.sh)"
    )
    steps = parser.add_subparsers(required=True, metavar="STEP")

    corpus_parser = steps.add_parser("corpus", help="write the corpus of synthetic AudioSet tags")
    corpus_parser.add_argument(
        "tables_directory",
        type=Path,
        metavar="TABLES",
        help="directory of caption and label tables; missing tables are downloaded into it",
    )
    corpus_parser.add_argument(
        "output_directory", type=Path, metavar="DIR", help="directory in which to create base_tags/"
    )
    corpus_parser.set_defaults(run=_run_corpus)

    pack_parser = steps.add_parser(
        "pack", help="export an experiment as base.zip, a packed model that accepts audio"
    )
    pack_parser.add_argument(
        "experiment_directory",
        type=Path,
        metavar="EXPERIMENT",
        help="experiment directory, in which base.zip is written",
    )
    pack_parser.add_argument(
        "corpus_directory",
        type=Path,
        metavar="CORPUS",
        help="the base_tags/ directory that the experiment was trained on",
    )
    pack_parser.set_defaults(run=_run_pack)


def _run_corpus(args: argparse.Namespace) -> None:
    """Run `cfsr base corpus`."""
    from espnet_plugins.builtin_training.corpus.sources import fetch_source_tables
    from espnet_plugins.builtin_training.write_corpus import create_corpus_artifact

    tables = fetch_source_tables(args.tables_directory)
    create_corpus_artifact(tables, args.output_directory).build_if_stale()


def _run_pack(args: argparse.Namespace) -> None:
    """Run `cfsr base pack`."""
    from espnet_plugins.builtin_training.export import export_base_model
    from espnet_plugins.inference.loading.builtin import BASE_ARCHIVE_PATH
    from espnet_plugins.inference.loading.resolver import load_model

    archive_path = args.experiment_directory / BASE_ARCHIVE_PATH.name
    export_base_model(load_model(args.experiment_directory), args.corpus_directory, archive_path)
    print(archive_path)
