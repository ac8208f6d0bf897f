"""A frozen pretrained CNN10 as the frontend."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from espnet_plugins.config.constraints import PositiveInt
from espnet_plugins.downloads.resources import locate_weights
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.encoders.cnn10 import Cnn10Encoder
from espnet_plugins.models.encoders.cnn10_checkpoints import load_cnn10_weights
from espnet_plugins.models.frontends.frozen import FrozenFrontend
from espnet_plugins.models.frontends.log_mel import LogMelFrontend
from espnet_plugins.nn.padding import pad_batch, unpad_batch
from espnet_plugins.utils.hashing import hash_file


class Cnn10Frontend(FrozenFrontend):
    """Runs a `Cnn10Encoder` in eval mode, on the log-mel features that it was pretrained with.

    Args:
        model: The pretrained weights. A frame lasts 0.16 s with `pann`, and 0.32 s with `atcnn`.
        pretrained: Whether to load the authors' weights. It is false in a trained model, which
            stores the weights.
        pretrained_path: The checkpoint of `model`. By default it is the one that the recipe's db.sh
            or conf/downloads.yaml names, so it is required outside a recipe directory.
        fs: The sample rate, which must be that of `model` if it is set. ESPnet's asr.sh passes it.
        pool: The number of consecutive frames that are averaged into one.

    Raises:
        CfsrError: If `fs` is another rate, or the pretrained weights cannot be loaded.
    """

    def __init__(
        self,
        model: Literal["pann", "atcnn"] = "pann",
        pretrained: bool = True,
        pretrained_path: str | None = None,
        fs: int | str | None = None,
        pool: PositiveInt = 1,
    ) -> None:
        super().__init__()
        self.model = model
        self.pool = pool
        self.log_mel = LogMelFrontend(preset=model)
        self.fs = self.log_mel.fs
        if fs is not None and str(fs).lower() not in (str(self.fs), f"{self.fs / 1000:g}k"):
            raise CfsrError(f"fs must be {self.fs} Hz for the {model} weights, got {fs}")
        self.encoder = Cnn10Encoder(self.log_mel.output_size())
        if pretrained:
            load_cnn10_weights(self.encoder, model, _fetch_checkpoint(model, pretrained_path))
        self.requires_grad_(False)

    @classmethod
    def get_identity(cls, conf: Mapping[str, Any]) -> str:
        """Return the hash of the checkpoint, which is downloaded if necessary."""
        return hash_file(_fetch_checkpoint(conf.get("model", "pann"), conf.get("pretrained_path")))

    def get_self_contained_conf(self) -> dict[str, Any]:
        """Return the constructor arguments, with `pretrained` set to false."""
        return {"model": self.model, "pool": self.pool, "pretrained": False}

    def output_size(self) -> int:
        """Return the size of a frame."""
        return self.encoder.output_size()

    @torch.no_grad()
    def forward(self, input: Tensor, input_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map waveforms, (clips, samples), to frames, (clips, frames, 512), and their lengths."""
        self.encoder.eval()  # a parent module's train() also reaches the frozen encoder
        frames, lengths, _ = self.encoder(*self.log_mel(input, input_lengths))
        clips = unpad_batch(frames, lengths)
        return pad_batch([F.avg_pool1d(clip.T, self.pool, ceil_mode=True).T for clip in clips])


def _fetch_checkpoint(name: str, configured_path: str | None) -> Path:
    """Return `configured_path`, or else the recipe's checkpoint `name`, downloaded if necessary."""
    if configured_path is not None:
        return Path(configured_path)
    resource = locate_weights(name)
    resource.require_download_space()
    resource.download_if_missing()
    return resource.path
