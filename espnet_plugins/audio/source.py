"""A reference to an audio file, or to a time span in one."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from espnet_plugins.audio.loading import Span, read_audio, read_header_duration, stream_audio


@dataclass(frozen=True)
class AudioSource:
    """An audio file, or a time span in it.

    Attributes:
        path: The path of the file.
        span: The start and end in seconds, or None for the entire file.
        track: The number of the audio track, from 1, or None for the file's default track.
    """

    path: Path
    span: Span | None = None
    track: int | None = None

    def __str__(self) -> str:
        return f"{self._get_path()}"

    def read(self, sample_rate: int) -> np.ndarray:
        """Return the mono waveform `(samples,)` at `sample_rate`. See `read_audio`."""
        return read_audio(self._get_path(), sample_rate, span=self.span, track=self.track)

    def stream(self, sample_rate: int, skip_silent_channels: bool = False) -> Iterator[np.ndarray]:
        """Yield the mono waveform at `sample_rate` in blocks `(samples,)`. See `stream_audio`."""
        return stream_audio(
            self._get_path(),
            sample_rate,
            span=self.span,
            track=self.track,
            skip_silent_channels=skip_silent_channels,
        )

    def get_duration(self) -> float | None:
        """Return the duration in seconds of the span, or else the one in the file's header."""
        if self.span:
            start, end = self.span
            return end - start
        return read_header_duration(self._get_path(), self.track)

    def _get_path(self) -> Path:
        """Return `path`, converted if it is text. A `SpooledPath` must remain the same object."""
        return self.path if isinstance(self.path, Path) else Path(self.path)
