"""`cfsr caption`: caption audio files."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_plugins.cli.argument_types import build_number_parser
from espnet_plugins.cli.output import Output, add_output_arguments
from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.formats.subtitles import SUBTITLE_FORMATTERS

if TYPE_CHECKING:
    from espnet_plugins.cli.caption_runner import CaptionRunner
    from espnet_plugins.inference.audio2text import Audio2Text


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `caption` command."""
    parser = commands.add_parser("caption", help="caption recordings, with optional timestamps")
    parser.set_defaults(run=_run_caption)
    add_model_arguments(parser)
    add_audio_arguments(parser)
    parser.add_argument(
        "--segments",
        action="store_true",
        help="split each recording where the sound changes, and output timed captions",
    )
    parser.add_argument(
        "--min-segment",
        type=build_number_parser(minimum=0.0),
        metavar="SECONDS",
        help="duration of the shortest timed segment (default: 1)",
    )
    add_output_arguments(parser, SUBTITLE_FORMATTERS)
    parser.add_argument(
        "--index",
        type=Path,
        metavar="FILE",
        help="keep the results in this SQLite file, for `cfsr search` and so that a later run "
        "captions only new or changed files",
    )
    parser.add_argument(
        "--html", type=Path, metavar="PAGE", help="also write an HTML page with audio players"
    )
    parser.add_argument(
        "--single-file", action="store_true", help="embed all audio in PAGE, regardless of its size"
    )
    parser.add_argument(
        "--nbest",
        type=build_number_parser(minimum=1),
        metavar="N",
        help="output up to N captions for each clip, with their ranks and scores",
    )
    parser.add_argument(
        "--confidence",
        action="store_true",
        help="add the probability that each caption names the main sound; "
        "empty for a model with no calibration",
    )


def add_audio_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the inputs, `--track` and `--silence-threshold`."""
    parser.add_argument(
        "audio",
        metavar="AUDIO",
        type=Path,
        nargs="+",
        help="audio files, directories to search recursively, Kaldi data directories, pipes, "
        "or - for standard input",
    )
    parser.add_argument(
        "--track",
        type=build_number_parser(minimum=1),
        metavar="N",
        help="audio track to use, counted from 1 (default: the file's default track)",
    )
    parser.add_argument(
        "--silence-threshold",
        type=float,
        metavar="DBFS",
        help="peak level below which audio is silence (default: -80)",
    )


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--device`."""
    parser.add_argument(
        "--device",
        help="torch device, such as cpu or cuda:1 (default: a GPU for a large job)",
    )


def add_model_arguments(parser: argparse.ArgumentParser, has_device: bool = True) -> None:
    """Add the arguments that `load_audio2text` reads. Without `has_device`, it uses the CPU."""
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="base (the built-in model), a model.zip, an experiment directory, "
        "or a Hugging Face repository id",
    )
    parser.add_argument(
        "--ensemble",
        action="append",
        default=[],
        metavar="MODEL",
        help="average the next-token distributions with those of this model, which must have the "
        "same tokens; repeat for several models",
    )
    parser.add_argument(
        "--style",
        choices=("clotho", "audiocaps"),
        help="caption style of the built-in model (default: clotho)",
    )
    parser.add_argument(
        "--beam-size",
        type=build_number_parser(minimum=1),
        metavar="N",
        help="beam size of the search (default: the model's)",
    )
    if has_device:
        add_device_argument(parser)
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16"),
        help="floating-point precision of the encoder and the decoder (default: the model's)",
    )
    parser.add_argument(
        "--allow-import",
        action="append",
        default=[],
        metavar="CLASS",
        help="allow the model to import this module.Class from another package, which runs its "
        "code; repeat for several classes",
    )


def load_audio2text(args: argparse.Namespace) -> "Audio2Text":
    """Load the model that the arguments of `add_model_arguments` describe."""
    from espnet_plugins.inference.audio2text import Audio2Text

    return Audio2Text.from_pretrained(args.model, **_get_model_options(args))


def _get_model_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `from_pretrained`, with those of segmentation if `args` has them."""
    options = {
        name: value
        for name in ("beam_size", "min_segment", "silence_threshold")
        if (value := getattr(args, name, None)) is not None
    }
    return options | {
        "ensemble": args.ensemble,
        "style": args.style,
        "device": getattr(args, "device", "cpu"),
        "precision": args.precision,
        "allow_import": args.allow_import,
    }


def format_model_name(args: argparse.Namespace) -> str:
    """Return the model, or the members of the ensemble, as named on the command line."""
    return " + ".join([args.model, *args.ensemble])


def _run_caption(args: argparse.Namespace) -> int:
    """Run `cfsr caption`, and return 1 if any input could not be captioned."""
    output = Output.from_arguments(args, SUBTITLE_FORMATTERS)
    with_segments = args.segments or not output.is_table
    if with_segments and args.nbest:
        raise CfsrError(
            "--nbest cannot be combined with --segments or a subtitle format, "
            "since a segment has only one caption"
        )
    if args.confidence and not output.is_table:
        raise CfsrError(f"--confidence requires --format csv or json, got {output.format}")
    if args.min_segment is not None and not with_segments:
        raise CfsrError("--min-segment requires --segments or a subtitle format")
    if args.single_file and not args.html:
        raise CfsrError("--single-file requires --html PAGE")
    if args.html:
        from espnet_plugins.report.html.writer import validate_page_path

        validate_page_path(args.html)

    runner = _build_runner(args, output, with_segments)
    runner.run(args.audio)
    if args.html and runner.results:
        metadata = {"Model": format_model_name(args), "Command": shlex.join(["cfsr", *args.argv])}
        runner.write_page(args.html, metadata, args.single_file)
    return 1 if runner.errors else 0


def _build_runner(args: argparse.Namespace, output: Output, with_segments: bool) -> "CaptionRunner":
    """Load the model, or open the index, and return the runner of `cfsr caption`."""
    from espnet_plugins.cli.caption_runner import IndexCaptionRunner, ModelCaptionRunner

    other_paths = (args.model, *args.ensemble, args.html, args.index)
    options: dict[str, Any] = {
        "output": output,
        "track": args.track,
        "reserved_paths": [Path(path) for path in other_paths if path],
        "with_segments": with_segments,
        "nbest": args.nbest,
        "with_confidence": args.confidence,
        "keeps_results": bool(args.html),
    }
    if not args.index:
        return ModelCaptionRunner(audio2text=load_audio2text(args), **options)
    from espnet_plugins.index.job import IndexJob

    job = IndexJob(args.index, args.model, _get_model_options(args), with_segments)
    return IndexCaptionRunner(job=job, **options)
