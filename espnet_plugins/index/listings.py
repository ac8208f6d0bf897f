"""The clips of each input of a job, with the keys that identify their content."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.audio.spooling import SpooledPath
from espnet_plugins.corpora.layouts.kaldi import is_kaldi_directory
from espnet_plugins.errors import CfsrError
from espnet_plugins.index.database import IndexDatabase
from espnet_plugins.index.file_hashes import HashedFile, hash_files
from espnet_plugins.index.roots import RootKind
from espnet_plugins.inference.caption_inputs import CaptionInputs, collect_inputs
from espnet_plugins.inference.excerpt import Excerpt
from espnet_plugins.utils.hashing import hash_json


class ListedClip(NamedTuple):
    """A readable clip.

    Attributes:
        member: Its path below its listing's directory, or its utterance id.
        clip: Its file, span and track.
        file: The hash of its file.
        key: Equal for clips with equal content, span and track, wherever they are.
    """

    member: str
    clip: Excerpt
    file: HashedFile
    key: str


@dataclass(frozen=True)
class Listing:
    """The readable clips of one input.

    Attributes:
        directory: The input as it was given, or its parent if it is a file.
        kind: The kind of input, or None for a pipe, which has no location.
        clips: The clips, in the order of the output.
        unreadable_members: The members whose file could not be read.
    """

    directory: Path
    kind: RootKind | None
    clips: list[ListedClip]
    unreadable_members: list[str]


def list_inputs(
    database: IndexDatabase, paths: Sequence[Path], accepts_audio: bool, track: int | None
) -> tuple[list[Listing], CaptionInputs]:
    """List and hash the clips of `paths`. The last three arguments are those of `collect_inputs`.

    Returns:
        A listing for each input that has a readable clip, and a `CaptionInputs` with the skipped
        paths and the errors, but no clips.
    """
    inputs_by_path = {
        path: collect_inputs([path], accepts_audio, track) for path in dict.fromkeys(paths)
    }
    file_paths = [clip.path for inputs in inputs_by_path.values() for _, clip in inputs.clips]
    outcomes = hash_files(database, dict.fromkeys(file_paths))

    listings = []
    problems = CaptionInputs()
    for path, inputs in inputs_by_path.items():
        problems.errors += inputs.errors
        problems.skipped_paths += [
            text for text in inputs.skipped_paths if not database.is_own_file(Path(text))
        ]
        kind = _detect_kind(path, inputs)
        directory = path if kind in (RootKind.TREE, RootKind.KALDI) else path.parent
        is_named_by_path = kind in (RootKind.TREE, RootKind.FILES)
        listing = Listing(directory, kind, [], [])
        for name, clip in inputs.clips:
            member = clip.path.relative_to(directory).as_posix() if is_named_by_path else name
            outcome = outcomes[clip.path]
            if isinstance(outcome, CfsrError):
                problems.errors.append(str(outcome))
                listing.unreadable_members.append(member)
            else:
                key = _build_clip_key(clip, outcome)
                listing.clips.append(ListedClip(member, clip, outcome, key))
        # An unmounted drive is an empty directory, whose files must not count as deleted.
        if listing.clips:
            listings.append(listing)
    return listings, problems


def _detect_kind(path: Path, inputs: CaptionInputs) -> RootKind | None:
    """Return the kind of the input `path`, whose clips are `inputs`, or None for a pipe."""
    if inputs.clips and isinstance(inputs.clips[0].clip.path, SpooledPath):
        return None
    if not path.is_dir():
        return RootKind.FILES
    return RootKind.KALDI if is_kaldi_directory(path) else RootKind.TREE


def _build_clip_key(clip: Excerpt, file: HashedFile) -> str:
    """Return the key of a clip. The suffix selects the decoder of a file without a header."""
    return hash_json([file.content_hash, clip.path.suffix.lower(), clip.span, clip.track])
