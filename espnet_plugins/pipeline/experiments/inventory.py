"""The table of `cfsr experiments`: each experiment's state, scores and distinctive settings."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from espnet_plugins.config.serialization import ConfigDict, format_value
from espnet_plugins.corpora.splits import TEST, VALID
from espnet_plugins.errors import CfsrError
from espnet_plugins.pipeline.artifacts import names
from espnet_plugins.pipeline.artifacts.manifest import MANIFEST_SUFFIX, read_manifest
from espnet_plugins.pipeline.artifacts.owned_files import get_last_epoch
from espnet_plugins.pipeline.experiments.saved_run import RUN_FILE, SavedRun
from espnet_plugins.report.tables.rendering import ResultRow, ResultTable, render_table
from espnet_plugins.utils.filesystem import read_json
from espnet_plugins.utils.locks import is_locked

_METRIC_LABELS = {"cider_d": "CIDEr-D", "spider": "SPIDEr"}
_COLUMNS = ["Experiment", "State", "Validation", "Evaluation", "Differs in"]
_CELL_INDENT_CHARACTERS = 14
_NOTE = "Scores are multiplied by 100. A setting is shown unless most experiments share its value."


def find_experiments(expdir: Path) -> list[Path]:
    """Return the experiment directories in `expdir`, including `until_epoch<N>` snapshots.

    Raises:
        CfsrError: If `expdir` is not a directory.
    """
    if not expdir.is_dir():
        raise CfsrError(f"{expdir}: no such directory")
    directories = {
        path.parent
        for parent_pattern in ("*", "*/*")
        for marker_name in (RUN_FILE, f"{names.CAPTIONER}{MANIFEST_SUFFIX}")
        for path in expdir.glob(f"{parent_pattern}/{marker_name}")
    }
    return sorted(directory for directory in directories if not directory.name.startswith("."))


def format_inventory(expdir: Path, width: int) -> str:
    """Describe each experiment and each of its other searches, in lines of `width` characters.

    The result is a Markdown table if that fits, and otherwise a paragraph for each row.

    Raises:
        CfsrError: If `expdir` is not a directory.
    """
    directories = find_experiments(expdir)
    if not directories:
        return f"{expdir} contains no experiments\n"
    descriptions = _describe_distinctive_settings([_read_settings(path) for path in directories])
    rows = []
    for directory, description in zip(directories, descriptions, strict=True):
        name = str(directory.relative_to(expdir))
        rows.append([name, _describe_state(directory), *_format_scores(directory), description])
        for suffix in _find_search_suffixes(directory):
            search = f"search {suffix.removeprefix('_')}"
            rows.append([name, "", *_format_scores(directory, suffix), search])
    table = ResultTable(_COLUMNS, {}, [ResultRow(row, []) for row in rows], notes=[])
    lines = render_table(table, "markdown").splitlines()
    if max(map(len, lines)) > width:
        lines = [line for row in rows for line in _format_paragraph(row, width)]
    return "".join(f"{line}\n" for line in [*lines, *_wrap_text(_NOTE, width)])


def _format_paragraph(row: Sequence[str], width: int) -> list[str]:
    """Return the lines for one row of the table: the name, then each non-empty cell."""
    name, *cells = row
    lines = _wrap_text(name, width)
    for heading, cell in zip(_COLUMNS[1:], cells, strict=True):
        lines += _wrap_text(cell, width, prefix=f"  {heading}:".ljust(_CELL_INDENT_CHARACTERS))
    return [*lines, ""]


def _wrap_text(text: str, width: int, prefix: str = "") -> list[str]:
    """Split `text` into lines that start with `prefix` or its indent. Empty text has no line."""
    indent = " " * len(prefix)
    return textwrap.wrap(
        text,
        max(width, len(prefix) + 1),
        initial_indent=prefix,
        subsequent_indent=indent,
        break_on_hyphens=False,
    )


def _describe_state(directory: Path) -> str:
    manifest = read_manifest(directory, names.CAPTIONER)
    last_epoch = get_last_epoch(directory)
    if is_locked(directory):
        return f"running, after epoch {last_epoch}" if last_epoch else "running"
    if manifest is None:
        return "not trained"
    if not manifest.is_complete:
        return f"stopped after epoch {last_epoch}" if last_epoch else "stopped"
    return "packed" if (directory / "model.zip").exists() else "trained"


def _find_search_suffixes(directory: Path) -> list[str]:
    """Return the suffix of each `decode_<split><suffix>` other than the first search's."""
    suffixes = {
        path.name.removeprefix(f"decode_{split}")
        for split in (VALID, TEST)
        for path in directory.glob(f"decode_{split}_*")
    }
    return sorted(suffixes)


def _format_scores(directory: Path, search_suffix: str = "") -> Iterator[str]:
    """Yield the table cells for the validation and evaluation splits."""
    for split in (VALID, TEST):
        path = directory / f"decode_{split}{search_suffix}" / "scores.json"
        scores = read_json(path) if path.exists() else {}
        formatted_scores = [
            f"{label} {100 * scores[metric]:.1f}"
            for metric, label in _METRIC_LABELS.items()
            if metric in scores
        ]
        yield ", ".join(formatted_scores) or ("scored" if scores else "")


def _read_settings(directory: Path) -> dict[str, str]:
    """Return an experiment's corpus and training settings, formatted, by their dotted keys."""
    saved_run = SavedRun.read(directory)
    settings: dict[str, object] = {}
    if saved_run.options:
        corpora = [saved_run.options["corpus"], *saved_run.options["more_corpora"]]
        settings["corpus"] = "+".join(corpora)
    if saved_run.captioner.settings:
        settings |= saved_run.captioner.settings
    elif manifest := read_manifest(directory, names.CAPTIONER):
        with suppress(CfsrError):  # for example, a custom class can no longer be imported
            settings |= manifest.get_dependencies()["settings"]
    settings["proxy"] = saved_run.proxy.settings
    return dict(_flatten_settings(settings))


def _flatten_settings(settings: ConfigDict, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", format_value(value)


def _describe_distinctive_settings(experiments: Sequence[dict[str, str]]) -> Iterator[str]:
    """Yield, for each experiment's settings, those that distinguish it as `key=value, ...`.

    A setting is distinctive if at most half of the experiments that have its key share its value,
    or if it belongs to a loss that some experiments do not have.
    """
    value_counts = Counter(item for settings in experiments for item in settings.items())
    key_counts = Counter(key for settings in experiments for key in settings)
    for settings in experiments:
        distinctive = {
            key: value
            for key, value in settings.items()
            if 2 * value_counts[key, value] <= key_counts[key]
        }
        distinctive |= {
            key: value
            for key, value in settings.items()
            if key.startswith("losses.") and key_counts[key] < len(experiments)
        }
        entries = []
        for key, value in distinctive.items():
            component, separator, _ = key.partition("_conf.")
            # A different component has different arguments, so they are not listed.
            if not (separator and component in distinctive):
                entries.append(f"{key}={value}")
        yield ", ".join(entries)
