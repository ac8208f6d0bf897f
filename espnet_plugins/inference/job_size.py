"""Choose the device of a captioning job: a GPU only if the job repays the time to start CUDA."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn

from espnet_plugins.errors import CfsrError
from espnet_plugins.inference.clips import Excerpt, InputClip
from espnet_plugins.nn.devices import select_device

LARGE_JOB_CLIP_COUNT = 48
LARGE_JOB_SECONDS = 15 * 60
# Below this size, launching a model's kernels takes longer than running it on a CPU.
MIN_GPU_PARAMETER_COUNT = 1_000_000


class DeviceSelector:
    """Counts the clips, and their seconds of audio, over all calls to one captioner.

    Args:
        requested_device: A torch device, which is final, or None to choose by the job's size.
        accepts_audio: Whether the clips are audio. Otherwise their duration is not counted.

    Attributes:
        device: The requested device or, until the job is large, the CPU.

    Raises:
        CfsrError: If `requested_device` is unusable.
    """

    def __init__(self, requested_device: str | None, accepts_audio: bool) -> None:
        self.device = select_device(requested_device or "cpu")
        self._is_final = requested_device is not None or not torch.cuda.device_count()
        self._accepts_audio = accepts_audio
        self._clip_count = 0
        self._seconds = 0.0

    def add_clips[T: InputClip | Tensor](
        self, clips: Iterable[T], get_modules: Callable[[], Iterable[nn.Module]]
    ) -> Iterator[T]:
        """Count `clips` until the job is large, then update `device`. Return all of the clips.

        Args:
            clips: Clips or their features.
            get_modules: Returns the model's networks. A GPU is used only if one of them has
                `MIN_GPU_PARAMETER_COUNT` weights. It is not called for a small job.
        """
        iterator = iter(clips)
        counted_clips = []
        while not self._is_final and (clip := next(iterator, None)) is not None:
            counted_clips.append(clip)
            self._clip_count += 1
            if self._accepts_audio and not isinstance(clip, Tensor):
                self._seconds += estimate_seconds(clip)
            if self._clip_count >= LARGE_JOB_CLIP_COUNT or self._seconds >= LARGE_JOB_SECONDS:
                self._is_final = True
                if any(map(_is_large_module, get_modules())):
                    self.device = select_device(None)
        return chain(counted_clips, iterator)


def estimate_seconds(clip: InputClip) -> float:
    """Return the duration of `clip`, or 0 if it is unknown or reading it would consume a pipe."""
    with suppress(CfsrError, OSError, ValueError):  # Captioning the clip reports its error.
        if not isinstance(clip, Excerpt) or Path(clip.path).is_file():
            return clip.get_duration() or 0
    return 0


def _is_large_module(module: nn.Module) -> bool:
    """Return whether `module` has at least `MIN_GPU_PARAMETER_COUNT` weights."""
    return sum(map(Tensor.numel, module.parameters())) >= MIN_GPU_PARAMETER_COUNT
