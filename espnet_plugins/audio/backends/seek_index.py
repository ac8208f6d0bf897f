"""An in-memory index of sample positions, for files whose timestamps cannot locate a sample.

It is filled while spans are decoded, so that all spans of a file take linear time together.
"""

import zlib
from bisect import bisect_right
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import av

from espnet_plugins.utils.filesystem import get_file_state

_MAX_INDEXED_FILES = 4096


class SeekPoint(NamedTuple):
    """A frame whose position is known from decoding all that precedes it.

    Attributes:
        position: The index of its first sample.
        pts: Its timestamp, in the stream's time base.
        checksum: The CRC-32 of its samples, which verifies the decoder's state after a seek.
        origin_seconds: `Timeline.origin_seconds` at this frame.
    """

    position: int
    pts: int
    checksum: int
    origin_seconds: float

    def matches(self, frame: av.AudioFrame) -> bool:
        """Return whether `frame` is the frame that this point was recorded from."""
        return frame.pts == self.pts and _compute_checksum(frame) == self.checksum


class SeekIndex:
    """The seek points of one track, about one per second. It is thread-safe."""

    def __init__(self) -> None:
        self._points: list[SeekPoint] = []
        self._lock = Lock()

    def add_frame(self, frame: av.AudioFrame, position: int, origin_seconds: float) -> None:
        """Record `frame`, which starts at `position`, if it is a second past the last point."""
        with self._lock:
            last_position = self._points[-1].position if self._points else 0
            if frame.pts is not None and position >= last_position + frame.rate:
                point = SeekPoint(position, frame.pts, _compute_checksum(frame), origin_seconds)
                self._points.append(point)

    def find_point(self, sample_index: int) -> SeekPoint | None:
        """Return the last point at or before `sample_index`, or None."""
        with self._lock:
            count = bisect_right(self._points, sample_index, key=attrgetter("position"))
            return self._points[count - 1] if count else None


def get_seek_index(path: Path, stream_index: int, follow_timestamps: bool) -> SeekIndex:
    """Return the index that all decoders of this stream share until the file is modified."""
    return _create_index(path.absolute(), *get_file_state(path), stream_index, follow_timestamps)


@lru_cache(maxsize=_MAX_INDEXED_FILES)
def _create_index(*cache_key: object) -> SeekIndex:
    return SeekIndex()


def _compute_checksum(frame: av.AudioFrame) -> int:
    # `to_ndarray` does not support s64. That format is PCM, whose decoder has no state.
    return 0 if frame.format.name == "s64" else zlib.crc32(frame.to_ndarray().tobytes())
