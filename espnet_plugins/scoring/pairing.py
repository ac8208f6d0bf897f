"""Pair predictions with references, across file formats and clip naming conventions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from espnet_plugins.corpora.layouts.kaldi import is_kaldi_directory, read_clips_with_utterances
from espnet_plugins.corpora.name_matching import match_names
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.tables.captions import (
    TableEntry,
    index_entries_by_name,
    name_entries_by_file,
    read_entries,
    read_predictions,
    validate_caption,
)
from espnet_plugins.tables.kaldi import read_kaldi_table

_MAX_NAMES_IN_ERROR = 10
_TIME_SUFFIX = re.compile(r"@[\d.-]+$")  # as in a.wav@0-10


@dataclass(frozen=True)
class CaptionPairs:
    """References and predictions, both keyed by the references' clip names and in their order.

    `skipped_count` is the number of clips that have references but no prediction.
    """

    references: dict[str, list[str]]
    predictions: dict[str, str]
    skipped_count: int


def read_caption_pairs(
    references_path: Path, predictions_path: Path, skip_missing: bool = False
) -> CaptionPairs:
    """Read references and predictions, and match their clip names.

    Args:
        references_path: A table, a JSON file, or a Kaldi `text` file or data directory.
        predictions_path: A file in any of the same formats.
        skip_missing: Whether to skip the clips that have no prediction.

    Raises:
        CfsrError: If a file is invalid, a name is ambiguous, a prediction has no references, or
            a clip has no prediction and `skip_missing` is false.
    """
    reference_entries = _read_reference_entries(references_path)
    if text_path := _find_kaldi_text(predictions_path):
        predictions = read_kaldi_table(text_path, allow_empty_values=True)
    else:
        predictions = read_predictions(predictions_path)
    _adopt_prediction_names(reference_entries, predictions)
    entries = index_entries_by_name(reference_entries)
    matches = _match_clip_names(entries, predictions)

    # A recipe with one utterance per caption decodes a clip once for each of its utterances.
    used_names = set(matches.values())
    for name, prediction_name in matches.items():
        for alias in entries[name].aliases:
            if predictions.get(alias) == predictions[prediction_name]:
                used_names.add(alias)
    missing_names = [name for name in entries if name not in matches]
    extra_names = [name for name in predictions if name not in used_names]
    is_incomplete = bool(missing_names) and not skip_missing
    if extra_names or is_incomplete or not matches:
        details = []
        if missing_names:
            details.append(_format_names("missing", missing_names))
        if extra_names:
            details.append(_format_names("extra", extra_names))
        if is_incomplete:
            details.append("pass --skip_missing to skip the missing clips")
        heading = f"{predictions_path}: clips do not match those of {references_path}"
        raise CfsrError(format_list(heading, details))

    paired_names = [name for name in entries if name in matches]
    return CaptionPairs(
        references={name: entries[name].captions for name in paired_names},
        predictions={name: predictions[matches[name]] for name in paired_names},
        skipped_count=len(missing_names),
    )


def _adopt_prediction_names(entries: Sequence[TableEntry], predictions: Mapping[str, str]) -> None:
    """Rename `entries` if the predictions use the format's ids, or file names without times."""
    identifiers = {identifier for entry in entries for identifier in entry.identifiers}
    if identifiers.issuperset(predictions):
        for entry in entries:
            entry.aliases = [name for name in entry.identifiers if name in predictions]
            entry.name = next(iter(entry.aliases or entry.identifiers), entry.name)
            entry.file_name = entry.name
    elif not any(_TIME_SUFFIX.search(name) for name in predictions):
        name_entries_by_file(entries)


def _match_clip_names(
    entries: Mapping[str, TableEntry], predictions: Mapping[str, str]
) -> dict[str, str]:
    """Map each reference name to its prediction's name. Exact matches take precedence."""
    matches = {name: name for name in entries if name in predictions}
    queries = [(name, entry) for name, entry in entries.items() if name not in predictions]
    if queries:
        candidates = [name for name in predictions if name not in entries]
        for (name, _), match in zip(queries, match_names(queries, candidates), strict=True):
            if match:
                matches[name] = match
    return matches


def _read_reference_entries(path: Path) -> list[TableEntry]:
    """Read references in any format. A Kaldi directory's utterances are grouped by clip."""
    text_path = _find_kaldi_text(path)
    if text_path is None:
        return read_entries(path)
    location = str(text_path)
    entries = []
    if text_path.name != "text" or not is_kaldi_directory(text_path.parent):
        for name, caption in read_kaldi_table(text_path).items():
            captions = [validate_caption(f"{location}: {name}", caption)]
            entries.append(TableEntry(location, name, name, captions=captions))
        return entries
    for clip, utterance_ids in read_clips_with_utterances(text_path.parent):
        if not clip.captions:
            raise CfsrError(f"{location}: {clip.name!r} has no caption")
        aliases = list(utterance_ids[1:])
        if clip.path and not clip.span:
            aliases.append(clip.path.stem)
        entries.append(
            TableEntry(location, clip.name, clip.name, captions=clip.captions, aliases=aliases)
        )
    return entries


def _find_kaldi_text(path: Path) -> Path | None:
    """Return the Kaldi `text` file that `path` refers to, or None for another format."""
    if path.is_dir():
        return path / "text"
    return path if path.name == "text" or path.suffix == ".text" else None


def _format_names(label: str, names: Sequence[str]) -> str:
    """Format a count and the first few names, such as "2 missing: 'a.wav', 'b.wav'"."""
    first_names = ", ".join(map(repr, names[:_MAX_NAMES_IN_ERROR]))
    ellipsis = ", ..." if len(names) > _MAX_NAMES_IN_ERROR else ""
    return f"{len(names)} {label}: {first_names}{ellipsis}"
