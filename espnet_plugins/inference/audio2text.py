"""The Python API for captioning audio."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any, Self, overload

import torch
from torch import Tensor, nn

from espnet_plugins.audio.levels import DEFAULT_SILENCE_THRESHOLD_DBFS
from espnet_plugins.config.constraints import LevelDbfs, NonNegativeFloat, convert_value
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.caption_stream import caption_stream
from espnet_plugins.inference.clips import (
    AudioInput,
    Excerpt,
    InputClip,
    collect_results,
    convert_to_clip,
)
from espnet_plugins.inference.feature_stream import ClipEnd, FeatureChunk, FeatureStream
from espnet_plugins.inference.generation import build_generator
from espnet_plugins.inference.job_size import DeviceSelector
from espnet_plugins.inference.loading.resolver import add_ensemble_members, load_model
from espnet_plugins.inference.loading.trained_model import TrainedModel
from espnet_plugins.inference.results import CaptionResult, ScoredCaption
from espnet_plugins.inference.scene_merging import merge_steady_scenes
from espnet_plugins.inference.segment_merging import SILENCE, SegmentMerger
from espnet_plugins.models.frontends.extractor import FeatureExtractor
from espnet_plugins.tables.formats.subtitles import Cue

__all__ = ["SILENCE", "Audio2Text", "CaptionResult", "Excerpt"]

_DEFAULT_MIN_SEGMENT_SECONDS = 1.0


class Audio2Text:
    """Generates captions for audio files, waveforms or precomputed features.

    A clip is a path, a file's bytes, a binary file object, an `Excerpt`, an array or tensor, or an
    `(array, sample_rate)` pair.

    Example:
        >>> audio2text = Audio2Text.from_pretrained("base")
        >>> caption = audio2text("recording.wav")
        >>> captions = audio2text(["recording.wav", (waveform, 16_000)])

    Attributes:
        accepts_audio: False if the model was trained on precomputed features.
        device: The current device. If none was requested, it is the CPU until the job is large.
        networks: The `encoder`, the `decoder` and the `lm`, if the model has one.
        search_overrides: The search options that the user set, which also apply to segments.
        min_segment: The duration in seconds of the shortest timed segment.
        silence_threshold: The peak level in dBFS below which audio is `silence`.
    """

    def __init__(
        self,
        trained_model: TrainedModel,
        device: str | None = None,
        search_overrides: Mapping[str, Any] | None = None,
    ) -> None:
        self.trained_model = trained_model
        self.accepts_audio = trained_model.config.frontend is not None
        self._device_selector = DeviceSelector(device, self.accepts_audio)
        self.device = self._device_selector.device
        self.search_overrides = dict(search_overrides or {})
        self._generator = build_generator(trained_model, self.search_overrides)
        self._generator.move_to_device(self.device)
        self.networks = self._generator.networks
        self.search = self._generator.search
        self.min_segment = _DEFAULT_MIN_SEGMENT_SECONDS
        self.silence_threshold = DEFAULT_SILENCE_THRESHOLD_DBFS

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path,
        *,
        ensemble: str | Path | Sequence[str | Path] = (),
        style: str | None = None,
        device: str | None = None,
        precision: str | None = None,
        allow_import: Collection[str] = (),
        min_segment: float = _DEFAULT_MIN_SEGMENT_SECONDS,
        silence_threshold: float = DEFAULT_SILENCE_THRESHOLD_DBFS,
        **search: Any,
    ) -> Self:
        """Load a trained model.

        Args:
            model: `base`, a packed model, an experiment directory or a Hugging Face repository id.
            ensemble: Further models with the same tokens. All next-token distributions are
                averaged, and the search options are those of `model`.
            style: The caption style of `base`: `clotho` or `audiocaps`.
            device: A torch device. The default is the CPU for a small job, and otherwise a GPU.
            precision: `auto`, `float32` or `bfloat16`. The default is the model's.
            allow_import: The `module.Class` paths of other packages that the model may import.
                Importing a module runs its code, so none is allowed by default.
            min_segment: The duration in seconds of the shortest timed segment.
            silence_threshold: The peak level in dBFS below which audio is `silence`.
            **search: Overrides of the model's `SearchOptions`, such as `beam_size`.

        Raises:
            CfsrError: If the model cannot be loaded, an option is invalid, or the model uses a
                class that `allow_import` does not list.
        """
        min_segment = convert_value("min_segment", min_segment, NonNegativeFloat)
        silence_threshold = convert_value("silence_threshold", silence_threshold, LevelDbfs)
        trained_model = add_ensemble_members(load_model(model), ensemble)
        allowed_classes = [allow_import] if isinstance(allow_import, str) else allow_import
        external_classes = trained_model.list_external_classes()
        if blocked := [name for name in external_classes if name not in allowed_classes]:
            cli_options = " ".join(f"--allow-import {name}" for name in blocked)
            subject = f"the ensemble of {model}" if trained_model.other_members else model
            raise CfsrError(
                f"{subject} uses code from outside this package. If you trust it, pass "
                f"allow_import={blocked}, or {cli_options}"
            )
        if style:
            trained_model = trained_model.with_style(style)
        precision_override = {"precision": precision} if precision else {}
        audio2text = cls(trained_model.with_search(**search, **precision_override), device, search)
        audio2text.min_segment = min_segment
        audio2text.silence_threshold = silence_threshold
        return audio2text

    def __call__(
        self, audio: AudioInput | Iterable[AudioInput], sample_rate: float | None = None
    ) -> Any:
        """Return the best caption of one clip, or a list of them for several clips.

        Args:
            audio: A clip, or an iterable of clips.
            sample_rate: The rate in Hz of any array that is not paired with its own.

        Raises:
            CfsrError: If a clip cannot be read. `listen` yields such errors instead.
        """
        return self._map_results(audio, sample_rate, lambda result: result.captions[0].caption)

    def nbest(self, audio: Any, n: int, sample_rate: float | None = None) -> list[Any]:
        """Return up to `n` `ScoredCaption`s of one clip, best first, or such a list per clip.

        Raises:
            CfsrError: If `n` is below 1, or a clip cannot be read.
        """
        if n < 1:
            raise CfsrError(f"n must be at least 1, got {n}")
        return self._map_results(audio, sample_rate, lambda result: result.captions[:n])

    def segments(self, audio: Any, sample_rate: float | None = None) -> list[Any]:
        """Return the timed `Segment`s that cover one clip, or such a list per clip.

        Raises:
            CfsrError: If a clip cannot be read, or the model does not accept audio.
        """
        return self._map_results(audio, sample_rate, attrgetter("segments"), segments=True)

    @overload
    def generate_subtitles(
        self, audio: list, sample_rate: float | None = None
    ) -> list[list[Cue]]: ...

    @overload
    def generate_subtitles(
        self, audio: AudioInput, sample_rate: float | None = None
    ) -> list[Cue]: ...

    def generate_subtitles(
        self, audio: AudioInput | list, sample_rate: float | None = None
    ) -> list:
        """Return a short `Cue` for each sound of one clip, or such a list per clip.

        Raises:
            CfsrError: If a clip cannot be read, or the model does not accept audio.
        """
        # Deferred, since captioning does not need it.
        from espnet_plugins.inference.cues import build_cues

        return self._map_results(
            audio,
            sample_rate,
            lambda result: build_cues(result.segments, result.tags),
            segments=True,
        )

    def listen(
        self, audio: Iterable[AudioInput], sample_rate: float | None = None, segments: bool = False
    ) -> Iterator[CaptionResult | CfsrError]:
        """Caption clips lazily, with bounded prefetching, and continue after invalid ones.

        Args:
            audio: The clips.
            sample_rate: The rate in Hz of any array that is not paired with its own.
            segments: Whether to compute timed captions for short clips too.

        Returns:
            An iterator with one item per clip, in order: its result, or the error that it caused.
        """
        chunks = self.extract_chunks(audio, sample_rate, segments)
        if self.accepts_audio and self.extractor.has_tags:
            chunks = merge_steady_scenes(chunks)
        return caption_stream(chunks, self._generator, self._merger, self.min_segment)

    def extract_chunks(
        self, audio: Iterable[AudioInput], sample_rate: float | None = None, segments: bool = False
    ) -> Iterator[FeatureChunk | ClipEnd]:
        """Run only the frontend: yield each clip's chunks, followed by its `ClipEnd`.

        The arguments are those of `listen`. With `base`, a chunk's `windows` are its tags.
        """
        clips = self._select_job_device(convert_to_clip(clip, sample_rate) for clip in audio)
        if not (self.accepts_audio or segments):
            return chain.from_iterable(map(self._load_precomputed, clips))
        longest_seconds = self.trained_model.config.longest_seconds
        stream = FeatureStream(self.extractor, longest_seconds, segments, self.silence_threshold)
        return stream.extract_chunks(clips)

    def extract_features(
        self, audio: AudioInput | InputClip, sample_rate: float | None = None
    ) -> Tensor:
        """Return the (frames, feature_size) features of an entire clip, for `caption_features`.

        Raises:
            CfsrError: If the clip cannot be read, or is not the input that the model expects.
        """
        clip = convert_to_clip(audio, sample_rate)
        if not self.accepts_audio and (features := clip.load_features()) is not None:
            expected_size = self.trained_model.config.input_size
            if features.shape[1] != expected_size:
                raise CfsrError(
                    f"{clip}: feature size must be {expected_size}, got {features.shape[1]}; "
                    "pass features like those that the model was trained on"
                )
            return torch.from_numpy(features)
        waveform = clip.read(self.extractor.frontend.fs)
        return self.extractor.extract_batch([waveform])[0]

    def caption_features(self, features: Iterable[Tensor]) -> Iterator[list[ScoredCaption]]:
        """Yield the captions, best first, of each (frames, feature_size) tensor in `features`.

        `features` is consumed lazily, one batch at a time.
        """
        return self._generator.generate_captions(self._select_job_device(features))

    @cached_property
    def extractor(self) -> FeatureExtractor:
        """The frontend, built on first use because it may download weights."""
        return FeatureExtractor(self.trained_model.build_frontend(), self.device)

    @cached_property
    def _merger(self) -> SegmentMerger:
        return SegmentMerger(self.trained_model.config)

    def _select_job_device[T: InputClip | Tensor](self, clips: Iterable[T]) -> Iterator[T]:
        """Move to a GPU if `clips` make the job large and the model is not tiny. Return them."""
        clips = self._device_selector.add_clips(clips, self._iterate_modules)
        if self.device != self._device_selector.device:
            self.device = self._device_selector.device
            self._generator.move_to_device(self.device)
            vars(self).pop("extractor", None)  # The next use rebuilds it on the device.
        return clips

    def _iterate_modules(self) -> Iterator[nn.Module]:
        """Yield the networks and then any frontend, which is built only if it is requested."""
        yield self.networks
        if self.accepts_audio:
            yield self.extractor.frontend

    def _map_results(
        self,
        audio: Any,
        sample_rate: float | None,
        select_output: Callable[[CaptionResult], Any],
        segments: bool = False,
    ) -> Any:
        """Apply `select_output` to the result of one clip, or of each clip. Raise any error."""

        def stream_outputs(clips: Iterable[AudioInput]) -> Iterator[Any]:
            for result in self.listen(clips, sample_rate, segments):
                yield result if isinstance(result, CfsrError) else select_output(result)

        return collect_results(audio, stream_outputs)

    def _load_precomputed(self, clip: InputClip) -> list[FeatureChunk | ClipEnd]:
        """Return the stream items of a clip of precomputed features, whose duration is unknown."""
        try:
            features = self.extract_features(clip)
        except CfsrError as error:
            return [ClipEnd(error)]
        return [FeatureChunk(0, 0, features, is_whole_clip=True), ClipEnd()]
