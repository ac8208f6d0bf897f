"""The record of the audio that a model was trained on, and its recovery for earlier releases."""

import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePath
from typing import Literal

import msgspec

from espnet_plugins.corpora.data_directory import CLIPS_FILE, PreparedClip, read_prepared_clips
from espnet_plugins.corpora.file_lookup import is_file
from espnet_plugins.corpora.identity import AudioIdentity
from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.splits import SPLITS
from espnet_plugins.corpora.validation import get_audio_identity, inspect_clips
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.tables.kaldi import read_kaldi_table
from espnet_plugins.utils.filesystem import read_json
from espnet_plugins.utils.hashing import hash_file
from espnet_plugins.utils.yaml import read_yaml

TRAINING_AUDIO_FILE = "training_audio.json"  # in an experiment directory and in a packed model

_MAX_RECORD_BYTES = 512 * 2**20
_MAX_EXPERIMENT_DEPTH = 3  # below the recipe directory, as in exp/<tag>/until_epoch<N>
_FEATURES_TABLE = "inputs/train_feats.scp"


class TrainingAudio(msgspec.Struct, frozen=True):
    """The training audio of a model. The field names are stored in `training_audio.json`.

    Attributes:
        format: The version of the file.
        clips: The clips of the model's own training split.
        inherited_clips: The training clips of the models that it was initialized from.
        is_complete: False if some of that audio is unknown, or known only by its samples' hash.
    """

    format: Literal[1]
    clips: list[AudioIdentity]
    inherited_clips: list[AudioIdentity]
    is_complete: bool

    @property
    def all_clips(self) -> list[AudioIdentity]:
        """The distinct own and inherited clips."""
        return list(dict.fromkeys(self.clips + self.inherited_clips))

    def serialize(self) -> bytes:
        """Return the content of `training_audio.json`."""
        return msgspec.json.encode(self)


def build_training_audio(
    clips: Iterable[AudioIdentity],
    initial_models: Iterable[TrainingAudio] = (),
    is_complete: bool = True,
) -> TrainingAudio:
    """Return the record of a model that is trained on `clips`, starting from `initial_models`."""
    inherited_clips = []
    for initial_model in initial_models:
        inherited_clips += initial_model.all_clips
        is_complete = is_complete and initial_model.is_complete
    return TrainingAudio(1, list(clips), inherited_clips, is_complete)


def collect_training_audio(model: TrainedModel) -> TrainingAudio:
    """Return the training audio of `model`. An ensemble inherits that of all its members.

    Raises:
        CfsrError: If a record is corrupt or has a newer format.
    """
    sources = dict.fromkeys(member.source for member in model.list_members())
    records = [find_training_audio(source) for source in sources]
    if len(records) == 1:
        return records[0]
    merged = build_training_audio([], records)
    return msgspec.structs.replace(merged, inherited_clips=merged.all_clips)


def find_training_audio(weights_path: Path) -> TrainingAudio:
    """Return the training audio of a packed model, or of a checkpoint in an experiment directory.

    Releases up to 0.2.0 stored no record, so it is recovered from their experiment directories.
    The result is empty and incomplete if the audio is unknown.

    Raises:
        CfsrError: If the record is corrupt or has a newer format.
    """
    if weights_path.is_relative_to(Path(__file__).parent):
        return build_training_audio([])  # The bundled captioner was trained on tags.
    if weights_path.suffix != ".pth":
        if record := _read_packed_record(weights_path):
            return record
        if not _is_packed_by_experiment(weights_path):
            return build_training_audio([], is_complete=False)
    directory = weights_path.parent
    return read_training_audio(directory) or _recover_training_audio(directory.resolve())


def read_training_audio(experiment_directory: Path) -> TrainingAudio | None:
    """Return the record in `experiment_directory`, or None if it has none.

    Raises:
        CfsrError: If the file is not such a record, or has a newer format.
    """
    path = experiment_directory / TRAINING_AUDIO_FILE
    return _parse_record(path, path.read_bytes()) if path.exists() else None


def _parse_record(path: Path, content: bytes) -> TrainingAudio:
    try:
        return msgspec.json.decode(content, type=TrainingAudio)
    except msgspec.DecodeError as error:
        raise CfsrError(
            f"{path}: expected a record of training audio in format 1 ({error}); "
            "the file is corrupt, was not written by cfsr or needs a newer release"
        ) from error


def _read_packed_record(path: Path) -> TrainingAudio | None:
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        if TRAINING_AUDIO_FILE not in archive.namelist():
            return None
        try:
            with archive.open(TRAINING_AUDIO_FILE) as member:
                content = member.read(_MAX_RECORD_BYTES)
        except zipfile.BadZipFile as error:
            raise CfsrError(f"{path}: corrupt ({error})") from error
    return _parse_record(path / TRAINING_AUDIO_FILE, content)


def _is_packed_by_experiment(path: Path) -> bool:
    """Return whether stage 10 of the experiment in the same directory wrote the archive `path`."""
    manifest_path = path.with_name("model.made_from.json")
    if not (path.is_file() and manifest_path.is_file()):
        return False
    return hash_file(path) in (read_json(manifest_path)["files"] or {}).values()


def _recover_training_audio(directory: Path) -> TrainingAudio:
    """Rebuild the record from the experiment's table of features and its recipe's data."""
    if not (directory / _FEATURES_TABLE).is_file():
        return build_training_audio([], is_complete=False)
    config = read_yaml(directory / "config.yaml")
    # Each feature file is named after the hash of its clip's samples.
    array_paths = read_kaldi_table(directory / _FEATURES_TABLE)
    content_by_id = {clip_id: PurePath(path).stem for clip_id, path in array_paths.items()}
    content_hashes = set(content_by_id.values())
    # Format 1 hashed lossy files differently, so its clips are found by id.
    is_format1 = config.get("cfsr_format") == 1
    clips = [
        clip
        for clip in _read_recipe_clips(directory)
        if clip.content in content_hashes or (is_format1 and clip.id in content_by_id)
    ]

    identities = dict.fromkeys(map(AudioIdentity, content_by_id.values()))
    unidentified_hashes = set(content_hashes)
    for clip, identity in _identify_clips(clips):
        if is_format1 or identity.content == clip.content:
            identities[identity] = None
            unidentified_hashes -= {clip.content, content_by_id.get(clip.id)}
    initial_models = []
    if init_model := config.get("init_model"):
        initial_models.append(_recover_initial_audio(directory, init_model))
    return build_training_audio(identities, initial_models, is_complete=not unidentified_hashes)


def _read_recipe_clips(experiment_directory: Path) -> Iterator[PreparedClip]:
    """Yield the clips in each data directory of the recipe that contains the experiment."""
    datadir = "data"
    with suppress(OSError, LookupError, ValueError):
        datadir = read_json(experiment_directory / "run.json")["options"]["datadir"]
    for recipe_directory in experiment_directory.parents[1:_MAX_EXPERIMENT_DEPTH]:
        for split in SPLITS:
            for path in sorted((recipe_directory / datadir).glob(f"*/{split}/{CLIPS_FILE}")):
                for clip in read_prepared_clips(path.parent):
                    yield replace(clip, path=_relocate_file(Path(clip.path), recipe_directory))


def _relocate_file(path: Path, recipe_directory: Path) -> str:
    """Return `path`, or its new location if it has been moved along with the recipe directory."""
    tails = (path.parts[start:] for start in range(1, len(path.parts)))
    moved_paths = (recipe_directory.joinpath(*tail) for tail in tails)
    return str(next(filter(is_file, chain([path], moved_paths)), path))


def _identify_clips(clips: list[PreparedClip]) -> Iterator[tuple[PreparedClip, AudioIdentity]]:
    """Yield each clip with its complete identity, reading its file if stage 1 stored none."""
    unread_clips = []
    for clip in clips:
        if clip.file_hash or clip.feature_size:
            yield clip, clip.identity
        elif is_file(Path(clip.path)):
            unread_clips.append((clip, ListedClip(clip.name, Path(clip.path), [], span=clip.span)))
    metadata, _ = inspect_clips(listed_clip for _, listed_clip in unread_clips)
    for clip, listed_clip in unread_clips:
        if listed_clip.audio_source in metadata:
            yield clip, get_audio_identity(listed_clip, metadata)


def _recover_initial_audio(experiment_directory: Path, init_model: str) -> TrainingAudio:
    """Return the training audio of `init_model`, a name or a path in the recipe directory."""
    if init_model.partition(":")[0] == "base":
        return build_training_audio([])
    for recipe_directory in experiment_directory.parents[1:_MAX_EXPERIMENT_DEPTH]:
        path = (recipe_directory / init_model).resolve()
        weights_path = path / "latest.pth" if path.is_dir() else path
        if path.exists() and weights_path.parent != experiment_directory:
            return find_training_audio(weights_path)
    return build_training_audio([], is_complete=False)
