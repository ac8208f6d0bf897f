"""Expand the paths given to `cfsr caption` into named clips."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.audio.feature_files import ARRAY_SUFFIX, is_array_file
from espnet_plugins.audio.loading import is_audio_file
from espnet_plugins.audio.spooling import STDIN_NAME, STDIN_PATH, spool_if_pipe
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.excerpt import Excerpt
from espnet_plugins.utils.directory_walk import walk_files
from espnet_plugins.utils.progress import track_progress

# Python represents each byte of a file name that is not valid UTF-8 as U+DC00 plus its value.
_SURROGATE = re.compile("[\ud800-\udfff]")


class NamedClip(NamedTuple):
    """A clip and its value in the `file_name` column of the output."""

    name: str
    clip: Excerpt


@dataclass
class CaptionInputs:
    """The clips to caption, the paths that were skipped, and the errors of unreadable inputs."""

    clips: list[NamedClip] = field(default_factory=list)
    skipped_paths: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def collect_inputs(
    paths: Sequence[Path], accepts_audio: bool = True, track: int | None = None
) -> CaptionInputs:
    """Collect the clips of `paths`, which are files, pipes, directories or Kaldi directories.

    A clip is named by its file name, its path relative to the directory, or its utterance id. If
    several clips have the same name, each is prefixed with its input path. A byte that is not
    valid UTF-8 is percent-encoded.

    Args:
        paths: The inputs, in the order of the output.
        accepts_audio: Whether to search directories for audio files, or else for feature files.
        track: The number of the audio track of every clip, or None for each file's default.
    """
    inputs = CaptionInputs()
    short_names: dict[Excerpt, str] = {}
    full_names: dict[Excerpt, str] = {}
    for path in dict.fromkeys(paths):
        if path == STDIN_PATH or not path.is_dir():
            try:
                clip = Excerpt(spool_if_pipe(path))
            except CfsrError as error:
                inputs.errors.append(str(error))
                continue
            short_names[clip] = STDIN_NAME if path == STDIN_PATH else path.name
            full_names[clip] = str(clip)
            continue
        for name, clip in _list_directory_clips(path, accepts_audio, inputs):
            short_names[clip] = name
            full_names[clip] = str(path / name)
    name_counts = Counter(short_names.values())
    for clip, short_name in short_names.items():
        name = short_name if name_counts[short_name] == 1 else full_names[clip]
        inputs.clips.append(NamedClip(escape_invalid_bytes(name), replace(clip, track=track)))
    return inputs


def escape_invalid_bytes(name: str) -> str:
    """Percent-encode the bytes that are not UTF-8. Scoring reads a backslash as a separator."""
    return _SURROGATE.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def _list_directory_clips(
    directory: Path, accepts_audio: bool, inputs: CaptionInputs
) -> list[NamedClip]:
    """Return the clips of `directory`, and record skipped paths and errors in `inputs`."""
    # Deferred, since captioning single files does not need the corpus layouts.
    from espnet_plugins.corpora.layouts.kaldi import is_kaldi_directory

    if is_kaldi_directory(directory):
        clips = _list_utterances(directory, inputs)
    else:
        clips = _list_files(directory, is_audio_file if accepts_audio else _is_feature_file, inputs)
    if not clips:
        expected_content = "audio" if accepts_audio else f"{ARRAY_SUFFIX} files"
        inputs.errors.append(f"{directory}: contains no {expected_content}")
    return clips


def _is_feature_file(path: Path) -> bool:
    """Return whether `path` is a feature file, and not the macOS metadata file of one."""
    return is_array_file(path) and not path.name.startswith("._")


def _list_utterances(directory: Path, inputs: CaptionInputs) -> list[NamedClip]:
    """Return the utterances of a Kaldi data directory, and record errors in `inputs`."""
    from espnet_plugins.corpora.layouts.kaldi import read_kaldi_directory

    try:
        utterances = read_kaldi_directory(directory)
    except CfsrError as error:
        inputs.errors.append(str(error))
        return []
    clips = []
    for utterance in utterances:
        if utterance.path:
            clips.append(NamedClip(utterance.name, Excerpt(utterance.path, utterance.span)))
        else:
            inputs.errors.append(f"{directory}: {utterance.name!r} has a caption but no audio")
    return clips


def _list_files(
    directory: Path, is_input_file: Callable[[Path], bool], inputs: CaptionInputs
) -> list[NamedClip]:
    """Return the input files below `directory`, and record the rest in `inputs`."""

    def record_error(error: OSError) -> None:
        inputs.errors.append(f"{error.filename}: cannot be read ({error.strerror})")

    def record_duplicate(duplicate: Path, original: Path) -> None:
        inputs.skipped_paths.append(f"{duplicate} (the same directory as {original})")

    def record_system_path(path: Path) -> None:
        inputs.skipped_paths.append(f"{path} (trash or system data)")

    paths = walk_files(
        directory,
        include_hidden=True,
        symlinks_last=True,
        on_error=record_error,
        on_duplicate=record_duplicate,
        on_system_path=record_system_path,
    )
    clips = []
    for path in track_progress(sorted(paths), "Scanning files"):
        if is_input_file(path):
            clips.append(NamedClip(path.relative_to(directory).as_posix(), Excerpt(path)))
        else:
            inputs.skipped_paths.append(str(path))
    return clips
