"""A wrapper of ESPnet's `asr_train` that adapts and validates the options from `asr.sh`."""

import argparse
from collections.abc import Sequence

from espnet2.tasks.asr import ASRTask

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.registry import ENCODERS, FRONTENDS, get_pretrained_name
from espnet_plugins.training.config import format_frontend_requirement


def train_asr(arguments: Sequence[str]) -> None:
    """Run `ASRTask` with the command-line `arguments`. Call `register` first.

    Raises:
        CfsrError: If the encoder has pretrained weights that require other features.
    """
    args = ASRTask.get_parser().parse_args(arguments)
    if args.collect_stats:
        # This mode needs no centroids. It also requires all its files to have the same keys, which
        # is not true of the centroid table once asr.sh has filtered out an utterance.
        args.train_data_path_and_name_and_type = [
            (path, name, data_type)
            for path, name, data_type in args.train_data_path_and_name_and_type
            if name != "centroid"
        ]
    if args.encoder in ENCODERS.builtin_classes and args.input_size is None:
        _validate_pretrained_features(args)
    ASRTask.main(args)


def _validate_pretrained_features(args: argparse.Namespace) -> None:
    """Reject features that differ from those on which the encoder was pretrained.

    By default, `asr.sh` resamples the audio and normalizes the features.
    """
    weights_name = get_pretrained_name(ComponentConfig(args.encoder, args.encoder_conf))
    if not weights_name:
        return
    expected = ENCODERS.resolve_class(args.encoder).pretrained_frontends.get(weights_name)
    if expected is None:  # the encoder's constructor reports the unknown name
        return
    if args.normalize is not None:
        raise CfsrError(
            f"{weights_name} weights require `normalize: null`, got {args.normalize}; "
            "also pass --feats_normalize none to asr.sh"
        )
    actual = ComponentConfig(args.frontend, args.frontend_conf)
    if actual.name != expected.name or _resolve_conf(actual) != _resolve_conf(expected):
        sample_rate = FRONTENDS.build_component(expected).fs
        raise CfsrError(
            f"{format_frontend_requirement(weights_name, expected)}, "
            f"and asr.sh's --fs {sample_rate}"
        )


def _resolve_conf(frontend: ComponentConfig) -> dict[str, object]:
    """Return all arguments of `frontend`, with `fs` in Hz: `asr.sh` passes values such as `32k`."""
    conf = FRONTENDS.resolve_defaults(frontend).conf
    return {**conf, "fs": FRONTENDS.build_component(frontend).fs}
