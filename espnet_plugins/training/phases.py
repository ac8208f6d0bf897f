"""Phases: training runs that precede the main captioner training and initialize its weights."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from espnet_plugins.config.merge import ConfPolicy, merge_configs
from espnet_plugins.config.schema import CaptionerSettings, TrainerSettings
from espnet_plugins.config.serialization import ConfigDict, get_key_types
from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.state_dicts import load_weights, read_checkpoint

CAPTIONER_TASK = "captioner"
# The class of each value of `task`, relative to `espnet_plugins.training.tasks`.
PHASE_TASKS = {
    CAPTIONER_TASK: "captioning:CaptioningTask",
    "keywords": "keywords:KeywordTask",
    "lm": "language_model:LanguageModelTask",
    "word2vec": "word2vec:Word2VecTask",
}

# The settings that may differ between a phase and the main config.
_PER_PHASE_KEYS = (
    *get_key_types(TrainerSettings),
    "batch_size",
    "captions_per_clip",
    "specaug",
    "specaug_conf",
    "losses",
    "precision",
    "inference_model",
)
_NON_INHERITED_KEYS = ("phases", "freeze_param", "inference_model")
# The defaults of the tasks that generate no captions, and so have no CIDEr-D.
_LOSS_CRITERIA = {
    "best_model_criterion": [["valid", "loss", "min"]],
    "early_stopping_criterion": ["valid", "loss", "min"],
    "val_scheduler_criterion": ["valid", "loss"],
}


def build_phase_config(main_config: ConfigDict, phase: ConfigDict) -> dict[str, Any]:
    """Return `main_config` with the keys of `phase` replacing its own.

    Args:
        main_config: The resolved captioner config.
        phase: One entry of `phases`.

    Raises:
        CfsrError: If `task` is unknown, or a key cannot be set in a phase.
    """
    task = phase.get("task", CAPTIONER_TASK)
    if not isinstance(task, str) or task not in PHASE_TASKS:
        raise CfsrError(f"task must be one of {', '.join(PHASE_TASKS)}, got {task!r}")
    overrides = {key: value for key, value in phase.items() if key != "task"}
    for key in overrides:
        if key not in _PER_PHASE_KEYS or key == "init_param":
            raise CfsrError(f"{key} cannot be set in a phase; remove it or set it at the top level")
    if task != CAPTIONER_TASK:
        if "losses" in overrides:
            raise CfsrError(f"losses has no effect in a phase with `task: {task}`; remove it")
        overrides = _LOSS_CRITERIA | overrides
    inherited = {key: value for key, value in main_config.items() if key not in _NON_INHERITED_KEYS}
    return merge_configs(inherited, overrides, on_component_change=ConfPolicy.REPLACE)


def extract_phase_overrides(
    main_config: ConfigDict, phase: ConfigDict, resolved_config: ConfigDict
) -> dict[str, Any]:
    """Return the canonical form of a phase: its `task`, and the settings that it does not inherit.

    Args:
        main_config: The resolved captioner config.
        phase: One entry of `phases`, as the user wrote it.
        resolved_config: The phase's complete config, with all defaults resolved.
    """
    task = phase.get("task", CAPTIONER_TASK)
    inherited = build_phase_config(main_config, {"task": task})
    inherited["freeze_param"] = []
    keys = [key for key in _PER_PHASE_KEYS if key in resolved_config]
    changed_keys = {key for key in keys if resolved_config[key] != inherited.get(key)}
    overrides = {"task": task}
    for key in keys:
        # A component that is replaced always keeps its `_conf`, even if that is unchanged.
        if key in changed_keys or key.removesuffix("_conf") in changed_keys:
            overrides[key] = resolved_config[key]
    return overrides


def cap_phase_epochs(settings: CaptionerSettings) -> CaptionerSettings:
    """Return `settings` with no phase longer than the main `max_epoch`."""
    phases = {name: dict(phase) for name, phase in settings.phases.items()}
    for phase in phases.values():
        if "max_epoch" in phase and phase["max_epoch"] >= settings.max_epoch:
            del phase["max_epoch"]  # the phase then inherits it
    return replace(settings, phases=phases)


def train_task(task_name: str, settings: CaptionerSettings, derived_arguments: ConfigDict) -> None:
    """Train a task of `PHASE_TASKS` in this process, on only the inputs that it reads."""
    task = pkgutil.resolve_name(f"espnet_plugins.training.tasks.{PHASE_TASKS[task_name]}")
    arguments = dict(derived_arguments)
    if task_name != CAPTIONER_TASK:
        for subset in ("train", "valid"):
            key = f"{subset}_data_path_and_name_and_type"
            arguments[key] = [
                [path, input_name, file_type]
                for path, input_name, file_type in derived_arguments[key]
                if input_name in task.input_names
            ]
    task.train(settings, **arguments)


def load_phase_weights(model: nn.Module, checkpoint_paths: Sequence[str]) -> None:
    """Load each weight of `model` from the last of `checkpoint_paths` that has it, if any does.

    Raises:
        CfsrError: If a checkpoint is unreadable, or one of its weights does not match the model.
    """
    for path in map(Path, checkpoint_paths):
        weights = model.state_dict()
        checkpoint = read_checkpoint(path)
        shared_weights = {key: tensor for key, tensor in checkpoint.items() if key in weights}
        load_weights(model, weights | shared_weights, path)
