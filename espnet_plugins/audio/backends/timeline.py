"""Alignment of decoded frames with the container's clock, so that times are those of a player."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise

import av

from espnet_plugins.audio.backends.containers import ByteRange
from espnet_plugins.audio.backends.ffmpeg_stream import (
    BROADCAST_FORMATS,
    MAX_BROADCAST_STEP_SECONDS,
    AudioTrack,
    generate_silent_frames,
)

# Encoder delay and rounding offset the timestamps of ordinary files by less than this.
_DRIFT_TOLERANCE_SECONDS = 0.1
# A longer step backwards is a restart of the clock, and not an overlap of two frames.
_MAX_OVERLAP_SECONDS = 1
# Other formats store meaningful audio timestamps only if they also contain video.
_TIMESTAMPED_FORMATS = ("matroska,webm", "mov,mp4,m4a,3gp,3g2,mj2", "flv", *BROADCAST_FORMATS)
_MAX_SCANNED_FILES = 4096


class Timeline:
    """The position of a decoder on the container's clock, which starts with the earliest stream.

    Args:
        track: The track that is being decoded.
        first_frame: Its first frame, whose sample rate is the unit of `position`.
        follow_timestamps: If false, the frames are concatenated whatever their timestamps.

    Attributes:
        position: The index of the next sample.
        origin_seconds: The timestamp of sample 0.
        leading_sample_count: The length of the silence before the first frame.
    """

    def __init__(
        self, track: AudioTrack, first_frame: av.AudioFrame, follow_timestamps: bool
    ) -> None:
        self._track = track
        self._sample_rate = first_frame.rate
        has_timestamps = track.format_name in _TIMESTAMPED_FORMATS or track.has_video
        self._follow_timestamps = follow_timestamps and has_timestamps
        self.position = 0.0
        self.origin_seconds = (track.container.start_time or 0) / av.time_base
        self.leading_sample_count = 0
        if self._follow_timestamps and first_frame.time is not None:
            delay_seconds = first_frame.time - self.origin_seconds
            if delay_seconds > _DRIFT_TOLERANCE_SECONDS:
                self.leading_sample_count = round(delay_seconds * self._sample_rate)
            else:
                self.origin_seconds = first_frame.time

    def align_frames(self, frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        """Yield `frames` with silence in their gaps, and without those that overlap earlier ones.

        While a frame is yielded, `position` is the index of its first sample.
        """
        start_position = self.position
        for frame in frames:
            drift_seconds = self._measure_drift(frame)
            if abs(drift_seconds) > _DRIFT_TOLERANCE_SECONDS:
                if self._is_discontinuity(drift_seconds, self.position - start_position):
                    self.origin_seconds += drift_seconds
                elif drift_seconds < 0:
                    continue
                else:
                    for silent_frame in generate_silent_frames(drift_seconds, self._sample_rate):
                        yield silent_frame
                        self.position += silent_frame.samples
            yield frame
            self.position += frame.samples * self._sample_rate / frame.rate

    def _measure_drift(self, frame: av.AudioFrame) -> float:
        """Return how many seconds the timestamp of `frame` is later than `position`."""
        if not self._follow_timestamps or frame.time is None:
            return 0
        return frame.time - self.origin_seconds - self.position / self._sample_rate

    def _is_discontinuity(self, drift_seconds: float, decoded_sample_count: float) -> bool:
        """Return whether the clock itself jumped, as it does where two broadcasts were joined."""
        if drift_seconds < 0:
            return drift_seconds < -_MAX_OVERLAP_SECONDS
        if self._track.format_name not in BROADCAST_FORMATS:
            return False
        # A long gap is real only if the video continued during it.
        video_lead_seconds = self._track.video_seconds - decoded_sample_count / self._sample_rate
        return drift_seconds > max(0, video_lead_seconds) + MAX_BROADCAST_STEP_SECONDS


@lru_cache(maxsize=_MAX_SCANNED_FILES)
def has_timestamp_jump(byte_range: ByteRange, track_number: int) -> bool:
    """Return whether the clock of a broadcast may restart or jump. This reads all its packets."""
    try:
        with AudioTrack.open(byte_range, track_number) as track:
            packets = track.container.demux(track.stream)
            timestamps = (packet.pts for packet in packets if packet.pts is not None)
            time_base = float(track.stream.time_base)
            return not all(
                0 <= (later - earlier) * time_base <= MAX_BROADCAST_STEP_SECONDS
                for earlier, later in pairwise(timestamps)
            )
    except av.FFmpegError:
        return True  # Decoding from the start reports the error if it affects the span.
