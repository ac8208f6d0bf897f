"""Resolve the settings of a run from its config files, its saved run and its command line."""

import logging
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from espnet_plugins.config.loading import PROXY_CONFIG_KEY, read_config
from espnet_plugins.config.merge import ConfPolicy, find_differences, merge_configs
from espnet_plugins.config.overrides import parse_overrides
from espnet_plugins.config.schema import (
    DEFAULT_BERT_MODEL,
    CaptionerSettings,
    ProxySettings,
    SettingScope,
    TrainerSettings,
)
from espnet_plugins.config.serialization import (
    ConfigDict,
    get_training_settings,
    select_known_keys,
    to_dict,
)
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.experiment import CONFIG_FILE
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.pipeline.artifacts.migration import get_format1_changed_defaults
from espnet_plugins.pipeline.experiments.initial_weights import InitialWeights
from espnet_plugins.pipeline.experiments.saved_run import ConfigSnapshot, SavedRun
from espnet_plugins.pipeline.options import RunOptions
from espnet_plugins.training.config import parse_captioner_settings, parse_proxy_settings
from espnet_plugins.training.fine_tuning import ARCHITECTURE_KEYS, parse_fine_tuning_settings
from espnet_plugins.training.phases import cap_phase_epochs

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResolvedConfig:
    """The result of `resolve_config`.

    Attributes:
        captioner: The captioner's settings.
        proxy: The proxy space's settings, or None if `model_conf.proxy_weight` is 0.
        init_model: The model to fine-tune, if any.
        saved_run: What to write to the experiment's `run.json`.
    """

    captioner: CaptionerSettings
    proxy: ProxySettings | None
    init_model: TrainedModel | None
    saved_run: SavedRun


def resolve_config(options: RunOptions, saved_run: SavedRun) -> ResolvedConfig:
    """Resolve the settings of the captioner and of the proxy space.

    Each source overrides those before it:

    1. Defaults. An experiment keeps those that it was trained with, even if a release changes
       them. With `init_model`, the architecture and the search default to that model's.
    2. The YAML file, which in turn overrides the file that it `extends`.
    3. The overrides that `--tag` restores from earlier commands' `--train_args` and options.
    4. This command's `--train_args`.
    5. This command's `--seed`, `--proxy_weight` and `--init_model`.

    Only the first two apply to the proxy space. The saved copy of a YAML file is used if the file
    has been deleted, or if the run starts after stage 7 and an edit to it would need retraining.

    Args:
        options: The options, as returned by `restore_options`.
        saved_run: The saved run, as returned by `restore_options`.

    Raises:
        CfsrError: If a config or an override is invalid. The message names the file.
    """
    if options.config_path.resolve() == (options.experiment_directory / CONFIG_FILE).resolve():
        raise CfsrError(
            f"--config {options.config_path}: stage 7 writes this file; "
            "copy it elsewhere or pass another --tag"
        )
    load_model_once = cache(InitialWeights(options).load_init_model)
    captioner, captioner_snapshot = _resolve_captioner(options, saved_run, load_model_once)

    proxy = None
    proxy_snapshot = ConfigSnapshot()
    if captioner.model_conf.proxy_weight > 0:
        path_in_config = captioner_snapshot.yaml_config.get(PROXY_CONFIG_KEY)
        proxy, proxy_snapshot = _ConfigResolver(
            path=options.get_proxy_config_path(path_in_config),
            options=options,
            settings_class=ProxySettings,
            parse=parse_proxy_settings,
            saved=saved_run.proxy,
        ).resolve()
        proxy = _use_local_bert(proxy)

    command = _get_training_command(options, saved_run)
    return ResolvedConfig(
        captioner=captioner,
        proxy=proxy,
        init_model=None if captioner.init_model is None else load_model_once(captioner.init_model),
        saved_run=SavedRun.from_options(options, command, captioner_snapshot, proxy_snapshot),
    )


def read_proxy_settings(config_path: Path) -> ProxySettings:
    """Read a proxy config outside the recipe, where there are no overrides.

    Raises:
        CfsrError: If the config is invalid.
    """
    raw_config = read_config(config_path)
    try:
        return _use_local_bert(parse_proxy_settings(raw_config))
    except CfsrError as error:
        raise CfsrError(f"{config_path}: {error}") from error


@dataclass(frozen=True, kw_only=True)
class _ConfigResolver[Settings: TrainerSettings]:
    """Resolves the config file `path`. `parse` validates a raw config and adds its defaults."""

    path: Path
    options: RunOptions
    settings_class: type[Settings]
    parse: Callable[[ConfigDict], Settings]
    saved: ConfigSnapshot
    overrides: dict[str, Any] = field(default_factory=dict)
    ignored_keys: Collection[str] = ()

    def resolve(self) -> tuple[Settings, ConfigSnapshot]:
        """Return the settings, and the snapshot to save in `run.json`."""
        yaml_config = self._read_yaml_config()
        if "cfsr_format" in yaml_config:  # an experiment's config.yaml, with all ESPnet options
            yaml_config = select_known_keys(self.settings_class, yaml_config)
        raw_config = merge_configs(
            {key: value for key, value in yaml_config.items() if key not in self.ignored_keys},
            self.overrides,
            on_component_change=ConfPolicy.DROP_IF_DISABLED,
        )
        try:
            settings = self.parse(raw_config)
            if saved_defaults := self._find_saved_defaults(raw_config, to_dict(settings)):
                settings = self.parse(raw_config | saved_defaults)
        except CfsrError as error:
            source = str(self.path)
            if self.overrides and self.options.train_args:
                source += f" with {self.options.train_args}"
            raise CfsrError(f"{source}: {error}") from error
        snapshot = ConfigSnapshot(
            path=str(self.path),
            yaml_config=yaml_config,
            overrides=self.overrides,
            raw_config=raw_config,
            settings=get_training_settings(settings),
        )
        return settings, snapshot

    def _read_yaml_config(self) -> dict[str, Any]:
        """Return the content of the config file, or its saved copy."""
        has_saved_copy = self.saved.path == str(self.path)
        if has_saved_copy and not self.path.exists():
            return self.saved.yaml_config
        yaml_config = read_config(self.path)
        is_after_training = self.options.starts_after_training
        if has_saved_copy and is_after_training and self._needs_retraining(yaml_config):
            logger.info("%s has changed since training; using the saved copy", self.path)
            return self.saved.yaml_config
        return yaml_config

    def _needs_retraining(self, yaml_config: ConfigDict) -> bool:
        """Return whether `yaml_config` differs from the saved copy in a training setting."""
        differences = find_differences(self.saved.yaml_config, yaml_config)
        changed_keys = {dotted_key.partition(".")[0] for dotted_key, _, _ in differences}
        saved_settings = self.parse(self.saved.raw_config)
        adjustable = to_dict(saved_settings, [SettingScope.DECODING, SettingScope.RUNTIME])
        return not changed_keys <= adjustable.keys()

    def _find_saved_defaults(self, raw_config: ConfigDict, resolved: ConfigDict) -> dict[str, Any]:
        """Return the saved value of each setting that is unedited but resolves differently now."""
        saved_defaults = {}
        for key, saved_value in self.saved.settings.items():
            is_unedited = all(
                raw_config.get(name) == self.saved.raw_config.get(name)
                for name in (key, key.removesuffix("_conf"))
            )
            if is_unedited and resolved.get(key, saved_value) != saved_value:
                saved_defaults[key] = saved_value
        return saved_defaults


def _resolve_captioner(
    options: RunOptions, saved_run: SavedRun, load_init_model: Callable[[str], TrainedModel]
) -> tuple[CaptionerSettings, ConfigSnapshot]:
    saved = saved_run.captioner
    if not saved.settings:
        changed_defaults = get_format1_changed_defaults(options.experiment_directory)
        saved = msgspec.structs.replace(saved, settings=changed_defaults)
    elif saved.settings.get("init_model") and "keep_init_model" not in saved.settings:
        # The experiment is older than this setting, and keeps its own vocabulary.
        saved = msgspec.structs.replace(
            saved, settings={**saved.settings, "keep_init_model": False}
        )
    overrides = _collect_overrides(options, saved.overrides)

    def parse_config(raw_config: ConfigDict) -> CaptionerSettings:
        if (model_name := raw_config.get("init_model")) is None:
            settings = parse_captioner_settings(raw_config)
        else:
            settings = parse_fine_tuning_settings(raw_config, load_init_model(str(model_name)))
        return cap_phase_epochs(settings) if "max_epoch" in overrides else settings

    ignored_keys = [PROXY_CONFIG_KEY]
    if overrides.get("init_model") and options.config is None:
        # The user did not choose this config, so its architecture yields to the model's.
        ignored_keys.extend(ARCHITECTURE_KEYS)
    return _ConfigResolver(
        path=options.config_path,
        options=options,
        settings_class=CaptionerSettings,
        parse=parse_config,
        saved=saved,
        overrides=overrides,
        ignored_keys=ignored_keys,
    ).resolve()


def _collect_overrides(options: RunOptions, saved_overrides: ConfigDict) -> dict[str, Any]:
    """Merge sources 3 to 5 of `resolve_config`."""
    overrides = merge_configs(
        saved_overrides,
        parse_overrides(CaptionerSettings, options.train_args),
        on_component_change=ConfPolicy.DROP_IF_DISABLED,
    )
    option_overrides: dict[str, Any] = {}
    if options.seed is not None:
        option_overrides["seed"] = options.seed
    if options.init_model is not None:
        option_overrides["init_model"] = options.init_model
    if options.proxy_weight is not None:
        option_overrides["model_conf"] = {"proxy_weight": options.proxy_weight}
    return merge_configs(overrides, option_overrides, on_component_change=ConfPolicy.KEEP)


def _get_training_command(options: RunOptions, saved_run: SavedRun) -> str:
    """Return the experiment's first command, followed by this one if it adds overrides."""
    command = saved_run.command if saved_run.options else options.command
    if command != options.command and options.train_args:
        return f"{command}; {options.command}"
    return command


def _use_local_bert(settings: ProxySettings) -> ProxySettings:
    """Replace the default word embedding model with the local copy in `$BERT`, if set."""
    if settings.word_embedding == DEFAULT_BERT_MODEL and os.environ.get("BERT"):
        return replace(settings, word_embedding=os.environ["BERT"])
    return settings
