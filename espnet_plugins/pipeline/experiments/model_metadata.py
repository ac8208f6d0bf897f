"""Describe a model's components and search for reports."""

from espnet_plugins.config.registry import ComponentConfig
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.inference.loading.trained_model import ModelConfig, TrainedModel
from espnet_plugins.report.provenance import format_component
from espnet_plugins.report.training_description import SEARCH_LABEL, describe_search

# A local path and a Hugging Face model's whole config: long, and of no use in a report.
_HIDDEN_ARGUMENTS = ("pretrained_path", "architecture")


def describe_model(config: CaptionerSettings | ModelConfig) -> dict[str, str]:
    """Return one line each for the frontend, encoder, decoder and search, by its label."""
    frontend = config.frontend
    return {
        "Front end": _describe_component(frontend) if frontend else "precomputed features",
        "Encoder": _describe_component(config.encoder),
        "Decoder": _describe_component(config.decoder),
        SEARCH_LABEL: describe_search(config.search_conf),
    }


def describe_trained_model(model: TrainedModel) -> dict[str, str]:
    """Return the lines of `describe_model`, with each distinct component of an ensemble."""
    descriptions = [describe_model(member.config) for member in model.list_members()]
    lines = {
        label: " + ".join(dict.fromkeys(description[label] for description in descriptions))
        for label in descriptions[0]
    }
    lines[SEARCH_LABEL] = descriptions[0][SEARCH_LABEL]
    if model.other_members:
        lines["Ensemble"] = f"{len(descriptions)} models"
    return lines


def _describe_component(component: ComponentConfig) -> str:
    arguments = {
        key: value
        for key, value in component.conf.items()
        if key not in _HIDDEN_ARGUMENTS and value is not None
    }
    return format_component(component.name, arguments)
