"""Validation of `init_param` and `freeze_param`. ESPnet ignores entries that match nothing."""

from collections.abc import Iterable
from pathlib import Path

from espnet2.torch_utils.load_pretrained_model import load_pretrained_model
from torch import nn

from espnet_plugins.config.schema import TrainerSettings
from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.state_dicts import read_checkpoint


def validate_parameter_options(model: nn.Module, settings: TrainerSettings) -> None:
    """Validate `freeze_param` and `init_param`. The latter is validated by loading it into `model`.

    Raises:
        CfsrError: If an entry matches nothing or does not match the model's shapes.
    """
    validate_freeze_param(model, settings.freeze_param)
    for entry in settings.init_param:
        _validate_init_param(model, entry)


def validate_freeze_param(model: nn.Module, freeze_param: Iterable[str]) -> None:
    """Check that each prefix matches a parameter of `model`, and that one remains trainable.

    Raises:
        CfsrError: If either condition is not met.
    """
    parameters = dict(model.named_parameters())
    trainable_names = [name for name, parameter in parameters.items() if parameter.requires_grad]
    frozen_names: set[str] = set()
    for prefix in freeze_param:
        matches = [name for name in parameters if name == prefix or name.startswith(f"{prefix}.")]
        if not matches:
            raise CfsrError(
                f"freeze_param: {prefix} matches no parameter; "
                f"the model has {_format_prefixes(trainable_names)}"
            )
        frozen_names.update(matches)
    if frozen_names.issuperset(trainable_names):
        raise CfsrError("freeze_param leaves no parameter to train; remove an entry")


def freeze_norm_statistics(model: nn.Module) -> None:
    """Put the batch norms of fully frozen modules in eval mode. Call this after `model.train()`.

    In training mode, a batch norm updates its running statistics even if its parameters are frozen.
    """
    for module in model.modules():
        parameters = list(module.parameters())
        if parameters and not any(parameter.requires_grad for parameter in parameters):
            for submodule in module.modules():
                if getattr(submodule, "track_running_stats", False):
                    submodule.eval()


def _validate_init_param(model: nn.Module, entry: str) -> None:
    """Validate and load one entry of the form `path[:source[:destination[:excluded,...]]]`."""
    fields = entry.split(":")
    path = Path(fields[0])
    source_prefix = fields[1] if len(fields) > 1 else ""
    # As in ESPnet, an empty fourth field is a prefix that excludes every key.
    excluded_prefixes = tuple(fields[3].split(",")) if len(fields) > 3 else ()

    keys = list(read_checkpoint(path))
    for prefix in (source_prefix, *excluded_prefixes):
        if not any(key.startswith(prefix) for key in keys):
            raise CfsrError(
                f"init_param: {prefix} matches no key in {path}; it has {_format_prefixes(keys)}"
            )
    source_keys = [key for key in keys if key.startswith(source_prefix)]
    if all(key.startswith(excluded_prefixes) for key in source_keys):
        raise CfsrError(f"init_param: {entry} leaves no weight to load")
    try:
        load_pretrained_model(entry, model, ignore_init_mismatch=False)
    except (AttributeError, RuntimeError, ValueError) as error:
        raise CfsrError(f"init_param: {entry} does not match the model ({error})") from error


def _format_prefixes(names: Iterable[str]) -> str:
    """List the distinct two-level prefixes of dotted `names`, such as `encoder.blocks`."""
    prefixes = [".".join(name.split(".")[:2]) for name in names]
    return ", ".join(dict.fromkeys(prefixes))
