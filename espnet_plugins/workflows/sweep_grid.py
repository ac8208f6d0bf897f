"""Expand the variants, the grid and the seeds of a sweep into the arguments of each run."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.config.schema import CaptionerSettings, SettingScope
from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.options import get_model_name
from espnet_plugins.utils.limits import MAX_SWEEP_RUNS

_PATH_OPTIONS = ("config", "proxy_config", "init_model")
# These keys are set by an option of run.sh, which takes precedence over --train_args.
_OPTION_BY_KEY = {
    **{name: name for name in (*_PATH_OPTIONS, "proxy_weight")},
    "model_conf.proxy_weight": "proxy_weight",
}
_DECODING_KEYS = [
    field.name
    for field in fields(CaptionerSettings)
    if field.metadata.get("scope") is SettingScope.DECODING
]


class GridPoint(NamedTuple):
    """One run of a sweep.

    Attributes:
        group_name: The name of its settings, which the runs of all seeds share.
        arguments: Its arguments of run.sh, including `--tag`.
    """

    group_name: str
    arguments: list[str]


class _Choice(NamedTuple):
    """One value of one dimension. An empty `label` or `tag_part` is omitted from the names."""

    label: str
    tag_part: str
    arguments: list[str]


def expand_grid(
    tag_prefix: str,
    shared_arguments: Sequence[str],
    variants: Sequence[str],
    grid: Sequence[Sequence[str]],
    seeds: Sequence[int],
) -> list[GridPoint]:
    """Return every combination, ordered so that all settings run with one seed before the next.

    Args:
        tag_prefix: The start of each experiment's name.
        shared_arguments: The arguments of run.sh that all runs share.
        variants: The value of each `--variant`, as `NAME=OPTIONS`.
        grid: The values of each `--grid`: a key, followed by its values.
        seeds: The seeds, or none to use the config's.

    Raises:
        CfsrError: If a variant or a grid entry is malformed, or there are too many runs.
    """
    dimensions = [list(map(_parse_variant, variants))] if variants else []
    dimensions += [_parse_grid_entry(key, values) for key, *values in grid]
    key_counts = Counter(_OPTION_BY_KEY.get(key, key) for key, *_ in grid)
    if repeated_keys := [key for key, count in key_counts.items() if count > 1]:
        raise CfsrError(f"--grid {repeated_keys[0]} is given twice; list all its values in one")
    seed_choices = [_Choice("", f"seed{seed}", ["--seed", str(seed)]) for seed in seeds]
    seed_choices = seed_choices or [_Choice("", "", [])]
    run_count = math.prod(map(len, [seed_choices, *dimensions]))
    if run_count > MAX_SWEEP_RUNS:
        raise CfsrError(
            f"the sweep has {run_count:,} runs, over the limit of {MAX_SWEEP_RUNS:,}; "
            "pass fewer values or seeds"
        )

    points = []
    for seed_choice, *setting_choices in product(seed_choices, *dimensions):
        choices = [*setting_choices, seed_choice]
        tag = "_".join(filter(None, [tag_prefix, *(choice.tag_part for choice in choices)]))
        arguments = chain(shared_arguments, *(choice.arguments for choice in choices))
        group_name = ", ".join(choice.label for choice in setting_choices) or tag_prefix
        points.append(GridPoint(group_name, [*arguments, "--tag", tag]))
    return points


def _parse_variant(text: str) -> _Choice:
    name, separator, options = text.partition("=")
    if not separator or not name or name.startswith("-") or "/" in name:
        raise CfsrError(
            f"--variant must be NAME=OPTIONS, with no / in NAME, got {text!r}; "
            "write it as in 'baseline=--proxy_weight 0'"
        )
    try:
        return _Choice(name, name, shlex.split(options))
    except ValueError as error:
        raise CfsrError(f"--variant {name}: invalid quoting in {options!r} ({error})") from error


def _parse_grid_entry(key: str, values: Sequence[str]) -> list[_Choice]:
    if not values:
        raise CfsrError(f"--grid {key} has no values; write it as in --grid proxy_weight 0 0.5")
    if key == "seed":
        raise CfsrError(f"--grid cannot set seed; pass --seeds {' '.join(values)}")
    setting, _, nested_key = key.partition(".")
    choices = []
    for value in values:
        if key in _OPTION_BY_KEY:
            arguments = [f"--{_OPTION_BY_KEY[key]}", value]
        else:
            override = [f"--{setting}", f"{nested_key}={value}" if nested_key else value]
            arguments = ["--train_args", shlex.join(override)]
        value_name = get_model_name(Path(value)) if key in _PATH_OPTIONS else value
        # Runs that differ only in decoding share an experiment, which is trained once.
        is_decoding_key = setting in _DECODING_KEYS
        tag_part = "" if is_decoding_key else re.sub(r"[^\w.+-]+", "_", f"{key}_{value_name}")
        choices.append(_Choice(f"{key}={value}", tag_part, arguments))
    return choices
