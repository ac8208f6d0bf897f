"""Load the pretrained CNN10 checkpoints of PANN and AT-CNN, whose keys differ from ours."""

import logging
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from espnet_plugins.errors import CfsrError
from espnet_plugins.nn.state_dicts import read_checkpoint, validate_weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _CheckpointLayout:
    """A checkpoint's names for the submodules of `Cnn10Encoder`."""

    input_norm: str
    convs: list[str]
    norms: list[str]

    def translate_key(self, encoder_key: str) -> str:
        """Return the checkpoint's key for a state-dict key of `Cnn10Encoder`."""
        module_names = {"input_norm": self.input_norm}
        module_names |= {f"convs.{index}": name for index, name in enumerate(self.convs)}
        module_names |= {f"norms.{index}": name for index, name in enumerate(self.norms)}
        module_name, _, tensor_name = encoder_key.rpartition(".")
        return f"{module_names.get(module_name, module_name)}.{tensor_name}"


CHECKPOINT_LAYOUTS = {
    "pann": _CheckpointLayout(
        input_norm="bn0",
        convs=[f"conv_block{block}.conv{layer}" for block in (1, 2, 3, 4) for layer in (1, 2)],
        norms=[f"conv_block{block}.bn{layer}" for block in (1, 2, 3, 4) for layer in (1, 2)],
    ),
    "atcnn": _CheckpointLayout(
        input_norm="init_bn",
        convs=[f"features.{block}.{layer}" for block in (0, 3, 6, 9) for layer in (0, 3)],
        norms=[f"features.{block}.{layer}" for block in (0, 3, 6, 9) for layer in (1, 4)],
    ),
}


def load_cnn10_weights(encoder: nn.Module, layout_name: str, path: Path) -> None:
    """Load every weight of `encoder`, except those of its `head`, from a pretrained checkpoint.

    The checkpoint's other tensors, such as its AudioSet classifier, are logged and ignored.

    Args:
        encoder: A `Cnn10Encoder`.
        layout_name: A key of `CHECKPOINT_LAYOUTS`.
        path: The checkpoint, which holds a state dict directly or under the key "model".

    Raises:
        CfsrError: If `layout_name` is unknown, the file cannot be read, or a weight is missing,
            has another shape or is not finite.
    """
    if layout_name not in CHECKPOINT_LAYOUTS:
        raise CfsrError(
            f"pretrained must be one of {', '.join(CHECKPOINT_LAYOUTS)}, got {layout_name!r}"
        )
    layout = CHECKPOINT_LAYOUTS[layout_name]
    checkpoint = read_checkpoint(path)
    weights = checkpoint.get("model", checkpoint)

    encoder_weights = encoder.state_dict()
    checkpoint_keys = {
        key: layout.translate_key(key) for key in encoder_weights if not key.startswith("head.")
    }
    expected_shapes = {checkpoint_keys[key]: encoder_weights[key].shape for key in checkpoint_keys}
    used_weights = {key: tensor for key, tensor in weights.items() if key in expected_shapes}
    validate_weights(expected_shapes, used_weights, f"{path} (read as {layout_name} weights)")
    state_dict = {key: used_weights[checkpoint_keys[key]] for key in checkpoint_keys}
    encoder.load_state_dict(state_dict, strict=False)  # only `head` is missing
    if unused_keys := [key for key in weights if key not in expected_shapes]:
        logger.info("%s: unused keys: %s", path, ", ".join(unused_keys))
