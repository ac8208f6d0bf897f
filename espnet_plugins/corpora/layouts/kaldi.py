"""The Kaldi layout: data directories with `wav.scp`, `text` and optionally `segments`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from espnet_plugins.audio.loading import Span
from espnet_plugins.audio.source import AudioSource
from espnet_plugins.corpora.file_lookup import is_file
from espnet_plugins.corpora.layout import Layout, ListedClip
from espnet_plugins.corpora.splits import resolve_split_labels
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.tables.captions import validate_caption
from espnet_plugins.tables.columns import find_split_keyword
from espnet_plugins.tables.kaldi import read_kaldi_table
from espnet_plugins.tables.timestamps import parse_seconds

_PIPE_COMMAND = re.compile(r"^\||\|$")
_ARCHIVE_OFFSET = re.compile(r"\.ark:\d+$")
_END_OF_RECORDING = re.compile(r"-1(\.0*)?")  # as an end time in `segments`


class KaldiLayout(Layout):
    """One data directory, or a directory that contains one for each split."""

    def recognises(self) -> bool:
        return is_kaldi_directory(self.corpus) or any(self.corpus.glob("*/wav.scp"))

    def clips(self) -> Iterator[ListedClip]:
        if is_kaldi_directory(self.corpus):
            yield from read_kaldi_directory(self.corpus)
            return
        directories = self._find_split_directories()
        label_locations = {directory.name: str(directory) for directory in directories.values()}
        if "valid" not in directories:
            # In Kaldi, `dev` is the validation split even if the corpus has no `train`.
            label_locations = {"train": ""} | label_locations
        splits = resolve_split_labels(label_locations)
        for directory in directories.values():
            for clip in read_kaldi_directory(directory):
                yield replace(clip, split=splits[directory.name])

    def _find_split_directories(self) -> dict[str, Path]:
        """Return the data directory for each split keyword, ignoring variants like `train_sp`."""
        directories = sorted(path.parent for path in self.corpus.glob("*/wav.scp"))
        candidates_by_keyword = defaultdict(list)
        for directory in directories:
            if keyword := find_split_keyword(directory.name):
                candidates_by_keyword[keyword].append(directory)
        selected = {}
        for keyword, candidates in candidates_by_keyword.items():
            shortest = min(candidates, key=lambda directory: len(directory.name))
            if all(directory.name.startswith(shortest.name) for directory in candidates):
                selected[keyword] = shortest
        if not selected or len(selected) < len(candidates_by_keyword):
            heading = (
                f"{self.corpus}: expected one Kaldi directory each for train, dev and test. Pass "
                "one of them as --corpus, or a directory of links with those names. Found"
            )
            names = [directory.name for directory in directories]
            raise CfsrError(format_list(heading, names or ["none"]))
        return selected


def is_kaldi_directory(path: Path) -> bool:
    """Return whether `path` is a directory that contains `wav.scp`."""
    return (path / "wav.scp").is_file()


def read_kaldi_directory(directory: Path) -> list[ListedClip]:
    """Read the clips of a data directory, as `read_clips_with_utterances` does."""
    return [clip for clip, _ in read_clips_with_utterances(directory)]


def read_clips_with_utterances(directory: Path) -> list[tuple[ListedClip, list[str]]]:
    """Read each clip of a data directory, with the ids of its utterances.

    Utterances with the same file and span form one clip, which is named after the first of them.
    Without a `text` table, the clips have no captions.

    Raises:
        CfsrError: A table is invalid, or `wav.scp` contains a command or an archive offset.
    """
    sources = _read_audio_sources(directory)
    # ESPnet recipes store multiple references in text_spk1, text_spk2 and so on.
    text_paths = sorted(directory.glob("text_spk[0-9]*")) or directory.glob("text")
    text_tables = {path: read_kaldi_table(path) for path in text_paths}

    # An utterance without audio is grouped under its own id.
    utterance_groups: dict[AudioSource | str, list[str]] = defaultdict(list)
    for utterance_id in sorted(set(sources).union(*text_tables.values())):
        utterance_groups[sources.get(utterance_id, utterance_id)].append(utterance_id)

    clips = []
    for source, utterance_ids in utterance_groups.items():
        captions = [
            validate_caption(f"{path}: {utterance_id}", texts[utterance_id])
            for utterance_id in utterance_ids
            for path, texts in text_tables.items()
            if utterance_id in texts
        ]
        if isinstance(source, AudioSource):
            clip = ListedClip(utterance_ids[0], source.path, captions, span=source.span)
        else:
            clip = ListedClip(utterance_ids[0], None, captions)
        clips.append((clip, utterance_ids))
    return clips


def _read_audio_sources(directory: Path) -> dict[str, AudioSource]:
    """Return the file and span of each utterance, from `wav.scp` and `segments`."""
    recording_paths = _read_recording_paths(directory)
    segments_path = directory / "segments"
    if not segments_path.exists():
        return {recording_id: AudioSource(path) for recording_id, path in recording_paths.items()}
    sources = {}
    for utterance_id, entry in read_kaldi_table(segments_path).items():
        location = f"{segments_path}: {utterance_id!r}"
        fields = entry.split()
        if len(fields) != 3:
            raise CfsrError(f"{location} must have a recording, a start and an end, got {entry!r}")
        recording_id, start, end = fields
        if recording_id not in recording_paths:
            raise CfsrError(f"{location} is a segment of {recording_id!r}, which is not in wav.scp")
        span = _parse_span(location, start, end)
        sources[utterance_id] = AudioSource(recording_paths[recording_id], span)
    return sources


def _read_recording_paths(directory: Path) -> dict[str, Path]:
    """Return the absolute path of each recording in `wav.scp`, whether or not it exists."""
    scp_path = directory / "wav.scp"
    # A relative path starts at the recipe's directory, which is an ancestor of the data directory.
    base_directories = [
        directory.absolute(),
        *directory.absolute().parents,
        *directory.resolve().parents,
        Path.cwd(),
    ]
    paths = {}
    for recording_id, entry in read_kaldi_table(scp_path).items():
        if _PIPE_COMMAND.search(entry):
            raise CfsrError(
                f"{scp_path}: {recording_id!r} is a command, and commands are never run; "
                "convert the entries to audio files with ESPnet's format_wav_scp.sh"
            )
        if _ARCHIVE_OFFSET.search(entry):
            raise CfsrError(
                f"{scp_path}: {recording_id!r} is in an archive ({entry}); list audio files instead"
            )
        candidate_paths = (base_directory / entry for base_directory in base_directories)
        paths[recording_id] = next(filter(is_file, candidate_paths), Path(entry).absolute())
    return paths


def _parse_span(location: str, start_text: str, end_text: str) -> Span:
    """Parse the times of a segment. The end of the recording is returned as infinity."""
    start = parse_seconds(location, start_text)
    if _END_OF_RECORDING.fullmatch(end_text):
        return start, math.inf
    end = parse_seconds(location, end_text)
    if end <= start:
        raise CfsrError(f"{location} ends at {end:g} s, but must end after its start, {start:g} s")
    return start, end
