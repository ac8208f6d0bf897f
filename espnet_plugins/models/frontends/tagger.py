"""The base class of frontends that run a frozen AudioSet tagger on the windows of a clip."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched, chain, islice
from typing import Any, ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from espnet_plugins.downloads.pretrained_weights import fetch_pretrained_weights
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.efficientat import NUM_AUDIOSET_CLASSES
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.nn.padding import pad_batch, unpad_batch
from espnet_plugins.utils.hashing import hash_file

TaggerOutput = Literal["frames", "tags", "both"]

_BATCH_WINDOWS = 16


class WindowEncoding(NamedTuple):
    """A tagger's result for one window."""

    frames: Tensor  # (frames, frame_size)
    probabilities: Tensor  # (527,)


class TaggerFrontend(FrozenFrontend):
    """Splits a clip into windows, and runs a tagger on each.

    A subclass also takes `pretrained`, which is whether to load the authors' weights, and `fs`,
    which must be the tagger's sample rate. A trained model stores the weights, so its `pretrained`
    is false. The constructor raises `CfsrError` for another rate, or if the weights are unusable.

    Args:
        tagger: The network, which is frozen.
        model: The name of the tagger's pretrained weights.
        output: `frames` for the tagger's frame embeddings; `tags` for the 527 AudioSet
            probabilities, with one row per window; or `both` for each frame concatenated with the
            probabilities of its window.
        pool: The number of consecutive frames of a window that are averaged into one.

    Attributes:
        default_model: The default of the subclass's `model` argument.
        length_step_samples: The windows of a batch are padded to a multiple of this length.
        frame_size: The size of a frame embedding.
    """

    default_model: ClassVar[str]
    length_step_samples: ClassVar[int]
    frame_size: int
    tagger: nn.Module

    def __init__(self, tagger: nn.Module, model: str, output: TaggerOutput, pool: int) -> None:
        super().__init__()
        self.tagger = tagger.requires_grad_(False)
        self.model = model
        self.output = output
        self.pool = pool

    @classmethod
    def get_identity(cls, conf: Mapping[str, Any]) -> str:
        """Return the hash of the tagger's checkpoint, which is downloaded if necessary."""
        return hash_file(fetch_pretrained_weights(conf.get("model", cls.default_model)))

    def get_self_contained_conf(self) -> dict[str, Any]:
        """Return the constructor arguments, with `pretrained` set to false."""
        return {"model": self.model, "output": self.output, "pool": self.pool, "pretrained": False}

    def output_size(self) -> int:
        """Return the size of a row of features."""
        sizes = {
            "frames": self.frame_size,
            "tags": NUM_AUDIOSET_CLASSES,
            "both": self.frame_size + NUM_AUDIOSET_CLASSES,
        }
        return sizes[self.output]

    def forward(self, input: Tensor, input_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map waveforms, (clips, samples), to features, (clips, rows, size), and their lengths."""
        clip_windows = [self.split_windows(clip) for clip in unpad_batch(input, input_lengths)]
        encodings = self.encode_windows(list(chain.from_iterable(clip_windows)))
        rows = map(self._select_rows, encodings)
        return pad_batch([torch.cat(list(islice(rows, len(windows)))) for windows in clip_windows])

    @torch.no_grad()
    def encode_windows(
        self, windows: Sequence[Tensor], in_batches: bool | None = None
    ) -> list[WindowEncoding]:
        """Run the tagger in float32, since bfloat16 changes the class probabilities noticeably.

        Args:
            windows: Waveforms, (samples,), no longer than those of `split_windows`.
            in_batches: Whether to pad the windows to batches of a few fixed shapes, which changes
                results only by rounding. By default this is done except on a CPU, which is fastest
                with one window at a time.
        """
        if self.tagger.training:  # a parent module's train() also reaches the frozen tagger
            self.tagger.eval()
        device = windows[0].device
        if in_batches is None:
            in_batches = device.type != "cpu"
        windows = [window.float() for window in windows]
        with torch.autocast(device.type, enabled=False):
            if in_batches:
                return self._encode_in_batches(windows)
            return [self._encode_window(window) for window in windows]

    @abstractmethod
    def split_windows(self, waveform: Tensor) -> Sequence[Tensor]:
        """Split `waveform`, (samples,), into consecutive windows that the tagger accepts."""

    @abstractmethod
    def _encode_window(self, window: Tensor) -> WindowEncoding:
        """Run the tagger on one window, (samples,)."""

    @abstractmethod
    def _encode_batch(self, windows: Sequence[Tensor], sample_count: int) -> list[WindowEncoding]:
        """Run the tagger on `windows`, padded to `sample_count` samples, masking the padding."""

    def _encode_in_batches(self, windows: Sequence[Tensor]) -> list[WindowEncoding]:
        """Encode `windows` in full batches of similar lengths, since cuDNN plans each new shape."""
        indices_by_length = defaultdict(list)
        for index, window in enumerate(windows):
            step_count = max(1, math.ceil(len(window) / self.length_step_samples))
            indices_by_length[step_count * self.length_step_samples].append(index)
        encodings: dict[int, WindowEncoding] = {}
        for sample_count, indices in indices_by_length.items():
            for batch_indices in batched(indices, _BATCH_WINDOWS):
                batch = [windows[index] for index in batch_indices]
                batch += batch[:1] * (_BATCH_WINDOWS - len(batch))
                batch_encodings = self._encode_batch(batch, sample_count)
                encodings.update(zip(batch_indices, batch_encodings, strict=False))
        return [encodings[index] for index in range(len(windows))]

    def _select_rows(self, encoding: WindowEncoding) -> Tensor:
        """Return the features, (rows, size), of one window."""
        probabilities = encoding.probabilities[None]
        if self.output == "tags":
            return probabilities
        frames = F.avg_pool1d(encoding.frames.T, self.pool, ceil_mode=True).T
        if self.output == "frames":
            return frames
        return torch.cat([frames, probabilities.expand(len(frames), -1)], 1)


def validate_fs(fs: int | str, expected_hz: int, tagger_name: str) -> int:
    """Return `expected_hz` if `fs` is that rate, also in the form "16k" of ESPnet's asr.sh.

    Raises:
        CfsrError: If `fs` is another rate.
    """
    if str(fs).lower() not in (str(expected_hz), f"{expected_hz // 1000}k"):
        raise CfsrError(f"fs must be {expected_hz} Hz for {tagger_name}, got {fs}")
    return expected_hz


def unpad_encodings(
    frames: Tensor, frame_counts: Sequence[int], probabilities: Tensor
) -> list[WindowEncoding]:
    """Split `frames`, (windows, frames, size), and `probabilities`, (windows, 527), by window."""
    return [
        WindowEncoding(frames[index, :frame_count], probabilities[index])
        for index, frame_count in enumerate(frame_counts)
    ]


def stack_waveforms(waveforms: Sequence[Tensor], sample_count: int) -> Tensor:
    """Pad `waveforms`, each (samples,), with zeros, and return (waveforms, sample_count)."""
    return torch.stack([F.pad(samples, (0, sample_count - len(samples))) for samples in waveforms])
