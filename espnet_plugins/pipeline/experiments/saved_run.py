"""`run.json`: the options and configs of an experiment, which `--tag` restores."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import msgspec

from espnet_plugins.config.overrides import parse_overrides
from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.artifacts.training import has_weights
from espnet_plugins.pipeline.options import RunOptions
from espnet_plugins.utils.filesystem import read_json, write_json

RUN_FILE = "run.json"
_RUN_FORMAT = 1
# These apply to one command only. `train_args` is saved in parsed form, as `overrides`.
_UNSAVED_OPTIONS = ("stage", "stop_stage", "tag", "train_args", "expdir", "ngpu", "nj", "command")
# The options that are also settings, which `train_args` can set.
_SETTING_OPTIONS = ("seed", "init_model", "proxy_weight")
# The variables of db.sh. Every variable whose name ends in `_WEIGHTS` is saved too.
_SAVED_VARIABLES = ("CLOTHO_V1", "CLOTHO_V2", "BERT", "DOWNLOADS")

logger = logging.getLogger(__name__)


class ConfigSnapshot(msgspec.Struct, frozen=True, kw_only=True):
    """A config file at each step of its resolution.

    Attributes:
        path: The config file.
        yaml_config: Its content, merged with the files that it extends.
        overrides: The overrides from the command line, saved and current.
        raw_config: `yaml_config` with `overrides` applied.
        settings: `raw_config` with all defaults; only the settings that affect training.
    """

    path: str | None = None
    yaml_config: dict[str, Any] = msgspec.field(default_factory=dict, name="config")
    overrides: dict[str, Any] = msgspec.field(default_factory=dict)
    raw_config: dict[str, Any] = msgspec.field(default_factory=dict, name="stated")
    settings: dict[str, Any] = msgspec.field(default_factory=dict)


class SavedRun(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `run.json`.

    Attributes:
        command: The command line that trained the experiment.
        options: The fields of `RunOptions` that `--tag` restores.
        environment: The variables of db.sh that were set.
        captioner: The captioner's config.
        proxy: The proxy space's config; empty for a baseline.
    """

    command: str = ""
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    environment: dict[str, str] = msgspec.field(default_factory=dict)
    captioner: ConfigSnapshot = msgspec.field(default_factory=ConfigSnapshot)
    proxy: ConfigSnapshot = msgspec.field(default_factory=ConfigSnapshot)

    @classmethod
    def read(cls, experiment_directory: Path) -> Self:
        """Read an experiment's `run.json`, or return an empty instance if it has none.

        Raises:
            CfsrError: If the file is not in a supported format.
        """
        path = experiment_directory / RUN_FILE
        if not path.exists():
            return cls()
        content = read_json(path)
        stored_format = content.get("format") if isinstance(content, dict) else None
        if stored_format != _RUN_FORMAT:
            raise CfsrError(
                f"{path}: format must be {_RUN_FORMAT}, got {stored_format!r}; "
                "the file is corrupt or needs a newer release"
            )
        return msgspec.convert(content, cls)

    @classmethod
    def from_options(
        cls, options: RunOptions, command: str, captioner: ConfigSnapshot, proxy: ConfigSnapshot
    ) -> Self:
        """Capture `options`, both configs and the current values of db.sh's variables."""
        saved_options = {
            name: value for name, value in asdict(options).items() if name not in _UNSAVED_OPTIONS
        }
        environment = {
            name: value
            for name, value in os.environ.items()
            if value and (name in _SAVED_VARIABLES or name.endswith("_WEIGHTS"))
        }
        return cls(
            command=command,
            options=msgspec.to_builtins(saved_options, enc_hook=str),
            environment=environment,
            captioner=captioner,
            proxy=proxy,
        )

    def write(self, experiment_directory: Path) -> None:
        """Write `run.json` in `experiment_directory`."""
        content = {"format": _RUN_FORMAT, **msgspec.to_builtins(self)}
        write_json(experiment_directory / RUN_FILE, content)

    @contextmanager
    def restore_environment(self) -> Iterator[None]:
        """Set each saved variable within the context, if it is empty and its path still exists."""
        restored = {
            name: path
            for name, path in self.environment.items()
            if not os.environ.get(name) and Path(path).exists()
        }
        os.environ.update(restored)
        try:
            yield
        finally:
            for name in restored:
                del os.environ[name]


def restore_options(
    cli_options: Mapping[str, Any], use_saved_options: bool = True
) -> tuple[RunOptions, SavedRun]:
    """Combine the options on the command line with those that their `--tag` has saved.

    Saved options are restored only for an explicit `--tag`. Until the experiment has weights, a
    command that gives `--corpus` discards them.

    Args:
        cli_options: The fields of `RunOptions` that were given on the command line.
        use_saved_options: If false, `--tag` only names the directory, and restores nothing.

    Returns:
        The options, and the part of the experiment's `run.json` that applies to this command.
    """
    options = RunOptions(**cli_options)
    directory = options.experiment_directory
    saved_run = SavedRun.read(directory)
    is_trained = has_weights(directory)
    has_tag = use_saved_options and options.tag is not None
    has_corpus = "corpus" in cli_options

    if has_tag and saved_run.options and (is_trained or not has_corpus):
        if saved_run.command != options.command:
            logger.info("%s: restoring the options of `%s`", directory, saved_run.command)
        return _override_saved_options(saved_run, cli_options), saved_run
    if not is_trained:
        return options, SavedRun()
    if has_tag and not has_corpus:
        logger.info(
            "%s has no %s; pass the --corpus and --config that it was trained with to create it",
            directory,
            RUN_FILE,
        )
    # No option or override is restored, but the defaults that training used still apply.
    return options, SavedRun(
        command=saved_run.command,
        environment=saved_run.environment,
        captioner=_keep_only_defaults(saved_run.captioner),
        proxy=_keep_only_defaults(saved_run.proxy),
    )


def _override_saved_options(saved_run: SavedRun, cli_options: Mapping[str, Any]) -> RunOptions:
    options = msgspec.convert(saved_run.options, RunOptions, dec_hook=lambda _, text: Path(text))
    if "metrics" in cli_options:  # the saved sentence model belongs to the saved metrics
        options = replace(options, sentence_model=None)
    # A restored option would take precedence over this command's --train_args.
    overrides = parse_overrides(CaptionerSettings, cli_options.get("train_args", ""))
    overridden_keys = {*overrides, *(overrides.get("model_conf") or ())}
    superseded: dict[str, Any] = dict.fromkeys(overridden_keys.intersection(_SETTING_OPTIONS))
    return replace(options, **{**superseded, **cli_options})


def _keep_only_defaults(snapshot: ConfigSnapshot) -> ConfigSnapshot:
    """Keep the two fields from which `resolve_config` infers the defaults that training used."""
    return ConfigSnapshot(raw_config=snapshot.raw_config, settings=snapshot.settings)
