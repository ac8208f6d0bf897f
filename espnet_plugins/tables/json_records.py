"""Conversion of JSON caption files to flat records of strings, for the table reader."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.formats import coco, lhotse
from espnet_plugins.tables.table import Row
from espnet_plugins.tables.text_file import get_format_suffix, read_text

JSON_SUFFIXES = (".json", ".jsonl")

# Top-level keys under which common data sets and tools store their entries.
_COLLECTION_KEYS = ("data", "annotations", "audios", "predictions")
# Keys that contain the text of a nested object, which is a caption or an audio file.
_TEXT_KEYS = ("caption", "text", "tokens", "path")
_WAVCAPS_AUDIO_PLACEHOLDER = "wav_path"  # the literal value of "audio" in WavCaps' entries


def read_json_records(path: Path) -> tuple[list[Row], str]:
    """Read a JSON or JSON Lines file as one flat record per entry.

    A JSON file contains a list of objects, or an object that maps file names to entries or to
    captions. Either may be nested under one of `_COLLECTION_KEYS`. A JSON Lines file contains one
    object per line. COCO-style files and Lhotse manifests are converted to such entries.

    Returns:
        The records, and the value of `Table.format_name`.

    Raises:
        CfsrError: If the JSON is invalid, has a duplicate key, or has another structure.
    """
    document = _read_document(path)
    if coco.is_coco_document(document):
        return flatten_entries(path, coco.convert_annotations(path, document)), coco.FORMAT_NAME
    if lhotse.is_manifest(document):
        located_entries = lhotse.convert_manifest(path, document, _read_document)
        records = [Row(location, _flatten_entry(entry)) for location, entry in located_entries]
        return records, lhotse.FORMAT_NAME
    entries = _extract_entries(document)
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise CfsrError(
            f"{path}: expected a list of objects, or an object with one key for each clip"
        )
    return flatten_entries(path, entries), ""


def flatten_entries(path: Path, entries: list[dict[str, Any]]) -> list[Row]:
    """Convert the entries of the file `path` to numbered records of strings."""
    return [
        Row(f"{path}, entry {entry_number}", _flatten_entry(entry))
        for entry_number, entry in enumerate(entries, start=1)
    ]


def _read_document(path: Path) -> Any:
    """Parse a JSON file, or a JSON Lines file as a list."""
    text = read_text(path)
    if get_format_suffix(path) != ".jsonl":
        return _parse_json(str(path), text)
    return [
        _parse_json(f"{path}, line {line_number}", line)
        for line_number, line in enumerate(text.split("\n"), start=1)
        if line.strip()
    ]


def _parse_json(location: str, text: str) -> Any:
    """Parse `text`, rejecting duplicate keys."""
    try:
        return json.loads(text, object_pairs_hook=_build_object_with_unique_keys)
    except (ValueError, RecursionError) as error:
        raise CfsrError(f"{location}: not valid JSON ({error})") from error


def _build_object_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dictionary, or raise `ValueError` if a key is repeated."""
    json_object = dict(pairs)
    if len(json_object) < len(pairs):
        repeated_key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {repeated_key!r} is repeated")
    return json_object


def _extract_entries(document: Any) -> Any:
    """Unwrap a top-level collection, and convert a mapping by file name to a list of entries."""
    if isinstance(document, dict):
        for key in _COLLECTION_KEYS:
            if isinstance(document.get(key), list | dict):
                document = document[key]
                break
    if not isinstance(document, dict):
        return document
    return [
        (value if isinstance(value, dict) else {"caption": value}) | {"file_name": file_name}
        for file_name, value in document.items()
    ]


def _flatten_entry(entry: dict[str, Any]) -> dict[str, str]:
    """Convert each value to text. A list fills the columns `key`, `key.1`, `key.2` and so on."""
    if entry.get("audio") == _WAVCAPS_AUDIO_PLACEHOLDER:
        # The other fields of a WavCaps entry describe the source web page.
        entry = {"file_name": entry.get("id"), "caption": entry.get("caption")}
    record = {}
    for key, value in entry.items():
        items = value if isinstance(value, list) else [value]
        for index, item in enumerate(items):
            column = f"{key}.{index}" if index else key
            record[column] = _convert_to_text(item)
    return record


def _convert_to_text(value: Any) -> str:
    """Return `value` as a string. An object gives its first `_TEXT_KEYS` field, and null ""."""
    if isinstance(value, dict):
        value = next((value[key] for key in _TEXT_KEYS if key in value), None)
    return "" if value is None else str(value)
