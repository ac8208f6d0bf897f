"""Read and write origin.json, which records how a directory's predictions were produced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from espnet_plugins.audio.source import AudioSource
from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import read_json, write_json

PROVENANCE_FILE = "origin.json"


@dataclass(frozen=True)
class Provenance:
    """The information that a report needs in addition to the scores.

    Attributes:
        metadata: Descriptions of the corpus, model, search and command, by display label.
        chosen_epochs: The epoch of the decoded checkpoint, or several if they were averaged.
        audio_sources: Each clip's audio, by clip name.
        notes: Warnings to display at the top of a page.
    """

    metadata: Mapping[str, str] = field(default_factory=dict)
    chosen_epochs: Sequence[int] = ()
    audio_sources: Mapping[str, AudioSource] = field(default_factory=dict)
    notes: Sequence[str] = ()


class _StoredAudioSource(msgspec.Struct):
    """The schema of one clip's audio in origin.json."""

    path: str
    span: tuple[float, float] | None = None


class _StoredProvenance(msgspec.Struct):
    """The schema of origin.json. Every key is optional, so a changed key would read as empty."""

    metadata: dict[str, str] = msgspec.field(default_factory=dict, name="facts")
    chosen_epochs: Sequence[int] = ()
    audio_sources: dict[str, _StoredAudioSource] = msgspec.field(
        default_factory=dict, name="sounds"
    )
    notes: Sequence[str] = ()


def write_provenance(directory: Path, provenance: Provenance) -> Path:
    """Write origin.json in `directory`, with absolute audio paths, and return its path."""
    audio_sources = {
        name: _StoredAudioSource(str(source.path.absolute()), source.span)
        for name, source in provenance.audio_sources.items()
    }
    stored = _StoredProvenance(
        dict(provenance.metadata), provenance.chosen_epochs, audio_sources, provenance.notes
    )
    path = directory / PROVENANCE_FILE
    write_json(path, msgspec.to_builtins(stored))
    return path


def read_provenance(directory: Path) -> Provenance:
    """Read origin.json in `directory`. Return an empty `Provenance` if the file is missing.

    Raises:
        CfsrError: If the file is corrupt.
    """
    path = directory / PROVENANCE_FILE
    if not path.is_file():
        return Provenance()
    try:
        stored = msgspec.convert(read_json(path), _StoredProvenance)
    except msgspec.ValidationError as error:
        raise CfsrError(f"{path}: corrupt ({error}); delete it") from error
    audio_sources = {
        name: AudioSource(Path(source.path), source.span)
        for name, source in stored.audio_sources.items()
    }
    return Provenance(stored.metadata, stored.chosen_epochs, audio_sources, stored.notes)


def format_component(name: str, settings: Mapping[str, object]) -> str:
    """Format a component and its settings, such as "gru (hidden_size 512, dropout_rate 0.1)"."""
    details = ", ".join(f"{key} {value}" for key, value in settings.items())
    return f"{name} ({details})" if details else name


def add_chosen_epochs(metadata: Mapping[str, str], epochs: Sequence[int]) -> dict[str, str]:
    """Return a copy of `metadata` with a "Chosen epoch" entry, unless `epochs` is empty."""
    if not epochs:
        return dict(metadata)
    text = ", ".join(map(str, sorted(epochs)))
    return {**metadata, "Chosen epoch": f"the average of {text}" if len(epochs) > 1 else text}
