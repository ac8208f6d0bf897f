"""Rename the AST weights that release 0.2.0 stored under the internal names of transformers."""

import re
from collections.abc import Mapping

# The modules of an encoder layer, with the names that `save_pretrained` writes. Early releases of
# transformers 5 used those names internally too. Whisper has none of these modules.
_AST_SAVED_NAMES = {
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attention.output.dense",
    "mlp.fc1": "intermediate.dense",
    "mlp.fc2": "output.dense",
    "layernorm_before": "layernorm_before",
    "layernorm_after": "layernorm_after",
}
_LAYER_KEY = re.compile(r"(?P<prefix>.*network)\.layers\.(?P<index>\d+)\.(?P<module>.+)\.(\w+)")


def migrate_frontend_weights[T](weights: Mapping[str, T]) -> dict[str, T]:
    """Return the state dict of a `pretrained` frontend with the names of `save_pretrained`.

    A weight that occurs under both names keeps the later value.
    """
    return {_migrate_key(key): tensor for key, tensor in weights.items()}


def _migrate_key(key: str) -> str:
    match = _LAYER_KEY.fullmatch(key)
    if match is None or match["module"] not in _AST_SAVED_NAMES:
        return key
    prefix, layer_index, module_name, parameter_name = match.groups()
    return f"{prefix}.encoder.layer.{layer_index}.{_AST_SAVED_NAMES[module_name]}.{parameter_name}"
