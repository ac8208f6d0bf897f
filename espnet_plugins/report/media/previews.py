"""Write previews for the pages: a small MP3 file and a spectrogram image per clip.

A preview's name is a hash of its source's path and file state, so an existing file is up to date.
Sibling experiments share previews through hard links. Each preview is then encoded and stored
once, and each assets directory can still be copied on its own.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import av
import numpy as np

from espnet_plugins.audio.feature_files import read_features
from espnet_plugins.audio.source import AudioSource
from espnet_plugins.errors import CfsrError
from espnet_plugins.report.media.spectrogram import StreamingSpectrogram, render_features_jpeg
from espnet_plugins.utils.concurrency import map_in_threads
from espnet_plugins.utils.filesystem import atomic_path, get_file_state, remove_temporary_files
from espnet_plugins.utils.hashing import hash_json

_PREVIEW_VERSION = 2
_PREVIEW_NAME_PATTERN = re.compile(r"[0-9a-f]{16}\.(?:mp3|jpg|ogg)")  # 0.1.0 wrote Ogg files
_MAX_THREAD_COUNT = 8
_SAMPLE_RATE_HZ = 32_000
# Every browser plays MP3, and seeks exactly if the bit rate is constant. Compression level 7
# disables LAME's slow noise shaping.
_MP3_OPTIONS = {"b": "48000", "compression_level": "7"}
_FEATURES_WIDTH_PIXELS = 384
_CLIP_WIDTH_PIXELS = 768
_TIMELINE_WIDTH_PIXELS = 16_384  # the maximum image width of mobile browsers


class PreviewSet:
    """The previews of one page. Register them with `add_*`, then call `write_missing`.

    Attributes:
        directory: The assets directory, <page stem>_assets, next to the page.
    """

    def __init__(self, page_path: Path, link_from_siblings: bool = False) -> None:
        """Create an empty set for the page at `page_path`.

        With `link_from_siblings`, existing previews are hard-linked from the assets directories
        of the same name in the siblings of the page's directory.
        """
        self.directory = page_path.absolute().with_name(f"{page_path.stem}_assets")
        self._page_path = page_path
        self._sibling_directories: list[Path] = []
        if link_from_siblings:
            experiments_directory = self.directory.parent.parent
            self._sibling_directories = list(experiments_directory.glob(f"*/{self.directory.name}"))
        # Each writer is keyed by the names of its output files, and is called with their paths.
        self._writers: dict[tuple[str, ...], Callable[..., None]] = {}

    def add_audio(self, source: AudioSource, has_timeline: bool = False) -> dict[str, str]:
        """Register an MP3 file and a spectrogram, which is wider if `has_timeline` is set.

        Returns:
            Their file names, under the keys "audio" and "image".

        Raises:
            CfsrError: If the source file does not exist.
        """
        max_width = _TIMELINE_WIDTH_PIXELS if has_timeline else _CLIP_WIDTH_PIXELS
        track_settings = [source.track] if source.track else []
        key = _compute_preview_key(source.path, source.span, max_width, *track_settings)
        audio_name = f"{key}.mp3"
        image_name = f"{key}.jpg"
        self._writers[(audio_name, image_name)] = partial(_write_audio_previews, source, max_width)
        return {"audio": audio_name, "image": image_name}

    def add_features(self, features_path: Path) -> dict[str, str]:
        """Register an image of a feature file, and return its name under the key "image".

        Raises:
            CfsrError: If the feature file does not exist.
        """
        image_name = f"{_compute_preview_key(features_path)}.jpg"
        self._writers[(image_name,)] = partial(_write_features_preview, features_path)
        return {"image": image_name}

    def get_paths(self) -> list[Path]:
        """Return the paths of all registered previews."""
        return [self.directory / name for names in self._writers for name in names]

    def write_missing(self) -> None:
        """Write the previews that do not exist and cannot be hard-linked, in parallel."""
        self._run_in_threads(self._write_if_missing)

    def write_readable(self) -> dict[str, str]:
        """Do as `write_missing`, but unregister the previews whose source cannot be decoded.

        Returns:
            The error message of each such preview, by its file name.
        """
        errors: dict[str, str] = {}

        def write_or_record_error(file_names: tuple[str, ...]) -> None:
            try:
                self._write_if_missing(file_names)
            except CfsrError as error:
                errors.update(dict.fromkeys(file_names, str(error)))

        self._run_in_threads(write_or_record_error)
        self._writers = {
            names: writer for names, writer in self._writers.items() if names[0] not in errors
        }
        return errors

    def find_obsolete_paths(self) -> list[Path]:
        """Return the previews that the existing page refers to, but that are not registered."""
        candidates = set(list_preview_files(self.directory)).difference(self.get_paths())
        if not (candidates and self._page_path.is_file()):
            return []
        page_text = self._page_path.read_text(encoding="utf-8", errors="replace")
        used_names = set(_PREVIEW_NAME_PATTERN.findall(page_text))
        return [path for path in candidates if path.name in used_names]

    def remove_files(self, paths: Collection[Path]) -> None:
        """Delete temporary files, the previews in `paths`, and the directory if it is empty."""
        remove_temporary_files(self.directory)
        for path in paths:
            path.unlink()
        with suppress(OSError):  # the directory is not empty
            self.directory.rmdir()

    def _run_in_threads(self, write_previews: Callable[[tuple[str, ...]], None]) -> None:
        """Create the directory, and call `write_previews` with the file names of each writer."""
        self.directory.mkdir(parents=True, exist_ok=True)
        thread_count = min(_MAX_THREAD_COUNT, os.cpu_count() or 1)
        map_in_threads(write_previews, self._writers, thread_count, "Previews")

    def _write_if_missing(self, file_names: tuple[str, ...]) -> None:
        """Run the writer of `file_names`, unless all of them can be reused."""
        if not all(map(self._reuse_file, file_names)):
            paths = [self.directory / name for name in file_names]
            self._writers[file_names](*paths)

    def _reuse_file(self, file_name: str) -> bool:
        """Try to hard-link a preview from a sibling, and return whether the preview now exists."""
        path = self.directory / file_name
        for sibling_directory in self._sibling_directories:
            # This fails if `path` exists, the target is missing or hard links are unsupported.
            with suppress(OSError):
                path.hardlink_to(sibling_directory / file_name)
                break
        return path.exists()


def list_preview_files(directory: Path) -> list[Path]:
    """Return the files in an assets directory that are named as previews are."""
    return [path for path in directory.glob("*") if _PREVIEW_NAME_PATTERN.fullmatch(path.name)]


def _compute_preview_key(source_path: Path, *settings: object) -> str:
    """Hash the source's path and file state together with the preview's `settings`."""
    if not source_path.is_file():
        raise CfsrError(f"{source_path}: no such file")
    file_state = get_file_state(source_path)
    return hash_json([_PREVIEW_VERSION, source_path.resolve(), file_state, *settings])


def _write_audio_previews(
    source: AudioSource, max_width: int, audio_path: Path, image_path: Path
) -> None:
    """Write the MP3 file and the spectrogram in a single streaming pass over `source`."""
    spectrogram = StreamingSpectrogram(max_width)
    with atomic_path(audio_path) as temporary_path, _open_mp3(temporary_path) as write_samples:
        for samples in source.stream(_SAMPLE_RATE_HZ):
            if len(samples):
                spectrogram.add_samples(samples)
                write_samples(samples)
    with atomic_path(image_path) as temporary_path:
        temporary_path.write_bytes(spectrogram.render_jpeg())


@contextmanager
def _open_mp3(path: Path) -> Iterator[Callable[[np.ndarray], None]]:
    """Open an MP3 file for writing, and yield a function that appends mono float32 samples."""
    try:
        with av.open(str(path), "w", "mp3") as container:
            stream = container.add_stream(
                "libmp3lame", _SAMPLE_RATE_HZ, _MP3_OPTIONS, layout="mono"
            )

            def write_samples(samples: np.ndarray) -> None:
                frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
                frame.sample_rate = _SAMPLE_RATE_HZ
                container.mux(stream.encode(frame))

            yield write_samples
            container.mux(stream.encode(None))  # flushes the encoder
    except av.FFmpegError as error:
        # For example, the disk is full. `atomic_path` can add the file name only to an OSError.
        raise OSError(error.errno, error.strerror) from error


def _write_features_preview(features_path: Path, image_path: Path) -> None:
    """Write an image of the features in `features_path`."""
    jpeg = render_features_jpeg(read_features(features_path), _FEATURES_WIDTH_PIXELS)
    with atomic_path(image_path) as temporary_path:
        temporary_path.write_bytes(jpeg)
