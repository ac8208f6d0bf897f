"""`cfsr init`, `run`, `proxy` and `train`: copy the recipe, and run all or part of it."""

import argparse
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from espnet_plugins.cli.argument_types import build_number_parser, parse_boolean
from espnet_plugins.errors import CfsrError
from espnet_plugins.metrics.registry import parse_metrics

_LAST_STAGE = 10
TEST_SETS = ("validation", "evaluation")
_RUN_EPILOG = """stages:
   1  download and validate the corpus and the pretrained weights
   2  extract features
   3  build the token list
   4  compute word embeddings
   5  train the proxy space
   6  compute the centroids
   7  train the captioner
   8  decode
   9  score
  10  write the report and the packed model

Outputs that are up to date are reused, and an interrupted run resumes.
Set the paths of local data in db.sh, and a multi-node launcher in cmd.sh."""


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add the `init`, `run`, `proxy` and `train` commands."""
    init_parser = commands.add_parser("init", help="copy the recipe into a new directory")
    init_parser.add_argument(
        "output_directory", type=Path, metavar="DIR", help="a new or empty directory"
    )
    init_parser.set_defaults(run=_run_init)

    _add_run_command(commands)
    _add_proxy_command(commands)

    train_parser = commands.add_parser(
        "train", help="run one worker process of captioner training (called by run.sh)"
    )
    train_parser.add_argument(
        "config", type=Path, metavar="CONFIG", help="the complete task config that stage 7 wrote"
    )
    train_parser.set_defaults(run=_run_train)


def _add_run_command(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "run",
        prog="run.sh",
        usage="%(prog)s [options]",
        help="run the stages of the recipe (called by run.sh)",
        description="By default, train PANN + GRU with the proxy-space regulariser on Clotho v2.1.",
        epilog=_RUN_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        # Omitted options stay unset, so that the saved run of a tag can supply them.
        argument_default=argparse.SUPPRESS,
    )
    parser.set_defaults(run=_run_recipe)
    add_run_options(parser)


def parse_run_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the fields of `RunOptions` that the `arguments` of run.sh set.

    Raises:
        CfsrError: If an argument is unknown or invalid.
    """
    parser = argparse.ArgumentParser(
        add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS, exit_on_error=False
    )
    add_run_options(parser)
    try:
        args, unknown_arguments = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise CfsrError(str(error)) from error
    if unknown_arguments:
        raise CfsrError(f"run.sh has no option {unknown_arguments[0]!r}; see ./run.sh --help")
    args.argv = ["run", *arguments]
    return _collect_cli_options(args)


def add_run_options(parser: argparse.ArgumentParser, is_hidden: bool = False) -> None:
    """Add the options of run.sh to `parser`, and to its help unless `is_hidden`."""
    add_option = partial(_add_recipe_option, parser, is_hidden)
    add_flag = partial(add_option, metavar="true|false", type=parse_boolean, nargs="?", const=True)
    positive_integer = build_number_parser(minimum=1)
    non_negative_integer = build_number_parser(minimum=0)

    add_option(
        "stage",
        metavar="N",
        type=int,
        choices=range(1, _LAST_STAGE + 1),
        help="first stage to run (default: 1)",
    )
    add_option(
        "stop_stage",
        metavar="N",
        type=positive_integer,
        help=f"last stage to run (default: {_LAST_STAGE})",
    )
    add_option(
        "corpus",
        metavar="NAME",
        action="append",
        help="clotho_v2, clotho_v1, demo, or the path of a corpus; repeat to train on several "
        "(default: clotho_v2)",
    )
    add_option(
        "layout",
        metavar="NAME",
        help="corpus layout: a built-in name or a module.Class (default: detected automatically)",
    )
    add_flag("skip_missing", help="skip clips whose audio is missing instead of failing")
    add_option(
        "config",
        metavar="YAML",
        type=Path,
        help="config of captioner training (default: conf/default.yaml; conf/demo.yaml for the "
        "demo corpus; conf/fine_tune.yaml with --init_model)",
    )
    add_option(
        "proxy_config",
        metavar="YAML",
        type=Path,
        help="config of proxy-space training (default: the one that --config names, or "
        "conf/proxy.yaml)",
    )
    add_option(
        "init_model",
        metavar="MODEL",
        help="model to fine-tune: base, a model.zip or an experiment directory",
    )
    add_option(
        "proxy_weight",
        metavar="W",
        type=build_number_parser(minimum=0.0),
        help="weight of the regulariser; 0 trains the baseline and skips stages 4-6 "
        "(default: from the config)",
    )
    add_option(
        "seed",
        metavar="N",
        type=non_negative_integer,
        help="random seed of captioner training (default: from the config)",
    )
    add_option(
        "tag",
        metavar="NAME",
        help="name of the experiment directory in --expdir; later runs with the same tag reuse "
        "its options (default: derived from the options above)",
    )
    add_option(
        "train_args",
        metavar="ARGS",
        action="append",
        help='overrides of settings in --config, such as "--max_epoch 3"',
    )
    add_option(
        "test_sets",
        metavar="SPLITS",
        type=_parse_test_sets,
        help=f"splits to decode and score (default: {' '.join(TEST_SETS)})",
    )
    add_option(
        "metrics",
        metavar="LIST",
        action="append",
        help="comma-separated metrics or groups, such as bleu,cider_d or dcase "
        "(default: the paper's metrics that are available on this machine)",
    )
    add_option(
        "sentence_model",
        metavar="MODEL",
        help="sentence encoder for sbert_sim (default: the one that FENSE uses)",
    )
    add_flag("single_file_report", help="embed the report's audio and images in its HTML file")
    add_option("datadir", metavar="DIR", type=Path, help="directory of data (default: data)")
    add_option(
        "dumpdir",
        metavar="DIR",
        type=Path,
        help="directory of features, tokens and word vectors (default: dump)",
    )
    add_option("expdir", metavar="DIR", type=Path, help="directory of experiments (default: exp)")
    add_option(
        "ngpu",
        metavar="N",
        type=non_negative_integer,
        help="number of GPUs to use on this machine (default: 1 if a GPU is usable, otherwise 0)",
    )
    add_option(
        "nj",
        metavar="N",
        type=positive_integer,
        help="number of files to read in parallel (default: the number of cores, at most 16)",
    )


def _add_recipe_option(
    parser: argparse.ArgumentParser, is_hidden: bool, name: str, **options: Any
) -> None:
    """Add `--name`, and a hidden spelling with hyphens, since ESPnet's recipes accept both."""
    if is_hidden:
        options["help"] = argparse.SUPPRESS
    parser.add_argument(f"--{name}", **options)
    if "_" in name:
        alias_options: dict[str, Any] = options | {"dest": name, "help": argparse.SUPPRESS}
        parser.add_argument(f"--{name.replace('_', '-')}", **alias_options)


def _add_proxy_command(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "proxy", help="run only proxy-space training, on captions in Kaldi text files"
    )
    parser.set_defaults(run=_run_proxy)
    parser.add_argument(
        "--text",
        type=Path,
        required=True,
        metavar="FILE",
        help="training captions, as lines of `utterance_id caption`",
    )
    parser.add_argument(
        "--utt2clip",
        type=Path,
        required=True,
        metavar="FILE",
        help="the clip of each caption, as lines of `utterance_id clip_id`",
    )
    parser.add_argument(
        "--valid-text",
        type=Path,
        metavar="FILE",
        help="validation captions, used to select the epoch (default: hold out 10%% of the clips)",
    )
    parser.add_argument(
        "--valid-utt2clip",
        type=Path,
        metavar="FILE",
        help="the clip of each validation caption (default: --utt2clip)",
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="YAML",
        help="config of proxy-space training (default: the recipe's conf/proxy.yaml)",
    )
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="output directory of the proxy space and the centroids",
    )
    parser.add_argument(
        "--ngpu",
        type=int,
        choices=(0, 1),
        help="number of GPUs (default: 1 if a GPU is usable, otherwise 0)",
    )


def _parse_test_sets(text: str) -> tuple[str, ...]:
    """Parse split names that are separated by commas or spaces, into canonical order."""
    names = set(text.replace(",", " ").split())
    if not names or not names <= set(TEST_SETS):
        raise argparse.ArgumentTypeError(f"choose from {' and '.join(TEST_SETS)}, got {text!r}")
    return tuple(name for name in TEST_SETS if name in names)


def _run_init(args: argparse.Namespace) -> None:
    """Run `cfsr init`."""
    from espnet_plugins.workflows.init_recipe import copy_recipe

    copy_recipe(args.output_directory)
    print(
        f"Copied the recipe to {args.output_directory}. "
        "To test it, run ./run.sh --corpus demo in that directory."
    )


def _run_recipe(args: argparse.Namespace) -> None:
    """Run `cfsr run`."""
    cli_options = _collect_cli_options(args)

    # Imported after validation, so that an invalid option fails before torch is loaded.
    from espnet_plugins.pipeline.runner import run_recipe

    print(run_recipe(cli_options), end="", flush=True)


def _collect_cli_options(args: argparse.Namespace) -> dict[str, Any]:
    """Convert the options that were given to fields of `RunOptions`."""
    options = {name: value for name, value in vars(args).items() if name not in ("run", "argv")}
    # ESPnet's recipes conventionally use a very large --stop_stage to mean the last stage.
    options["stop_stage"] = min(options.get("stop_stage", _LAST_STAGE), _LAST_STAGE)
    if options.get("stage", 1) > options["stop_stage"]:
        raise CfsrError(f"--stage {args.stage} is after --stop_stage {args.stop_stage}")
    if "corpus" in options:
        options["corpus"] = args.corpus[0]
        options["more_corpora"] = tuple(args.corpus[1:])
    if "metrics" in options:
        options["metrics"] = tuple(parse_metrics(",".join(args.metrics)))
    options["train_args"] = " ".join(options.get("train_args", []))
    options["command"] = shlex.join(["./run.sh", *args.argv[1:]])
    return options


def _run_proxy(args: argparse.Namespace) -> None:
    """Run `cfsr proxy`."""
    from espnet_plugins.workflows.init_recipe import get_recipe_directory
    from espnet_plugins.workflows.train_proxy import train_proxy_space

    training_paths = (args.text, args.utt2clip)
    validation_paths = None
    if args.valid_text:
        validation_paths = (args.valid_text, args.valid_utt2clip or args.utt2clip)
    config_path = args.config or get_recipe_directory() / "conf" / "proxy.yaml"
    print(train_proxy_space(training_paths, validation_paths, config_path, args.output, args.ngpu))


def _run_train(args: argparse.Namespace) -> None:
    """Run `cfsr train`."""
    from espnet_plugins.training.distributed import run_worker

    run_worker(args.config)
