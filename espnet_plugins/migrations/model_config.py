"""Migrate model configs of format 1, which omitted every value that was left at its default."""

from typing import Any

from espnet_plugins.config.serialization import ConfigDict
from espnet_plugins.text.non_final_words import get_english_non_final_tokens

FORMAT1_SEARCH_DEFAULTS = {
    "beam_size": 3,
    "min_length": 1,
    "max_length": None,
    "length_exponent": 1.0,
    "repeat_penalty": 0.0,
    "rarity_bonus": 0.0,
    "consensus_samples": 0,
}
# Constructor defaults by registry name.
_FORMAT1_COMPONENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "pretrained": {"pool": 1},
    "clip_specaug": {
        "probability": 0.2,
        "time_masks": 2,
        "time_width": 30,
        "frequency_masks": 2,
        "frequency_width": 15,
        "time_shift": False,
    },
    "cnn10": {"channels": [64, 128, 256, 512], "dropout_rate": 0.2},
    "projection": {"output_size": 512, "dropout_rate": 0.2},
    "attention_gru": {"hidden_size": 512, "dropout_rate": 0.5},
    "cached_transformer": {
        "hidden_size": 512,
        "attention_heads": 4,
        "linear_units": 2048,
        "num_blocks": 2,
        "dropout_rate": 0.5,
        "normalize_before": False,
    },
    "lstm": {"hidden_size": 1024, "output_size": 512, "standardise": False, "dropout_rate": 0.0},
    "sentence": {"phrase_size": 640, "precision": "auto"},
    "warmup_exponential": {"warmup_share": 0.2, "final_lr": 5e-7},
    "warmup_step": {"warmup_epochs": 5, "step_epochs": 10, "gamma": 0.1},
}
_FORMAT1_LOG_MEL_PRESETS: dict[str, dict[str, Any]] = {
    "pann": {
        "fs": 32_000,
        "n_fft": 1024,
        "win_length": 1024,
        "hop_length": 320,
        "fmin": 50,
        "fmax": 14_000,
        "decibels": True,
    },
    "atcnn": {
        "fs": 44_100,
        "n_fft": 2048,
        "win_length": 1764,
        "hop_length": 882,
        "fmin": 0,
        "fmax": 8_000,
        "decibels": False,
    },
}
_COMPONENT_KEYS = ("frontend", "specaug", "encoder", "decoder", "caption_encoder", "scheduler")


def migrate_model_config(config: ConfigDict) -> dict[str, Any]:
    """Convert the config of a format 1 packed model or experiment to the current format."""
    return add_format1_component_defaults(config) | {
        "search_conf": FORMAT1_SEARCH_DEFAULTS | config["search_conf"],
        "open_endings": get_english_non_final_tokens(config["token_type"]),
        "longest_seconds": None,
    }


def add_format1_component_defaults(config: ConfigDict) -> dict[str, Any]:
    """Return a copy of `config` in which each `<component>_conf` includes format 1's defaults."""
    completed = dict(config)
    for key in _COMPONENT_KEYS:
        if key in config:
            conf = config.get(f"{key}_conf") or {}
            completed[f"{key}_conf"] = _add_defaults(config[key], conf)
    return completed


def _add_defaults(component_name: str | None, conf: ConfigDict) -> dict[str, Any]:
    if component_name is None:
        return {}
    if component_name == "log_mel":
        return _expand_log_mel_preset(**conf)
    return {**_FORMAT1_COMPONENT_DEFAULTS.get(component_name, {}), **conf}


def _expand_log_mel_preset(preset: str = "pann", **overrides: Any) -> dict[str, Any]:
    conf = _FORMAT1_LOG_MEL_PRESETS[preset] | {"n_mels": 64, "min_power": 0.0} | overrides
    # Format 1 silently cropped a window that was longer than the FFT.
    return conf | {"crop_window": conf["win_length"] > conf["n_fft"]}
