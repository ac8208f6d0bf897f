"""Conversion of raw configs into validated settings in which every default is explicit."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from espnet2.tasks.abs_task import optim_classes, scheduler_classes

from espnet_plugins.config.registry import ComponentConfig, resolve_arguments
from espnet_plugins.config.schema import (
    CaptionerSettings,
    ProxySettings,
    SearchOptions,
    TrainerSettings,
)
from espnet_plugins.config.serialization import ConfigDict, parse_settings, to_dict
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.scorers import SCORERS
from espnet_plugins.losses.registry import LOSSES
from espnet_plugins.models.captioner import get_active_losses
from espnet_plugins.models.registry import (
    DECODERS,
    ENCODERS,
    FRONTENDS,
    LANGUAGE_MODELS,
    SPECAUGS,
    get_pretrained_name,
)
from espnet_plugins.proxy.caption_encoders import CAPTION_ENCODERS
from espnet_plugins.training.phases import build_phase_config, extract_phase_overrides
from espnet_plugins.training.schedulers import PROGRESS_SCHEDULERS

SCHEDULER_CLASSES: Mapping[str, type] = scheduler_classes | PROGRESS_SCHEDULERS
# Validation clips have no centroids, and their references are never a reward.
_TRAINING_ONLY_LOSSES = ("proxy", "encoder", "scst")


def parse_captioner_settings(raw_config: ConfigDict) -> CaptionerSettings:
    """Validate a captioner config and its phases, and resolve all defaults.

    Raises:
        CfsrError: If a key is unknown, a value is invalid, or two settings conflict.
    """
    settings = _parse_single_phase(raw_config)
    main_config = to_dict(settings)
    phases = {}
    for name, phase in settings.phases.items():
        try:
            if not name.isidentifier():
                raise CfsrError("the phase name must contain only letters, digits and _")
            phase_settings = _parse_single_phase(build_phase_config(main_config, phase))
        except CfsrError as error:
            raise CfsrError(f"phases: {name}: {error}") from error
        phases[name] = extract_phase_overrides(main_config, phase, to_dict(phase_settings))

    has_lm_phase = any(phase["task"] == "lm" for phase in phases.values())
    if has_lm_phase != (settings.lm is not None):
        missing = "lm is null" if has_lm_phase else "there is no such phase"
        raise CfsrError(f"lm and a phase with `task: lm` must be set together; {missing}")
    return replace(settings, phases=phases)


def get_phase_settings(settings: CaptionerSettings, name: str) -> CaptionerSettings:
    """Return the settings with which the phase `name` is trained."""
    return _parse_single_phase(build_phase_config(to_dict(settings), settings.phases[name]))


def parse_proxy_settings(raw_config: ConfigDict) -> ProxySettings:
    """Validate a proxy config, and resolve all defaults.

    Raises:
        CfsrError: If a key is unknown, a value is invalid, or two settings conflict.
    """
    settings = _resolve_optimization(parse_settings(ProxySettings, raw_config))
    _validate_criteria(settings, {"train": ["loss"], "valid": ["r_at_1", "r_at_10"]})
    if settings.caption_encoder.name == "lstm" and settings.word_embedding is None:
        raise CfsrError("caption_encoder lstm requires a word_embedding, got null")
    caption_encoder = CAPTION_ENCODERS.resolve_defaults(settings.caption_encoder)
    return replace(settings, caption_encoder=caption_encoder)


def resolve_search_options(options: SearchOptions) -> SearchOptions:
    """Return `options` with the arguments of its scorers validated and their defaults resolved."""
    return replace(options, scorers=SCORERS.resolve_weighted_defaults(options.scorers))


def format_frontend_requirement(weights_name: str, frontend: ComponentConfig) -> str:
    """Return the start of an error message that names the frontend of pretrained weights."""
    arguments = "".join(f" with {key} {value}" for key, value in frontend.conf.items())
    return f"{weights_name} weights require `frontend: {frontend.name}`{arguments}"


def _parse_single_phase(raw_config: ConfigDict) -> CaptionerSettings:
    """Validate and resolve everything in a captioner config except its `phases`."""
    settings = _resolve_optimization(parse_settings(CaptionerSettings, raw_config))
    encoder = ENCODERS.resolve_defaults(settings.encoder)
    settings = replace(
        settings,
        frontend=_resolve_frontend(settings.frontend, "frontend" in raw_config, encoder),
        specaug=settings.specaug and SPECAUGS.resolve_defaults(settings.specaug),
        encoder=encoder,
        decoder=DECODERS.resolve_defaults(settings.decoder),
        lm=settings.lm and LANGUAGE_MODELS.resolve_defaults(settings.lm),
        losses=LOSSES.resolve_weighted_defaults(settings.losses),
        valid_search_conf=resolve_search_options(settings.valid_search_conf),
        search_conf=resolve_search_options(settings.search_conf),
        inference_model=settings.inference_model or settings.checkpoint_names[0],
    )

    train_statistics = ["loss", "acc"]
    valid_statistics = ["cider_d", "loss", "acc"]
    for label, loss in get_active_losses(settings).items():
        train_statistics.append(f"loss_{label}")
        if loss.component.name not in _TRAINING_ONLY_LOSSES:
            valid_statistics.append(f"loss_{label}")
    _validate_criteria(settings, {"train": train_statistics, "valid": valid_statistics})
    if settings.inference_model not in settings.checkpoint_names:
        raise CfsrError(
            f"inference_model must be one of {', '.join(settings.checkpoint_names)}, "
            f"got {settings.inference_model!r}"
        )
    return settings


def _resolve_frontend(
    frontend: ComponentConfig | None, is_explicit: bool, encoder: ComponentConfig
) -> ComponentConfig | None:
    """Resolve the frontend. A pretrained encoder defaults to, and only accepts, its original one.

    `is_explicit` says whether the config has the key `frontend`.
    """
    weights_name = get_pretrained_name(encoder)
    if weights_name is None:
        return frontend and FRONTENDS.resolve_defaults(frontend)

    pretrained_frontends = ENCODERS.resolve_class(encoder.name).pretrained_frontends
    if weights_name not in pretrained_frontends:
        raise CfsrError(
            f"encoder_conf: pretrained must be one of {', '.join(pretrained_frontends)}, "
            f"got {weights_name!r}"
        )
    expected: ComponentConfig = pretrained_frontends[weights_name]
    if frontend is not None and (frontend.name == expected.name or not is_explicit):
        merged = ComponentConfig(expected.name, {**expected.conf, **frontend.conf})
        resolved = FRONTENDS.resolve_defaults(merged)
        if resolved == FRONTENDS.resolve_defaults(expected):
            return resolved
    raise CfsrError(
        f"{format_frontend_requirement(weights_name, expected)}; "
        "remove frontend and frontend_conf to select it"
    )


def _resolve_optimization[S: TrainerSettings](settings: S) -> S:
    """Validate and resolve `optim`, `scheduler` and the weight decay options."""
    if settings.exclude_weight_decay_conf and not settings.exclude_weight_decay:
        raise CfsrError(
            "exclude_weight_decay_conf has no effect without exclude_weight_decay; "
            "set `exclude_weight_decay: true`"
        )
    optim = _resolve_component("optim", settings.optim, optim_classes, "params")
    scheduler = settings.scheduler
    if scheduler is not None:
        scheduler = _resolve_component("scheduler", scheduler, SCHEDULER_CLASSES, "optimizer")
    return replace(settings, optim=optim, scheduler=scheduler)


def _resolve_component(
    key: str, component: ComponentConfig, classes: Mapping[str, type], injected_argument: str
) -> ComponentConfig:
    """Validate the name and arguments of an optimizer or a scheduler."""
    name = component.name.lower()
    if name not in classes:
        raise CfsrError(f"{key} must be one of {', '.join(classes)}, got {component.name!r}")
    is_builtin = name in PROGRESS_SCHEDULERS
    try:
        conf = resolve_arguments(classes[name], component.conf, [injected_argument], is_builtin)
    except CfsrError as error:
        raise CfsrError(f"{key}_conf: {error}") from error
    return ComponentConfig(name, conf if is_builtin else _omit_defaults(classes[name], conf))


def _omit_defaults(component_class: type, conf: ConfigDict) -> dict[str, Any]:
    """Remove the arguments that equal their defaults, except `lr`.

    torch adds arguments in most releases. Storing them would make experiments stale on an upgrade.
    """
    defaults = {}
    for name, parameter in inspect.signature(component_class).parameters.items():
        is_tuple = isinstance(parameter.default, tuple)  # `conf` has JSON types
        defaults[name] = list(parameter.default) if is_tuple else parameter.default
    return {
        name: value
        for name, value in conf.items()
        if name == "lr" or name not in defaults or value != defaults[name]
    }


def _validate_criteria(settings: TrainerSettings, statistics: Mapping[str, Sequence[str]]) -> None:
    """Check the model selection options against the `statistics` of "train" and "valid"."""
    criteria_by_key: dict[str, Sequence[Sequence[str]]] = {
        "best_model_criterion": settings.best_model_criterion,
        "early_stopping_criterion": [settings.early_stopping_criterion],
        "val_scheduler_criterion": [settings.val_scheduler_criterion],
    }
    for key, criteria in criteria_by_key.items():
        if not criteria or any(name not in statistics[phase] for phase, name, *_ in criteria):
            raise CfsrError(
                f"{key} must name one of these statistics: {dict(statistics)}, "
                f"got {[list(criterion) for criterion in criteria]}"
            )
    if not settings.keep_nbest_models:
        raise CfsrError("keep_nbest_models must be a positive integer, got an empty list")
