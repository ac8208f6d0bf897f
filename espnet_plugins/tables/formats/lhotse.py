"""Lhotse manifests: cuts, or supervisions with an optional manifest of recordings."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.columns import find_file_name_column, has_caption_column
from espnet_plugins.tables.table import IDENTIFIER_COLUMN, build_file_cells

FORMAT_NAME = "lhotse"

_CUT_TYPES = ("MonoCut", "MultiCut", "Cut")  # "Cut" is the name of MonoCut before Lhotse 0.8.
_UNSUPPORTED_CUT_TYPES = ("MixedCut", "PaddingCut")
_REQUIRED_SUPERVISION_KEYS = {"id", "recording_id", "start", "duration"}
_CUSTOM_CAPTION_KEYS = ("caption", "captions", "audio_caption", "audio_captions")
_EXPORT_HINT = "write the audio to files with CutSet.save_audios"
_TIME_DECIMALS = 8  # as Lhotse rounds a sum of times


class _Source(msgspec.Struct):
    type: str
    source: Any


class _Recording(msgspec.Struct):
    id: str
    sources: list[_Source]
    duration: float | None = None
    transforms: list[dict[str, Any]] | None = None


class _Supervision(msgspec.Struct):
    id: str
    start: float  # from the start of its cut, or else of its recording
    duration: float
    recording_id: str = ""
    text: str | None = None
    custom: dict[str, Any] | None = None


class _Cut(msgspec.Struct):
    id: str
    start: float
    duration: float
    recording: _Recording
    supervisions: list[_Supervision] = []
    custom: dict[str, Any] | None = None


def is_manifest(entries: Any) -> bool:
    """Return whether the parsed content of a file is a list of cuts or of supervisions."""
    if not (isinstance(entries, list) and entries and isinstance(entries[0], dict)):
        return False
    if _is_cut(entries[0]):
        return True
    # An ordinary table may have these keys too, with its own for the file or the captions.
    other_keys = [key for key in entries[0] if key not in (*_REQUIRED_SUPERVISION_KEYS, "text")]
    is_ordinary_table = find_file_name_column(other_keys) or has_caption_column(other_keys)
    return entries[0].keys() >= _REQUIRED_SUPERVISION_KEYS and not is_ordinary_table


def convert_manifest(
    path: Path, entries: list[Any], read_json: Callable[[Path], Any]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the table entry of each supervision.

    Args:
        path: The path of the manifest.
        entries: Its cuts or supervisions.
        read_json: Parses the manifest of recordings that is beside one of supervisions.

    Raises:
        CfsrError: If an entry is malformed, or its audio is not one unmodified file.
    """
    has_cuts = _is_cut(entries[0])
    recordings = {} if has_cuts else _read_recordings(path, read_json)
    for entry_number, entry in enumerate(entries, start=1):
        location = f"{path}, entry {entry_number}"
        if has_cuts:
            yield from ((location, converted) for converted in _convert_cut(location, entry))
            continue
        supervision = _validate_entry(location, entry, _Supervision)
        file_cells = {"file_name": supervision.recording_id}
        if recording := recordings.get(supervision.recording_id):
            file_cells = _get_file_cells(location, recording)
        split_cell = {"split": entry.get("split")}
        yield location, file_cells | split_cell | _convert_supervision(supervision, 0)


def _is_cut(entry: dict[str, Any]) -> bool:
    return entry.get("type") in (*_CUT_TYPES, *_UNSUPPORTED_CUT_TYPES)


def _validate_entry[T](location: str, entry: Any, entry_type: type[T]) -> T:
    try:
        return msgspec.convert(entry, entry_type, strict=False)
    except msgspec.ValidationError as error:
        raise CfsrError(f"{location}: not a valid entry of a Lhotse manifest ({error})") from error


def _read_recordings(path: Path, read_json: Callable[[Path], Any]) -> dict[str, _Recording]:
    """Read the manifest whose name has `recordings` in place of `supervisions`, if it exists."""
    name = path.name.replace("supervisions", "recordings").removesuffix(".gz")
    candidate_paths = (path.with_name(name), path.with_name(f"{name}.gz"))
    recordings_path = next(filter(Path.is_file, candidate_paths), None)
    if recordings_path is None or "supervisions" not in path.name:
        return {}
    recordings = _validate_entry(str(recordings_path), read_json(recordings_path), list[_Recording])
    return {recording.id: recording for recording in recordings}


def _convert_cut(location: str, entry: Any) -> Iterator[dict[str, Any]]:
    """Yield an entry for each supervision, or for the cut itself if they have no captions."""
    if isinstance(entry, dict) and entry.get("type") in _UNSUPPORTED_CUT_TYPES:
        raise CfsrError(f"{location}: a {entry['type']} has no single file; {_EXPORT_HINT}")
    cut = _validate_entry(location, entry, _Cut)
    supervisions = cut.supervisions
    if _get_custom_captions(cut.custom) or not supervisions:
        supervisions = [_Supervision(cut.id, 0, cut.duration, custom=cut.custom)]
    for supervision in supervisions:
        converted = _convert_supervision(supervision, cut.start)
        if (converted["start"], converted["end"]) == (0, cut.recording.duration):
            converted |= {"start": None, "end": None}
        if len(supervisions) == 1:
            converted[f"{IDENTIFIER_COLUMN}.1"] = cut.id
        yield _get_file_cells(location, cut.recording) | converted


def _convert_supervision(supervision: _Supervision, offset_seconds: float) -> dict[str, Any]:
    start = round(offset_seconds + supervision.start, _TIME_DECIMALS)
    return {
        IDENTIFIER_COLUMN: supervision.id,
        "start": start,
        "end": round(start + supervision.duration, _TIME_DECIMALS),
        # `text` may be a transcript if the captions are in a custom field.
        "captions": _get_custom_captions(supervision.custom) or supervision.text,
    }


def _get_custom_captions(custom_fields: dict[str, Any] | None) -> Any:
    return next(filter(None, map((custom_fields or {}).get, _CUSTOM_CAPTION_KEYS)), None)


def _get_file_cells(location: str, recording: _Recording) -> dict[str, str]:
    """Return the cells that name the file of `recording`."""
    prefix = f"{location}: the recording {recording.id!r}"
    source_types = [source.type for source in recording.sources]
    if source_types != ["file"]:
        raise CfsrError(
            f"{prefix} must have one source of type file, got {source_types}; {_EXPORT_HINT}"
        )
    transform_names = [transform.get("name") for transform in recording.transforms or []]
    if any(name != "Resample" for name in transform_names):
        raise CfsrError(f"{prefix} has the transforms {transform_names}; {_EXPORT_HINT}")
    return build_file_cells(recording.id, str(recording.sources[0].source))
