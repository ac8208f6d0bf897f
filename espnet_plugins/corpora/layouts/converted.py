"""Base classes of the layouts whose files are converted by a module of `tables.formats`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from espnet_plugins.audio.loading import AUDIO_SUFFIXES
from espnet_plugins.corpora.file_lookup import build_listed_clip, find_audio_paths
from espnet_plugins.corpora.layout import Layout, ListedClip
from espnet_plugins.corpora.layouts.sheet import SheetLayout
from espnet_plugins.corpora.precut_files import remove_source_spans
from espnet_plugins.corpora.splits import resolve_split_labels
from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.captions import TableEntry, open_caption_table, read_entries
from espnet_plugins.tables.columns import find_split_keyword
from espnet_plugins.tables.formats.audacity import get_recording_name
from espnet_plugins.tables.text_file import get_format_suffix, read_head
from espnet_plugins.utils.directory_walk import glob_user_files, walk_files

_MAX_SIGNATURE_DEPTH = 3  # path components, as in `SheetLayout`
_LABELS_DIRECTORY = re.compile(r".*(label|annotation|selection|table|txt|raven|audacity).*", re.I)


class ManifestLayout(SheetLayout):
    """One file that lists all clips, or one per split, arranged as in `SheetLayout`.

    Attributes:
        format_name: The `Table.format_name` of the layout's files.
        signature: Matches near the start of such a file, so that other corpora need no parsing.
    """

    format_name: str
    signature: re.Pattern[bytes]

    def recognises(self) -> bool:
        paths = [self.corpus]
        if self.corpus.is_dir():
            patterns = ("[!.]*/" * depth + "[!.]*" for depth in range(_MAX_SIGNATURE_DEPTH))
            paths = [path for pattern in patterns for path in glob_user_files(self.corpus, pattern)]
        candidate_paths = (path for path in paths if get_format_suffix(path) in self.table_suffixes)
        if not any(self.signature.search(read_head(path)) for path in candidate_paths):
            return False
        # If no file is valid, `clips` reports the errors.
        return not self.table_paths or any(
            open_caption_table(path).format_name == self.format_name for path in self.table_paths
        )


class LabelFileLayout(Layout):
    """Any number of label files, each beside its recordings or in a directory such as `labels`.

    Attributes:
        format_name: The name of the format, for error messages.
        signature: Matches near the start of a label file.
    """

    format_name: str
    signature: re.Pattern[bytes]

    def recognises(self) -> bool:
        return bool(self._label_paths)

    def clips(self) -> Iterator[ListedClip]:
        entries_by_directory: dict[Path, list[TableEntry]] = defaultdict(list)
        for path in self._label_paths + self._find_unrecognized_label_paths():
            audio_directory, subdirectory = self._locate_audio(path)
            for entry in read_entries(path):
                # Raven's Begin Path already has its directories.
                has_directory = len(PureWindowsPath(entry.file_name).parts) > 1
                prefix = "" if has_directory else _format_prefix(subdirectory)
                entry.file_name = prefix + entry.file_name
                entry.name = prefix + entry.name
                entry.split = entry.split or self._find_split_label(path)
                entries_by_directory[audio_directory].append(entry)
        all_entries = [entry for entries in entries_by_directory.values() for entry in entries]
        splits = resolve_split_labels(
            {entry.split: entry.location for entry in all_entries if entry.split}
        )

        # Several annotators may each have a file with the same time range.
        clips: dict[tuple[str, str], ListedClip] = {}
        for audio_directory, entries in entries_by_directory.items():
            prefix = _format_prefix(audio_directory.relative_to(self._root))
            audio_paths = find_audio_paths(entries, audio_directory, [audio_directory])
            remove_source_spans(entries, audio_paths)
            for entry, audio_path in zip(entries, audio_paths, strict=True):
                clip = build_listed_clip(entry, audio_path, splits.get(entry.split))
                clip = replace(clip, name=prefix + clip.name, captions=[])
                clips.setdefault((clip.name, entry.split), clip).captions.extend(entry.captions)
        yield from clips.values()

    @cached_property
    def _root(self) -> Path:
        """The directory that contains the label files and the audio."""
        if self.corpus.is_dir():
            return self.corpus
        directory = self.corpus.parent
        is_labels_directory = _LABELS_DIRECTORY.fullmatch(directory.name)
        has_audio = any(map(_has_audio_suffix, walk_files(directory, include_hidden=False)))
        return directory.parent if is_labels_directory and not has_audio else directory

    @cached_property
    def _text_paths(self) -> list[Path]:
        paths = [self.corpus] if self.corpus.is_file() else self._all_paths
        return [path for path in paths if path.suffix.lower() == ".txt"]

    @cached_property
    def _all_paths(self) -> list[Path]:
        return sorted(walk_files(self._root, include_hidden=False))

    @cached_property
    def _audio_directories(self) -> set[Path]:
        return {path.parent for path in self._all_paths if _has_audio_suffix(path)}

    @cached_property
    def _label_paths(self) -> list[Path]:
        return [path for path in self._text_paths if self.signature.search(read_head(path))]

    def _find_unrecognized_label_paths(self) -> list[Path]:
        """Return the other text files that are named after a recording, which must be valid too."""
        if not self._label_paths:
            raise CfsrError(f"{self.corpus}: found no .txt file in the format {self.format_name}")
        audio_paths = filter(_has_audio_suffix, self._all_paths)
        names = {name for path in audio_paths for name in (path.stem, path.name)}
        return [
            path
            for path in sorted(set(self._text_paths) - set(self._label_paths))
            if not names.isdisjoint({get_recording_name(path.stem), path.name.partition(".")[0]})
            and read_head(path).strip()
        ]

    def _locate_audio(self, label_path: Path) -> tuple[Path, Path]:
        """Return the directory to search for a label file's audio, and the audio's subdirectory."""
        if label_path.parent in self._audio_directories:
            return label_path.parent, Path()
        parts = label_path.parent.relative_to(self._root).parts
        for index in reversed(range(len(parts))):
            if _LABELS_DIRECTORY.fullmatch(parts[index]):
                return self._root.joinpath(*parts[:index]), Path(*parts[index + 1 :])
        return label_path.parent, Path()

    def _find_split_label(self, label_path: Path) -> str:
        """Return the split of a file named `test.txt` beside others, unless a recording is too."""
        stem = label_path.name.partition(".")[0]
        is_split_name = stem.isalpha() and find_split_keyword(stem) and len(self._label_paths) > 1
        audio_stems = (path.stem for path in self._all_paths if _has_audio_suffix(path))
        return stem if is_split_name and stem not in audio_stems else ""


def _has_audio_suffix(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def _format_prefix(directory: Path) -> str:
    return "".join(f"{part}/" for part in PurePosixPath(directory).parts)
