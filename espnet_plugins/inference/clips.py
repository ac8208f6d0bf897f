"""Convert the inputs that `Audio2Text` accepts to clips with one interface."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
from torch import Tensor

from espnet_plugins.audio.feature_files import validate_features
from espnet_plugins.audio.loading import stream_samples
from espnet_plugins.audio.spooling import EncodedAudio, is_encoded_audio, spool_audio, spool_if_pipe
from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.excerpt import Excerpt


@dataclass(frozen=True)
class ArrayClip:
    """An array in memory: a waveform if it has a `sample_rate`, and features otherwise."""

    array: np.ndarray
    sample_rate: float | None

    def __str__(self) -> str:
        return "the array"

    def stream(self, sample_rate: int, skip_silent_channels: bool = False) -> Iterator[np.ndarray]:
        """Return blocks of the mono waveform, resampled to `sample_rate`.

        Raises:
            CfsrError: If the array's own sample rate is unknown.
        """
        if self.sample_rate is None:
            raise CfsrError(
                "sample_rate is required for an audio array, got None; "
                "pass sample_rate, or an (array, sample_rate) pair"
            )
        return stream_samples(self.array, self.sample_rate, sample_rate, skip_silent_channels)

    def read(self, sample_rate: int) -> np.ndarray:
        """Return the mono waveform, of shape (samples,), resampled to `sample_rate`."""
        return np.concatenate(list(self.stream(sample_rate)))

    def get_duration(self) -> float | None:
        """Return the duration in seconds, or `None` if the sample rate is unknown."""
        return max(self.array.shape) / self.sample_rate if self.sample_rate else None

    def load_features(self) -> np.ndarray | None:
        """Return the array as (frames, feature_size) features, or `None` for a waveform."""
        return None if self.sample_rate else validate_features(self, self.array)


@dataclass(frozen=True)
class UnreadableClip:
    """A stream that could not be copied. Reading it raises `error`, as reading a bad file does."""

    error: CfsrError

    def _raise_error(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.error

    stream = _raise_error
    read = _raise_error
    get_duration = _raise_error
    load_features = _raise_error


type InputClip = Excerpt | ArrayClip | UnreadableClip
type AudioInput = (
    str
    | os.PathLike[str]
    | EncodedAudio
    | Excerpt
    | np.ndarray
    | Tensor
    | tuple[np.ndarray | Tensor, float]
)


def convert_to_clip(audio: AudioInput | InputClip, sample_rate: float | None) -> InputClip:
    """Wrap `audio` in a clip. `sample_rate` applies to an array that is not paired with a rate."""
    if isinstance(audio, ArrayClip | UnreadableClip):
        return audio
    try:
        if isinstance(audio, Excerpt):
            return replace(audio, path=_convert_to_path(audio.path))
        if isinstance(audio, str | os.PathLike) or is_encoded_audio(audio):
            return Excerpt(_convert_to_path(audio))
    except CfsrError as error:
        return UnreadableClip(error)
    samples: Any
    if isinstance(audio, tuple):
        samples, sample_rate = audio
    else:
        samples = audio
    if isinstance(samples, Tensor):
        if samples.is_floating_point():
            samples = samples.float()  # NumPy has no bfloat16.
        samples = samples.numpy(force=True)
    # Copy the array: clips are prefetched, and the caller may reuse its buffer for the next one.
    return ArrayClip(np.array(samples), sample_rate)


def is_single_clip(audio: object) -> bool:
    """Return whether `audio` is one clip rather than a collection of clips."""
    if isinstance(audio, tuple):
        return len(audio) == 2 and isinstance(audio[1], Real)
    clip_types = str | os.PathLike | Excerpt | np.ndarray | Tensor
    return isinstance(audio, clip_types) or is_encoded_audio(audio)


def collect_results(audio: Any, stream_results: Callable[[Any], Iterable[Any]]) -> Any:
    """Return the result of one clip, or a list of results if `audio` is a collection of clips.

    Args:
        audio: A clip, or an iterable of clips.
        stream_results: Maps an iterable of clips to the result or the `CfsrError` of each.

    Raises:
        CfsrError: The first error of `stream_results`.
    """
    is_single = is_single_clip(audio)
    results = []
    for result in stream_results([audio] if is_single else audio):
        if isinstance(result, CfsrError):
            raise result
        results.append(result)
    return results[0] if is_single else results


def _convert_to_path(audio: object) -> Path:
    """Return the path of a file, or of a temporary copy of a pipe, bytes or a file object."""
    if isinstance(audio, Path):
        return spool_if_pipe(audio)
    if isinstance(audio, str | os.PathLike):
        return spool_if_pipe(Path(audio))
    return spool_audio(cast(EncodedAudio, audio))
