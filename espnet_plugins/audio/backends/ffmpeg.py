"""The FFmpeg audio decoder, with sample-accurate seeking and support for concatenated files."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np

from espnet_plugins.audio.backends.containers import find_container_ranges
from espnet_plugins.audio.backends.ffmpeg_stream import (
    BROADCAST_FORMATS,
    AudioTrack,
    NoDecoderError,
)
from espnet_plugins.audio.backends.seek_index import SeekIndex, SeekPoint, get_seek_index
from espnet_plugins.audio.backends.timeline import Timeline, has_timestamp_jump
from espnet_plugins.audio.waveform import BLOCK_SAMPLES, TRUNCATED_MESSAGE
from espnet_plugins.errors import CfsrError

# After a seek, a lossy decoder needs this much earlier audio before its output is correct.
_SEEK_PREROLL_SECONDS = 0.5
# The timestamps of this many frames after a seek can be wrong.
_FRAMES_DISCARDED_AFTER_SEEK = 2
_FORMATS_WITH_ROUNDED_TIMESTAMPS = ("matroska,webm", "flv", "asf", "mpegts", "mpeg")


class FFmpegDecoder:
    """An `AudioDecoder` that uses FFmpeg.

    Args:
        path: The file to decode.
        exit_stack: The stack that closes the containers that the decoder opens.
        track: The number of the audio track, from 1, or None for the default track.
        follow_timestamps: Whether a late start and gaps in the timestamps become silence.

    Raises:
        av.FFmpegError, NoDecoderError: If FFmpeg cannot open or decode the file.
        CfsrError: If the file has no samples, or its beginning is corrupt.
    """

    def __init__(
        self, path: Path, exit_stack: ExitStack, track: int | None, follow_timestamps: bool
    ) -> None:
        self._path = path
        self._exit_stack = exit_stack
        self._byte_ranges = find_container_ranges(path)
        self._requested_track = track
        # Each container of a concatenated file has its own clock.
        self._follow_timestamps = follow_timestamps and len(self._byte_ranges) == 1
        self._seek_index: SeekIndex | None = None
        self._timeline: Timeline
        self._rewind()
        self.sample_rate = self._initial_frames[0].rate
        self.duration_seconds = self._get_duration()
        self.track_count = len(self._track.container.streams.audio)
        self.track_number = self._track.number

    def seek_before(self, sample_index: int) -> int:
        """Seek to `sample_index` or earlier, and return the index of the next sample."""
        if (
            self._follow_timestamps
            and self._track.format_name in BROADCAST_FORMATS
            and has_timestamp_jump(self._byte_ranges[0], self.track_number)
        ):
            return 0  # A timestamp may occur twice, or differ from the time that a player shows.
        if self._has_exact_timestamps():
            return self._seek_by_timestamp(sample_index)
        if len(self._byte_ranges) > 1:
            return 0
        stream_index = self._track.stream.index
        self._seek_index = get_seek_index(self._path, stream_index, self._follow_timestamps)
        point = self._seek_index.find_point(sample_index)
        return self._seek_to_point(point) if point else 0

    def read_blocks(self, min_sample_count: float) -> Iterator[tuple[int, np.ndarray]]:
        """Yield `(sample_rate, block)` pairs, as `AudioDecoder.read_blocks` describes."""
        remaining_samples = min_sample_count
        # Consecutive frames with the same sample rate, channel count and dtype form one block.
        pending_arrays: list[np.ndarray] = []
        pending_size = 0
        pending_rate = 0
        pending_format = None
        for frame in self._timeline.align_frames(self._frames):
            self._add_to_seek_index(frame)
            samples = _convert_frame_to_array(frame)
            frame_format = (frame.rate, samples.shape[1], samples.dtype)
            if pending_arrays and (frame_format != pending_format or pending_size >= BLOCK_SAMPLES):
                yield pending_rate, np.concatenate(pending_arrays)
                pending_arrays = []
                pending_size = 0
            pending_arrays.append(samples)
            pending_size += samples.size
            pending_rate = frame.rate
            pending_format = frame_format
            remaining_samples -= len(samples) * self.sample_rate / frame.rate
            if remaining_samples <= 0:
                break
        if pending_arrays:
            yield pending_rate, np.concatenate(pending_arrays)

    def _seek_by_timestamp(self, sample_index: int) -> int:
        """Seek to the timestamp of `sample_index` or earlier, and return the position."""
        initial_pts = self._initial_frames[0].pts
        leading_sample_count = self._timeline.leading_sample_count
        margin_samples = (_FRAMES_DISCARDED_AFTER_SEEK + 1) * self._initial_frames[-1].samples
        target_index = sample_index - leading_sample_count - margin_samples
        target_seconds = target_index / self.sample_rate - _SEEK_PREROLL_SECONDS
        if initial_pts is None or target_seconds <= 0:
            return 0
        stream = self._track.stream
        try:
            target_pts = initial_pts + int(target_seconds / stream.time_base)
            self._track.container.seek(target_pts, stream=stream)
            frames = self._track.decode_frames(after_seek=True)
            frame = next(islice(frames, _FRAMES_DISCARDED_AFTER_SEEK, None), None)
        except (av.FFmpegError, CfsrError):
            frame = None
        if frame and frame.pts is not None and frame.rate == self.sample_rate:
            position = self._convert_ticks_to_sample_index(frame.pts - initial_pts)
            position += leading_sample_count
            if 0 <= position <= sample_index:
                self._frames = chain([frame], frames)
                self._timeline.position = position
                return position
        self._rewind()
        return 0

    def _seek_to_point(self, point: SeekPoint) -> int:
        """Seek to the frame of `point`, or rewind if it is not found, and return the position."""
        point_seconds = float(point.pts * self._track.stream.time_base)
        with suppress(av.FFmpegError, CfsrError):
            # With no stream given, FFmpeg uses the video's index. Its audio usually has none.
            self._track.container.seek(int((point_seconds - _SEEK_PREROLL_SECONDS) * av.time_base))
            frames = self._track.decode_frames(after_seek=True)
            for frame in frames:
                if point.matches(frame):
                    self._frames = chain([frame], frames)
                    self._timeline.position = point.position
                    self._timeline.origin_seconds = point.origin_seconds
                    return point.position
                if (frame.time or 0) > point_seconds + _SEEK_PREROLL_SECONDS:
                    break
        self._rewind()
        return 0

    def _add_to_seek_index(self, frame: av.AudioFrame) -> None:
        """Record the position of `frame`, if this decoder has been asked to seek."""
        if frame.rate != self.sample_rate:
            self._seek_index = None  # Positions after resampled audio are not exact.
        if self._seek_index:
            timeline = self._timeline
            self._seek_index.add_frame(frame, round(timeline.position), timeline.origin_seconds)

    def _rewind(self) -> None:
        """Open the first container and restart decoding at its first frame."""
        track_context = AudioTrack.open(self._byte_ranges[0], self._requested_track)
        self._track = self._exit_stack.enter_context(track_context)
        frames = chain(self._track.decode_frames(), self._decode_later_containers())
        # The first frame may be shortened by the encoder delay. The second has the regular size.
        self._initial_frames = list(islice(frames, 2))
        if not self._initial_frames:
            raise CfsrError(f"{self._path}: contains no samples")
        self._frames = chain(self._initial_frames, frames)
        self._timeline = Timeline(self._track, self._initial_frames[0], self._follow_timestamps)

    def _decode_later_containers(self) -> Iterator[av.AudioFrame]:
        """Yield the frames of all containers after the first one in a concatenated file."""
        try:
            for byte_range in self._byte_ranges[1:]:
                with AudioTrack.open(byte_range, self._requested_track) as track:
                    yield from track.decode_frames()
        except (av.FFmpegError, NoDecoderError) as error:
            raise CfsrError(f"{self._path}: {TRUNCATED_MESSAGE} or corrupt") from error

    def _get_duration(self) -> float | None:
        """Return the duration of the first container in seconds, or None if it is unknown."""
        track = self._track
        stream = track.stream
        if track.codec_name.startswith("pcm_") and track.format_name != "avi" and stream.duration:
            # FFmpeg's estimate from the file size is exact for PCM.
            return float(stream.duration * stream.time_base)
        return track.duration_seconds

    def _has_exact_timestamps(self) -> bool:
        """Return whether a frame's timestamp determines its sample index."""
        track = self._track
        is_ogg_flac = track.format_name == "ogg" and track.codec_name == "flac"
        if len(self._byte_ranges) > 1 or is_ogg_flac:
            return False
        if track.format_name in _FORMATS_WITH_ROUNDED_TIMESTAMPS:
            # A rounded timestamp can be corrected only if all frames have the same size.
            return not track.codec_name.startswith(("pcm_", "vorbis"))
        samples_per_tick = track.stream.time_base * self.sample_rate
        return samples_per_tick.numerator == 1 or samples_per_tick.denominator == 1

    def _convert_ticks_to_sample_index(self, ticks: int) -> int:
        """Convert a timestamp to a sample index. A rounded one snaps to a frame boundary."""
        samples_per_tick = float(self._track.stream.time_base * self.sample_rate)
        sample_index = round(ticks * samples_per_tick)
        first_frame_size = self._initial_frames[0].samples
        frame_size = self._initial_frames[-1].samples
        later_frame_count = round((sample_index - first_frame_size) / frame_size)
        frame_boundary = first_frame_size + later_frame_count * frame_size
        is_rounded = self._track.format_name in _FORMATS_WITH_ROUNDED_TIMESTAMPS
        if is_rounded and abs(frame_boundary - sample_index) <= 2 * samples_per_tick + 1:
            return frame_boundary
        return sample_index


def _convert_frame_to_array(frame: av.AudioFrame) -> np.ndarray:
    """Return the samples of `frame` as `(samples, channels)`, in the frame's own dtype."""
    channel_count = frame.layout.nb_channels
    samples: np.ndarray
    if frame.format.name == "s64":  # The only format that `to_ndarray` does not support.
        samples = np.frombuffer(frame.planes[0], np.int64, frame.samples * channel_count)
    else:
        samples = frame.to_ndarray()
    return samples.T if frame.format.is_planar else samples.reshape(-1, channel_count)
