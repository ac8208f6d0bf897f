"""`cfsr tag`: list the sounds in audio files, with their probabilities."""

import argparse

from espnet_plugins.cli.argument_types import build_number_parser
from espnet_plugins.cli.commands.caption import add_audio_arguments, add_device_argument
from espnet_plugins.cli.output import Output, add_output_arguments
from espnet_plugins.tables.formats.label_tables import LABEL_FORMATTERS


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `tag` command."""
    parser = commands.add_parser("tag", help="list the sounds in recordings, with optional times")
    parser.set_defaults(run=_run_tag)
    add_audio_arguments(parser)
    parser.add_argument(
        "--top",
        type=build_number_parser(minimum=1),
        metavar="N",
        help="output the N strongest labels of each clip (default: 5, or all with --segments)",
    )
    parser.add_argument(
        "--segments",
        action="store_true",
        help="output each sound's start and end; sounds may overlap",
    )
    parser.add_argument(
        "--min-probability",
        type=build_number_parser(minimum=0.0),
        metavar="P",
        help="omit sounds below this probability (default: 0, or 0.2 with --segments)",
    )
    add_output_arguments(parser, LABEL_FORMATTERS)
    parser.add_argument(
        "--tagger",
        dest="model",
        choices=("ced_tiny", "mn04", "mn10"),
        help="AudioSet tagger (default: ced_tiny)",
    )
    add_device_argument(parser)


def _run_tag(args: argparse.Namespace) -> int:
    """Run `cfsr tag`, and return 1 if any input could not be tagged."""
    output = Output.from_arguments(args, LABEL_FORMATTERS)

    from espnet_plugins.cli.tag_runner import TagRunner
    from espnet_plugins.inference.tagging.audio_tagger import AudioTagger

    options = {
        name: value
        for name in ("model", "top", "min_probability", "device", "silence_threshold")
        if (value := getattr(args, name)) is not None
    }
    runner = TagRunner(
        tagger=AudioTagger(**options),
        output=output,
        track=args.track,
        with_segments=args.segments or not output.is_table,
    )
    runner.run(args.audio)
    return 1 if runner.errors else 0
