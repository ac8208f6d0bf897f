"""Synthetic videos whose audio starts late or has gaps in its timestamps."""

from fractions import Fraction

import av
import numpy as np

SAMPLE_RATE_HZ = 48_000
CODEC_BY_EXTENSION = {
    "mkv": "aac",
    "webm": "libopus",
    "mp4": "aac",
    "mov": "alac",
    "ts": "mp2",
    "flv": "aac",
}
VIDEO_CODEC_BY_EXTENSION = {"webm": "libvpx", "flv": "flv", "ts": "mpeg2video"}


def write_video(path, bursts, video_seconds, start_seconds=0):
    """Write a video whose audio track has packets only in `bursts`, which are (start, end) pairs.

    The audio is encoded contiguously, and the timestamps of its packets are then shifted.
    """
    extension = path.suffix[1:]
    with av.open(path, "w") as container:
        video = container.add_stream(VIDEO_CODEC_BY_EXTENSION.get(extension, "mpeg4"), rate=5)
        video.cctx.width = 32
        video.cctx.height = 32
        audio = container.add_stream(CODEC_BY_EXTENSION[extension], SAMPLE_RATE_HZ, layout="mono")
        packets = []
        for index in range(5 * video_seconds):
            frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            frame.pts = index
            packets += video.encode(frame)
        packets += video.encode()
        durations = [end - start for start, end in bursts]
        times = np.arange(round(sum(durations) * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
        tone = (0.4 * np.sin(2 * np.pi * 440 * times)).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
        frame.rate = SAMPLE_RATE_HZ
        frame.time_base = Fraction(1, SAMPLE_RATE_HZ)
        frame.pts = 0
        burst_offsets = np.cumsum([0, *durations[:-1]])
        for packet in [*audio.encode(frame), *audio.encode()]:
            index = np.searchsorted(burst_offsets[1:], float(packet.pts * packet.time_base))
            shift_packet(packet, bursts[index][0] - burst_offsets[index])
            packets.append(packet)
        for packet in sorted(packets, key=lambda packet: packet.dts * packet.time_base):
            shift_packet(packet, start_seconds)
            container.mux(packet)
    return path


def shift_packet(packet, seconds):
    ticks = round(seconds / packet.time_base)
    packet.pts += ticks
    packet.dts += ticks
