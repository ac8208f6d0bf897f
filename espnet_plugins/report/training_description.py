"""Describe the losses and the validation search with which an experiment was trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from espnet_plugins.config.registry import WeightedComponent
from espnet_plugins.config.schema import CaptionerObjective, SearchOptions
from espnet_plugins.config.serialization import parse_known_settings, to_dict
from espnet_plugins.losses.registry import get_objective_losses
from espnet_plugins.report.provenance import format_component
from espnet_plugins.utils.yaml import read_yaml

LOSSES_LABEL = "Losses"
REGULARIZER_LABEL = "Regulariser"
SEARCH_LABEL = "Search"
VALIDATION_SEARCH_LABEL = "Validation search"
_CONFIG_FILE = "config.yaml"
_CONSTRAINT_LABELS = ("proxy", "encoder")
_LOSS_NAMES = {"ce": "cross-entropy", "proxy": "proxy constraint", "encoder": "encoder constraint"}


@dataclass(frozen=True, kw_only=True)
class _TrainingSettings:
    """The entries of an experiment's `config.yaml` that are described here."""

    model_conf: CaptionerObjective = field(default_factory=CaptionerObjective)
    losses: Mapping[str, WeightedComponent] = field(default_factory=dict)
    shuffle_centroids: bool = False
    valid_search_conf: SearchOptions = field(default_factory=SearchOptions)


def describe_run(decode_directory: Path) -> dict[str, str]:
    """Return `describe_training` of the experiment that decoded into a directory, or else `{}`.

    The `origin.json` there is not sufficient, because release 0.2.0 omitted some losses.
    """
    experiment_directory = decode_directory.resolve().parent
    is_decoded_by_recipe = (decode_directory / "predictions.made_from.json").is_file()
    if is_decoded_by_recipe and (experiment_directory / _CONFIG_FILE).is_file():
        return describe_training(experiment_directory)
    return {}


def describe_training(experiment_directory: Path) -> dict[str, str]:
    """Return the constraints, all losses and the validation search of an experiment, by label."""
    raw_config = read_yaml(experiment_directory / _CONFIG_FILE)
    settings = parse_known_settings(_TrainingSettings, raw_config)
    descriptions = _describe_losses(settings)
    constraints = [text for label, text in descriptions.items() if label in _CONSTRAINT_LABELS]
    return {
        **({REGULARIZER_LABEL: "; ".join(constraints)} if constraints else {}),
        LOSSES_LABEL: "; ".join(descriptions.values()),
        VALIDATION_SEARCH_LABEL: describe_search(settings.valid_search_conf),
    }


def describe_search(options: SearchOptions) -> str:
    """Format a search with its beam size and each option that differs from the default."""
    defaults = to_dict(SearchOptions())
    shown_options = {
        key: value
        for key, value in to_dict(options).items()
        if key == "beam_size" or value != defaults[key]
    }
    return format_component("beam search", shown_options)


def describe_validation_curve(metadata: Mapping[str, str]) -> str:
    """Return the note that explains why the validation curve differs from the final scores."""
    curve_search = metadata.get(VALIDATION_SEARCH_LABEL, "the validation search")
    final_search = metadata.get(SEARCH_LABEL, "the final search")
    return (
        f"The validation score on the curve is measured in training, with {curve_search}, each "
        f"epoch's own weights and the recipe's text normaliser. The table above uses {final_search}"
        ", the chosen weights and the scorer's tokeniser, so its score can differ."
    )


def _describe_losses(settings: _TrainingSettings) -> dict[str, str]:
    """Describe each loss that has a nonzero weight, by its label."""
    descriptions = {}
    for label, loss in {**get_objective_losses(settings.model_conf), **settings.losses}.items():
        if not loss.weight:
            continue
        name = _LOSS_NAMES.get(label, f"{label} ({loss.component.name})")
        if settings.shuffle_centroids and label in _CONSTRAINT_LABELS:
            name += " with shuffled centroids"
        descriptions[label] = f"{name}, weight {loss.weight:g}"
    return descriptions
