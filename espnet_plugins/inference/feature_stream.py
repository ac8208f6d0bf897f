"""Stream the features of many clips: prefetch their audio, and split long clips into chunks."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import batched, chain, repeat
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from espnet_plugins.audio.levels import measure_peak_dbfs, remove_dc_offset
from espnet_plugins.audio.segmentation import AudioChunk, read_samples, segment_audio
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.clips import InputClip
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.models.tag_captioner.windows import TaggedWindow, pool_windows
from espnet_plugins.utils.concurrency import map_with_prefetch
from espnet_plugins.utils.progress import create_progress_bar

# Clotho's longest clip, assumed for a model that does not record its longest training clip.
_DEFAULT_TRAINING_CLIP_SECONDS = 30
# A clip is split if it is more than this many times as long as the longest training clip.
_LONG_CLIP_RATIO = 2
# One row of tags describes a clip up to this long, whatever the length of the training clips.
_MAX_TAGGED_CLIP_SECONDS = 31
_MAX_CHUNK_SECONDS = 10
# Prefetch enough audio to keep a core busy while a batch is being decoded.
_MAX_PREFETCH_CLIPS = 32
_MAX_PREFETCH_SECONDS = 960
_PREFETCH_CHUNKS = 12
_EXTRACTION_ITEMS_PER_THREAD = 4
_PROGRESS_LABEL_CHARACTERS = 30


@dataclass
class FeatureChunk:
    """The features of a clip, or of one chunk of it, from `start` to `end` in seconds.

    Attributes:
        features: (frames, feature_size), or `None` for silence and after `pop_features`.
        level_dbfs: As for `AudioChunk`.
        is_continuation: As for `AudioChunk`.
        is_event: As for `AudioChunk`.
        resumes_background: Whether it has the features of the last chunk that was not an event.
        windows: The tags that `features` combines, if the frontend is an `AudioSetTagFrontend`.
    """

    start: float
    end: float
    features: Tensor | None
    is_whole_clip: bool
    level_dbfs: float = 0.0
    is_continuation: bool = False
    is_event: bool = False
    resumes_background: bool = False
    windows: list[TaggedWindow] = field(default_factory=list)
    is_silent: bool = field(init=False)

    def __post_init__(self) -> None:
        self.is_silent = self.features is None

    def pop_features(self) -> Tensor:
        """Return the features and drop the reference, so that a buffered chunk frees them."""
        features = self.features
        assert features is not None
        self.features = None
        return features


class ClipEnd(NamedTuple):
    """The marker that follows the last chunk of a clip, with the error that ended it, if any."""

    error: CfsrError | None = None


class _WholeClip(AudioChunk):
    """The only chunk of a clip that was not segmented."""


class FeatureStream:
    """Decodes clips in background threads and extracts their features in batches.

    Args:
        extractor: The model's feature extractor.
        training_clip_seconds: The duration of the model's longest training clip, if known.
        always_segment: Whether to split short clips into chunks too.
        silence_threshold_dbfs: Audio whose peak is below this level is silence.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        training_clip_seconds: float | None,
        always_segment: bool,
        silence_threshold_dbfs: float,
    ) -> None:
        self._extractor = extractor
        self._sample_rate = extractor.frontend.fs
        self._always_segment = always_segment
        self._silence_threshold_dbfs = silence_threshold_dbfs
        self._thread_count = torch.get_num_threads()
        self._long_clip_seconds: float = _MAX_TAGGED_CLIP_SECONDS
        self._max_chunk_seconds: float = _MAX_CHUNK_SECONDS
        if not extractor.has_tags:
            training_clip_seconds = training_clip_seconds or _DEFAULT_TRAINING_CLIP_SECONDS
            self._long_clip_seconds = _LONG_CLIP_RATIO * training_clip_seconds
            self._max_chunk_seconds = min(_MAX_CHUNK_SECONDS, training_clip_seconds)

    def extract_chunks(self, clips: Iterable[InputClip]) -> Iterator[FeatureChunk | ClipEnd]:
        """Yield the chunks of each clip in order, followed by its `ClipEnd`."""
        batch_size = _EXTRACTION_ITEMS_PER_THREAD * self._thread_count
        for batch in batched(self._read_chunks(clips), batch_size):
            chunks = [item for item in batch if isinstance(item, AudioChunk)]
            waveforms = [chunk.samples for chunk in chunks if chunk.samples is not None]
            outputs = iter(self._extract_batch(waveforms))
            for item in batch:
                if isinstance(item, ClipEnd):
                    yield item
                    continue
                features, windows = (None, []) if item.samples is None else next(outputs)
                is_whole_clip = isinstance(item, _WholeClip)
                if not is_whole_clip:
                    # A chunk is one window, whose samples can include context around the chunk.
                    windows = [
                        window._replace(start=item.start, end=item.end) for window in windows
                    ]
                yield FeatureChunk(
                    start=item.start,
                    end=item.end,
                    features=features,
                    is_whole_clip=is_whole_clip,
                    level_dbfs=item.level_dbfs,
                    is_continuation=item.is_continuation,
                    is_event=item.is_event,
                    windows=windows,
                )

    def _extract_batch(
        self, waveforms: list[np.ndarray]
    ) -> list[tuple[Tensor, list[TaggedWindow]]]:
        """Return the features of each waveform, and its tagged windows if the frontend has any."""
        if not self._extractor.has_tags:
            return [(features, []) for features in self._extractor.extract_batch(waveforms)]
        return [
            (torch.from_numpy(pool_windows(windows))[None], windows)
            for windows in self._extractor.extract_tags(waveforms)
        ]

    def _read_chunks(self, clips: Iterable[InputClip]) -> Iterator[AudioChunk | ClipEnd]:
        """Yield the audio chunks and the end marker of each clip, prefetching later clips."""
        clips_within_limit = int(_MAX_PREFETCH_SECONDS / self._long_clip_seconds)
        prefetch_count = max(1, min(_MAX_PREFETCH_CLIPS, clips_within_limit))
        for items in map_with_prefetch(self._open_clip, clips, self._thread_count, prefetch_count):
            try:
                yield from items
            except CfsrError as error:
                yield ClipEnd(error)

    def _open_clip(self, clip: InputClip) -> Iterable[AudioChunk | ClipEnd]:
        """Read a short clip completely, or enough of a long clip to detect that it is long."""
        max_sample_count = int(self._long_clip_seconds * self._sample_rate)
        try:
            # Other frontends depend on the level, and were trained on the mean of all channels.
            blocks = clip.stream(self._sample_rate, skip_silent_channels=self._extractor.has_tags)
            samples = read_samples(blocks, max_sample_count + 1)
        except CfsrError as error:
            return [ClipEnd(error)]
        if len(samples) > max_sample_count:
            return self._stream_long_clip(clip, chain([samples], blocks))
        if self._always_segment:
            return [*self._segment_blocks([samples]), ClipEnd()]
        duration = len(samples) / self._sample_rate
        peak_dbfs = measure_peak_dbfs(remove_dc_offset(samples, self._sample_rate))
        is_silent = peak_dbfs < self._silence_threshold_dbfs
        return [_WholeClip(0, duration, None if is_silent else samples), ClipEnd()]

    def _stream_long_clip(
        self, clip: InputClip, blocks: Iterator[np.ndarray]
    ) -> Iterator[AudioChunk | ClipEnd]:
        """Yield the chunks of a long clip, which one background thread decodes and segments."""
        chunks = self._segment_blocks(blocks)
        prefetched_chunks = map_with_prefetch(
            lambda _: next(chunks, None),
            repeat(None),
            thread_count=1,
            prefetch_count=_PREFETCH_CHUNKS,
        )
        label = str(clip)[-_PROGRESS_LABEL_CHARACTERS:]
        with (
            closing(prefetched_chunks),
            create_progress_bar(label, clip.get_duration(), "s") as progress_bar,
        ):
            while (chunk := next(prefetched_chunks)) is not None:
                progress_bar.update(round(chunk.end) - progress_bar.n)
                yield chunk
        yield ClipEnd()

    def _segment_blocks(self, blocks: Iterable[np.ndarray]) -> Iterator[AudioChunk]:
        """Split a waveform into chunks that are short enough for the model."""
        return segment_audio(
            blocks, self._sample_rate, self._max_chunk_seconds, self._silence_threshold_dbfs
        )
