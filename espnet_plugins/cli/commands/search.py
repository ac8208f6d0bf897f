"""`cfsr search`: find sounds in an index by a description."""

import argparse
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from espnet_plugins.cli.argument_types import build_number_parser
from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.row_writers import ROW_WRITERS

if TYPE_CHECKING:
    from espnet_plugins.index.hits import SearchResult

_COLUMNS = ("file_name", "start", "end", "score", "caption_predicted")
_SCORE_DECIMALS = 4


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `search` command."""
    parser = commands.add_parser("search", help="find sounds in an index by a description")
    parser.set_defaults(run=_run_search)
    parser.add_argument(
        "index", metavar="INDEX", type=Path, help="a file from `cfsr caption --index`"
    )
    parser.add_argument(
        "query",
        metavar="QUERY",
        nargs="+",
        help="a description of a sound, such as 'a dog barking in the rain'",
    )
    parser.add_argument(
        "--top",
        type=build_number_parser(minimum=1),
        default=10,
        metavar="N",
        help="maximum number of hits (default: %(default)s)",
    )
    parser.add_argument(
        "--format", choices=ROW_WRITERS, default="csv", help="output format (default: %(default)s)"
    )
    parser.add_argument(
        "--paths", action="store_true", help="add a column with each file's absolute path"
    )
    parser.add_argument(
        "--html", type=Path, metavar="PAGE", help="also write an HTML page with audio players"
    )
    parser.add_argument(
        "--single-file", action="store_true", help="embed all audio in PAGE, regardless of its size"
    )


def _run_search(args: argparse.Namespace) -> None:
    """Run `cfsr search`."""
    if args.single_file and not args.html:
        raise CfsrError("--single-file requires --html PAGE")
    if args.html:
        from espnet_plugins.report.html.writer import validate_page_path

        validate_page_path(args.html)

    from espnet_plugins.index.search import search_index

    query = " ".join(args.query)
    result = search_index(args.index, query, args.top)
    _write_table(result, args.format, args.paths)
    notes = []
    if result.unknown_words:
        notes.append(f"ignored unknown words: {', '.join(result.unknown_words)}")
    for note in notes:
        print(f"cfsr: {note}", file=sys.stderr)
    if not result.has_good_match:
        closest = "; the hits are only the closest clips" if result.hits else ""
        print(f"cfsr: nothing matches {query!r} well{closest}", file=sys.stderr)
    if args.html:
        from espnet_plugins.report.html.search_hits import write_search_hits_page

        metadata = {"Index": str(args.index), "Command": shlex.join(["cfsr", *args.argv])}
        write_search_hits_page(args.html, query, result.hits, metadata, notes, args.single_file)


def _write_table(result: "SearchResult", output_format: str, with_paths: bool) -> None:
    """Write the hits to stdout."""
    columns = [*_COLUMNS, "path"] if with_paths else _COLUMNS
    rows = (
        [
            *(hit.file_name, hit.start, hit.end, round(hit.score, _SCORE_DECIMALS), hit.caption),
            hit.path and str(hit.path),
        ][: len(columns)]
        for hit in result.hits
    )
    ROW_WRITERS[output_format](columns, rows, sys.stdout)
