"""COCO-style JSON: a list of files, and a list of `annotations` that refer to them by id."""

from pathlib import Path
from typing import Any, TypeGuard

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.columns import find_file_name_column
from espnet_plugins.tables.table import IDENTIFIER_COLUMN, build_file_cells

FORMAT_NAME = "coco"

_FILE_LIST_KEYS = ("images", "audios", "audio", "audio samples")
_REFERENCE_KEYS = ("image_id", "audio_id")
_ID_KEYS = ("id", *_REFERENCE_KEYS)


def is_coco_document(document: Any) -> bool:
    """Return whether `document` has annotations that refer to a list of named files."""
    if not isinstance(document, dict) or not _is_object_list(document.get("annotations")):
        return False
    first_annotation = document["annotations"][0]
    return (
        any(key in first_annotation for key in _REFERENCE_KEYS)
        and not _find_file_name(first_annotation)
        and any(map(_find_file_name, _get_files(document)))
    )


def convert_annotations(path: Path, document: dict[str, Any]) -> list[dict[str, Any]]:
    """Return one entry per annotation, which has the fields of the annotation and of its file.

    Raises:
        CfsrError: If two files have the same id, or an annotation's id has no named file.
    """
    files_by_id: dict[str, dict[str, Any]] = {}
    for file in _get_files(document):
        file_id = _get_id(file, _ID_KEYS)
        if files_by_id.setdefault(file_id, file) != file:
            raise CfsrError(f"{path}: two files have the id {file_id!r}; give each its own id")
    entries = []
    for entry_number, annotation in enumerate(document["annotations"], start=1):
        file_id = _get_id(annotation, _REFERENCE_KEYS)
        file = files_by_id.get(file_id, {})
        file_name = _find_file_name(file)
        if not (file_id and file_name):
            raise CfsrError(
                f"{path}, entry {entry_number}: no file with a file_name has the id {file_id!r}; "
                "add the file or delete the annotation"
            )
        file_cells = build_file_cells(file_id, file_name)
        entries.append(file | annotation | file_cells | {IDENTIFIER_COLUMN: file_id})
    return entries


def _is_object_list(value: Any) -> TypeGuard[list[dict[str, Any]]]:
    return bool(value) and isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _get_files(document: dict[str, Any]) -> list[dict[str, Any]]:
    return next(filter(_is_object_list, map(document.get, _FILE_LIST_KEYS)), [])


def _get_id(entry: dict[str, Any], keys: tuple[str, ...]) -> str:
    return next((str(entry[key]) for key in keys if key in entry), "")


def _find_file_name(entry: dict[str, Any]) -> str:
    """Return the file name of `entry`, or "" if it has only an id."""
    key = find_file_name_column([key for key in entry if key not in _ID_KEYS and entry[key]])
    return str(entry[key]) if key else ""
