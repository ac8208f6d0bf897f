"""The Python API for captioning an archive into an index."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from espnet_plugins.errors import CfsrError
from espnet_plugins.index.job import IndexJob
from espnet_plugins.inference.results import ScoredCaption, Segment

if TYPE_CHECKING:
    from espnet_plugins.inference.audio2text import Audio2Text

type _PathLike = str | os.PathLike[str]


class IndexedClip(NamedTuple):
    """One clip of an archive.

    Attributes:
        file_name: Its name in the index.
        path: Its file.
        captions: Its captions, best first.
        segments: Its timed captions. Empty unless they were requested or the clip is long.
    """

    file_name: str
    path: Path
    captions: list[ScoredCaption]
    segments: list[Segment]


@dataclass(frozen=True)
class IndexUpdate:
    """The result of `update_index`.

    Attributes:
        clips: Every readable clip of the inputs, whether it was captioned now or earlier.
        captioned_count: The number of clips that the model had to caption.
        removed_names: The clips that have left the index, since their files are gone.
        skipped_paths: The files and directories that have nothing to caption.
        errors: A message for each input that could not be captioned.
    """

    clips: list[IndexedClip]
    captioned_count: int
    removed_names: list[str]
    skipped_paths: list[str]
    errors: list[str]


def update_index(
    index: _PathLike,
    audio: _PathLike | Iterable[_PathLike],
    model: "str | Path | Audio2Text" = "base",
    *,
    segments: bool = False,
    track: int | None = None,
    **model_options: Any,
) -> IndexUpdate:
    """Caption the new and changed clips of `audio` into an index, as `cfsr caption --index` does.

    Args:
        index: The index file, which is created if it does not exist.
        audio: One or more files, directories or Kaldi data directories.
        model: A loaded model, or a model's name or path, which is loaded only if it is needed.
        segments: Whether to compute timed captions for short clips too.
        track: The number of the audio track, from 1, or None for each file's default.
        **model_options: The options of `Audio2Text.from_pretrained`, such as `style`.

    Raises:
        CfsrError: If the model cannot be loaded, or `index` is not a writable index. An unreadable
            input is listed in `errors` instead.
    """
    if model_options and not isinstance(model, str | Path):
        raise CfsrError(
            f"a loaded model takes no options, got {', '.join(model_options)}; "
            "pass them to Audio2Text.from_pretrained"
        )
    paths = [Path(audio)] if isinstance(audio, str | os.PathLike) else list(map(Path, audio))
    job = IndexJob(Path(index), model, model_options, segments)
    inputs = job.collect_inputs(paths, track)
    clips = []
    for (name, clip), result in zip(inputs.clips, job.compute_results(), strict=True):
        if isinstance(result, CfsrError):
            inputs.errors.append(str(result))
        else:
            clips.append(IndexedClip(name, clip.path, result.captions, result.segments))
    return IndexUpdate(
        clips, job.captioned_count, job.removed_names, inputs.skipped_paths, inputs.errors
    )
