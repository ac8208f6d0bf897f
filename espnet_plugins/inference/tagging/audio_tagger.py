"""The Python API for tagging audio."""

from collections.abc import Iterable, Iterator
from typing import overload

import numpy as np

from espnet_plugins.audio.levels import DEFAULT_SILENCE_THRESHOLD_DBFS
from espnet_plugins.config.constraints import LevelDbfs, PositiveInt, Probability, convert_value
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.clips import (
    AudioInput,
    InputClip,
    collect_results,
    convert_to_clip,
)
from espnet_plugins.inference.feature_stream import ClipEnd, FeatureChunk, FeatureStream
from espnet_plugins.inference.job_size import DeviceSelector, estimate_seconds
from espnet_plugins.inference.tagging.events import SoundEvent, find_events
from espnet_plugins.inference.tagging.frames import tag_frames
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.tag_captioner.frontend import AudioSetTagFrontend, AudioSetTaggerName
from espnet_plugins.models.tag_captioner.windows import TaggedWindow, pool_windows
from espnet_plugins.text.audioset_classes import Tag, list_strongest_tags
from espnet_plugins.utils.progress import create_progress_bar

_DEFAULT_TAG_COUNT = 5
_DEFAULT_MIN_EVENT_PROBABILITY = 0.2
_SILENT_TAG = Tag("Silence", 1.0)
_LEVEL_DECIMALS = 1


class AudioTagger:
    """Detects AudioSet's 527 classes in audio, for whole clips or with times.

    It accepts the same clips as `Audio2Text`.

    Example:
        >>> tagger = AudioTagger()
        >>> tags = tagger.detect_tags("recording.wav")
        >>> events = tagger.detect_events("recording.wav")

    Args:
        model: The tagger. Its weights are downloaded on first use.
        top: The number of labels for each clip. The default is 5 tags, and events of any label.
        min_probability: The probability that a result must reach. The default is 0 for a tag, and
            0.2 for an event.
        device: A torch device. The default is the CPU for a small job, and otherwise a GPU.
        silence_threshold: The peak level in dBFS below which audio is silence.

    Raises:
        CfsrError: If an argument is invalid, or the weights cannot be loaded.
    """

    def __init__(
        self,
        model: AudioSetTaggerName = "ced_tiny",
        *,
        top: int | None = None,
        min_probability: float | None = None,
        device: str | None = None,
        silence_threshold: float = DEFAULT_SILENCE_THRESHOLD_DBFS,
    ) -> None:
        self.top: int | None = convert_value("top", top, PositiveInt | None)
        self.min_probability: float | None = convert_value(
            "min_probability", min_probability, Probability | None
        )
        self.silence_threshold = convert_value("silence_threshold", silence_threshold, LevelDbfs)
        self._device_selector = DeviceSelector(device, accepts_audio=True)
        frontend = AudioSetTagFrontend(convert_value("model", model, AudioSetTaggerName))
        self._extractor = FeatureExtractor(frontend, self._device_selector.device)

    @overload
    def detect_tags(self, audio: list, sample_rate: float | None = None) -> list[list[Tag]]: ...

    @overload
    def detect_tags(self, audio: AudioInput, sample_rate: float | None = None) -> list[Tag]: ...

    def detect_tags(self, audio: AudioInput | list, sample_rate: float | None = None) -> list:
        """Return the strongest `Tag`s of one clip, strongest first, or such a list per clip.

        Args:
            audio: A clip, or a list of clips.
            sample_rate: The rate in Hz of any array that is not paired with its own.

        Raises:
            CfsrError: If a clip cannot be read. `stream_tags` yields such errors instead.
        """
        return collect_results(audio, lambda clips: self.stream_tags(clips, sample_rate))

    @overload
    def detect_events(
        self, audio: list, sample_rate: float | None = None
    ) -> list[list[SoundEvent]]: ...

    @overload
    def detect_events(
        self, audio: AudioInput, sample_rate: float | None = None
    ) -> list[SoundEvent]: ...

    def detect_events(self, audio: AudioInput | list, sample_rate: float | None = None) -> list:
        """Return the `SoundEvent`s of one clip in order of their start, or such a list per clip.

        Raises:
            CfsrError: If a clip cannot be read. `stream_events` yields such errors instead.
        """
        return collect_results(audio, lambda clips: self.stream_events(clips, sample_rate))

    def stream_tags(
        self, audio: Iterable[AudioInput], sample_rate: float | None = None
    ) -> Iterator[list[Tag] | CfsrError]:
        """Yield each clip's tags, or the error that it caused. Silence has the tag "Silence"."""
        clips = self._open_clips(audio, sample_rate)
        stream = FeatureStream(self._extractor, None, False, self.silence_threshold)
        window_by_level: dict[float, TaggedWindow] = {}
        for item in stream.extract_chunks(clips):
            if isinstance(item, ClipEnd):
                yield item.error or self._list_tags(list(window_by_level.values()))
                window_by_level.clear()
            else:
                _merge_windows_by_level(window_by_level, item)

    def stream_events(
        self, audio: Iterable[AudioInput], sample_rate: float | None = None
    ) -> Iterator[list[SoundEvent] | CfsrError]:
        """Yield each clip's events, or the error that it caused."""
        min_probability = self.min_probability
        if min_probability is None:
            min_probability = _DEFAULT_MIN_EVENT_PROBABILITY
        for clip in self._open_clips(audio, sample_rate):
            try:
                events = find_events(self._tag_frames(clip), min_probability, self.top)
            except CfsrError as error:
                yield error
            else:
                yield events

    def _open_clips(
        self, audio: Iterable[AudioInput], sample_rate: float | None
    ) -> Iterator[InputClip]:
        """Return the clips of `audio`, after moving to a GPU if they make the job large."""
        frontend = self._extractor.frontend
        clips = (convert_to_clip(clip, sample_rate) for clip in audio)
        counted_clips = self._device_selector.add_clips(clips, lambda: [frontend])
        if self._extractor.device != self._device_selector.device:
            self._extractor = FeatureExtractor(frontend, self._device_selector.device)
        return counted_clips

    def _list_tags(self, windows: list[TaggedWindow]) -> list[Tag]:
        """Return the strongest tags of a clip with these non-silent `windows`."""
        if not windows:
            return [_SILENT_TAG]
        tag_count = self.top or _DEFAULT_TAG_COUNT
        return list_strongest_tags(pool_windows(windows), tag_count, self.min_probability or 0)

    def _tag_frames(self, clip: InputClip) -> Iterator[TaggedWindow]:
        """Yield the frames of `clip`, with a progress bar."""
        blocks = clip.stream(self._extractor.frontend.fs, skip_silent_channels=True)
        with create_progress_bar("Detecting events", estimate_seconds(clip), "s") as progress_bar:
            for frame in tag_frames(self._extractor, blocks, self.silence_threshold):
                progress_bar.update(round(frame.end) - progress_bar.n)
                yield frame


def _merge_windows_by_level(
    window_by_level: dict[float, TaggedWindow], chunk: FeatureChunk
) -> None:
    """Add the windows of `chunk`, keeping only each class's maximum for each peak level.

    That is all that `pool_windows` needs, and its size does not grow with the recording's length.
    """
    for window in chunk.windows:
        level_dbfs = round(window.peak_dbfs, _LEVEL_DECIMALS)
        previous = window_by_level.get(level_dbfs, window)
        probabilities = np.maximum(previous.probabilities, window.probabilities)
        window_by_level[level_dbfs] = previous._replace(probabilities=probabilities)
