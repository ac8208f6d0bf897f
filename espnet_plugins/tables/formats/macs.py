"""The YAML file of MACS: a list of `files`, each with a `filename` and its `annotations`."""

import re
from pathlib import Path
from typing import Any

import msgspec

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.text_file import read_text

FORMAT_NAME = "macs"
YAML_SUFFIXES = (".yaml", ".yml")

# scene-city-location-segment-device.wav. The segments of a location are cut from one session.
_TAU_FILE_NAME = re.compile(r"(?:.*/)?(?P<location>[a-z_]+-[a-z]+-\d+)-\d+-[a-z]\d?\.\w+")


class _Annotation(msgspec.Struct):
    sentence: str | None


class _File(msgspec.Struct):
    filename: str
    annotations: list[_Annotation]


class _Document(msgspec.Struct):
    files: list[_File]


def read_macs_entries(path: Path) -> list[dict[str, Any]]:
    """Return one table entry per file.

    Raises:
        CfsrError: If the file is not YAML or has another structure.
    """
    from espnet_plugins.utils.yaml import read_yaml  # Slow to import, and few tables need it.

    read_text(path)  # enforces the size limit
    try:
        document = msgspec.convert(read_yaml(path), _Document)
    except msgspec.ValidationError as error:
        raise CfsrError(
            f"{path}: expected `files`, each with a `filename` and with `annotations` that have "
            f"a `sentence`, as in MACS ({error})"
        ) from error
    entries = []
    for file in document.files:
        name_match = _TAU_FILE_NAME.fullmatch(file.filename)
        entries.append(
            {
                "file_name": file.filename,
                "recording_id": name_match["location"] if name_match else None,
                "captions": [annotation.sentence for annotation in file.annotations] or None,
            }
        )
    return entries
