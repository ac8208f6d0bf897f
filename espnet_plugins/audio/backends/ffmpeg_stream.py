"""Decoding of one container's audio stream, with detection of truncation and corruption."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition

from espnet_plugins.audio.backends.containers import ByteRange
from espnet_plugins.audio.backends.libsndfile import is_readable_by_libsndfile
from espnet_plugins.audio.waveform import TRUNCATED_MESSAGE, validate_track
from espnet_plugins.errors import CfsrError

# In these formats the clock may jump, and a longer step between two packets is such a jump.
BROADCAST_FORMATS = ("mpegts", "mpeg")
MAX_BROADCAST_STEP_SECONDS = 10

# These formats declare only the longest stream's duration, which FFmpeg may copy to the others.
_FORMATS_WITH_CONTAINER_DURATION = ("asf", "matroska,webm", "flv")
# The total duration that may fail to decode in a lossy stream, such as a recorded broadcast.
_MAX_LOSSY_DROPOUT_SECONDS = 0.25
# How much shorter than the declared duration the decoded audio may be.
_EXACT_DURATION_TOLERANCE_SECONDS = 0.02
_INEXACT_DURATION_TOLERANCE_SECONDS = 0.05  # plus two frames
# Pairs of a format and a codec name or tag that FFmpeg decodes as noise or reports as truncated.
_MISDECODED_CODECS = {
    ("au", "g726le"),  # G.721 and G.723 ADPCM
    ("wav", "\x40\0\0\0"),  # G.721 ADPCM
    ("wav", "\x38\0\0\0"),  # NMS ADPCM
    ("aiff", "gsm"),
    ("caf", "alac"),  # as written by libsndfile
    ("sds", "pcm_u32le"),  # MIDI sample dump
}


class NoDecoderError(Exception):
    """FFmpeg recognizes the container but cannot decode audio from it.

    The message, if not empty, is the reason to show to the user.
    """


class AudioTrack:
    """One audio stream of an open container.

    Args:
        byte_range: The bytes of the container.
        container: The open container.
        number: The stream's number among the audio streams, from 1. None selects the default one.

    Attributes:
        container: The open container.
        stream: Its audio stream.
        number: The stream's number among the audio streams.
        has_video: Whether the container has a video stream other than cover art.
        video_seconds: In `BROADCAST_FORMATS`, the duration of the video that `decode_frames` has
            read past.
        format_name: FFmpeg's name of the container format.
        codec_name: FFmpeg's name of the decoder.
        duration_seconds: The duration that the header declares, or None.

    Raises:
        NoDecoderError: If there is no audio stream, or FFmpeg cannot decode it correctly.
        CfsrError: If there is no audio stream with that `number`.
    """

    def __init__(
        self, byte_range: ByteRange, container: InputContainer, number: int | None
    ) -> None:
        stream = container.streams.best("audio")
        if stream is None and container.streams.video:
            # `best` omits a stream that starts so late that probing has not found its sample rate.
            stream = next(iter(container.streams.audio), None)
        if not isinstance(stream, av.AudioStream):
            raise NoDecoderError("has no audio track" if container.streams.video else "")
        if number is not None:
            validate_track(byte_range.path, number, len(container.streams.audio))
            stream = container.streams.audio[number - 1]
        self._byte_range = byte_range
        self.container = container
        self.stream = stream
        self.number = container.streams.audio.index(stream) + 1
        self.format_name = container.format.name
        video_streams = [
            video
            for video in container.streams.video
            if not video.disposition & Disposition.attached_pic
        ]
        self.has_video = bool(video_streams)
        self.video_seconds = 0.0
        is_broadcast_video = self.has_video and self.format_name in BROADCAST_FORMATS
        self._timed_video_stream = video_streams[0] if is_broadcast_video else None

        codec_context = stream.codec_context
        if codec_context is None:
            raise NoDecoderError("cannot be read as audio (there is no decoder for its codec)")
        codec_keys = {
            (self.format_name, codec_context.name),
            (self.format_name, codec_context.codec_tag),
        }
        if codec_keys & _MISDECODED_CODECS and is_readable_by_libsndfile(byte_range.path):
            raise NoDecoderError
        self.codec_name = codec_context.name
        self._is_lossy = codec_context.codec.lossy and not codec_context.codec.lossless
        if self.codec_name == "flac":
            codec_context.options = {"err_detect": "crccheck+explode"}

        self.duration_seconds = self._read_declared_duration()
        # A container-level duration is that of the longest stream, so all streams are demuxed.
        self._is_container_duration = (
            self.format_name in _FORMATS_WITH_CONTAINER_DURATION or not stream.duration
        )
        for other_stream in container.streams:
            is_demuxed = (
                other_stream in (stream, self._timed_video_stream) or self._is_container_duration
            )
            other_stream.discard = Discard.default if is_demuxed else Discard.all

    @classmethod
    @contextmanager
    def open(cls, byte_range: ByteRange, number: int | None = None) -> Iterator[Self]:
        """Open the container in `byte_range` and yield its audio track."""
        with byte_range.open_container() as container:
            yield cls(byte_range, container, number)

    def decode_frames(self, after_seek: bool = False) -> Iterator[av.AudioFrame]:
        """Yield the audio frames from the current position to the end of the container.

        A tolerated dropout is replaced by silence, so that later audio keeps its timing.

        Args:
            after_seek: Whether decoding starts after a seek, where the first packets may fail.

        Raises:
            CfsrError: If the audio is corrupt or truncated.
        """
        decoded_seconds = 0.0
        max_end_seconds = 0.0  # the latest end time of a frame or packet of any demuxed stream
        max_frame_seconds = 0.0
        gap_seconds = 0.0  # of the packets that have failed to decode since the last frame
        total_gap_seconds = 0.0
        previous_video_start_seconds = 0.0
        is_last_packet_corrupt = False
        previous_video_dts = None
        self.video_seconds = 0
        time_bases = [float(stream.time_base or 0) for stream in self.container.streams]

        for packet in self._demux_packets():
            time_base = time_bases[packet.stream_index]
            start_seconds = (packet.pts or 0) * time_base
            packet_seconds = (packet.duration or 0) * time_base
            if packet.stream is not self.stream:
                if packet.stream is self._timed_video_stream and packet.dts is not None:
                    step_seconds = (packet.dts - (previous_video_dts or packet.dts)) * time_base
                    if 0 < step_seconds <= MAX_BROADCAST_STEP_SECONDS:
                        self.video_seconds += step_seconds
                    previous_video_dts = packet.dts
                if self._is_container_duration:
                    # A video packet without a duration is assumed to last as long as the last one.
                    packet_seconds = packet_seconds or start_seconds - previous_video_start_seconds
                    max_end_seconds = max(max_end_seconds, start_seconds + packet_seconds)
                    previous_video_start_seconds = start_seconds
                continue

            if packet.size:  # An empty packet only flushes the decoder.
                is_last_packet_corrupt = packet.is_corrupt
            try:
                frames = packet.decode()
            except av.FFmpegError:
                if packet.size and (decoded_seconds or not after_seek):
                    is_last_packet_corrupt = True
                    gap_seconds += packet_seconds or max_frame_seconds
                continue
            if gap_seconds and frames:
                total_gap_seconds += gap_seconds
                self._validate_dropout(total_gap_seconds)
                frames[:0] = generate_silent_frames(gap_seconds, frames[0].rate)
                gap_seconds = 0

            end_seconds = start_seconds
            for frame in frames:
                frame_seconds = frame.samples / frame.rate
                decoded_seconds += frame_seconds
                end_seconds += frame_seconds
                max_end_seconds = max(max_end_seconds, end_seconds)
                max_frame_seconds = max(max_frame_seconds, frame_seconds)
                yield frame

        if is_last_packet_corrupt and not decoded_seconds:
            raise CfsrError(f"{self._byte_range.path}: {TRUNCATED_MESSAGE} or corrupt")
        if self.format_name in ("flac", "ogg") and not after_seek:
            # These demuxers skip corrupt data, so timestamps would hide the missing samples.
            actual_seconds = decoded_seconds
        else:
            actual_seconds = max(decoded_seconds, max_end_seconds)
        if self._is_truncated(actual_seconds, max_frame_seconds, is_last_packet_corrupt):
            raise CfsrError(f"{self._byte_range.path}: {TRUNCATED_MESSAGE}")

    def _demux_packets(self) -> Iterator[av.Packet]:
        """Yield the container's packets, converting a demuxer error to `CfsrError`."""
        try:
            yield from self.container.demux()
        except av.FFmpegError as error:
            raise CfsrError(f"{self._byte_range.path}: {TRUNCATED_MESSAGE} or corrupt") from error

    def _read_declared_duration(self) -> float | None:
        """Return the duration in seconds that the header declares, or None."""
        if self.format_name == "avi" and not self._byte_range.read_riff_size():
            return None  # The file was written to a pipe, so its header has placeholders.
        if self.format_name == "asf":
            # If it can determine the file size, FFmpeg omits the duration of a truncated file.
            with self._byte_range.open_container(seekable=False) as container:
                return _get_declared_duration(container, self.stream.index)
        return _get_declared_duration(self.container, self.stream.index)

    def _validate_dropout(self, total_gap_seconds: float) -> None:
        """Raise `CfsrError` if more audio has failed to decode than the codec tolerates."""
        if self.format_name == "mp3":
            return  # Tags and cover art between concatenated MP3 files also fail to decode.
        if total_gap_seconds > (_MAX_LOSSY_DROPOUT_SECONDS if self._is_lossy else 0):
            raise CfsrError(f"{self._byte_range.path}: the file is corrupt")

    def _is_truncated(
        self, actual_seconds: float, frame_seconds: float, is_last_packet_corrupt: bool
    ) -> bool:
        """Return whether a container whose data ended at `actual_seconds` is incomplete."""
        if self.format_name == "ogg" and self._byte_range.ends_inside_ogg_page():
            return True
        if self.format_name == "avi" or (self.format_name == "wav" and not self.duration_seconds):
            return self._byte_range.is_truncated_riff()
        if not self.duration_seconds:
            # A complete MP3 file may end with a tag, and a streamed CAF file inside a frame.
            return (
                is_last_packet_corrupt
                and self.format_name != "mp3"
                and not self._byte_range.is_caf_of_unknown_size()
            )
        # Headers differ in whether their duration includes the encoder's delay and padding.
        is_duration_inexact = (
            self._is_lossy or self.format_name == "caf" or len(self.container.streams) > 1
        )
        if is_duration_inexact and not is_last_packet_corrupt:
            tolerance_seconds = _INEXACT_DURATION_TOLERANCE_SECONDS + 2 * frame_seconds
        else:
            tolerance_seconds = _EXACT_DURATION_TOLERANCE_SECONDS
        return actual_seconds < self.duration_seconds - tolerance_seconds


def _get_declared_duration(container: InputContainer, stream_index: int) -> float | None:
    """Return the stream's or else the container's duration in seconds, unless it is an estimate."""
    if container.duration_estimation_method != "stream":
        return None
    stream = container.streams[stream_index]
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else None


def generate_silent_frames(seconds: float, sample_rate: int) -> Iterator[av.AudioFrame]:
    """Yield mono float32 frames of zeros that last `seconds` in total, and at most 1 s each."""
    sample_count = round(seconds * sample_rate)
    for start in range(0, sample_count, sample_rate):
        zeros = np.zeros((1, min(sample_rate, sample_count - start)), np.float32)
        frame = av.AudioFrame.from_ndarray(zeros, "flt", "mono")
        frame.rate = sample_rate
        yield frame
