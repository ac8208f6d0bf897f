"""The weight names of `save_pretrained`, which are stable across releases of `transformers`."""

from typing import Any

import torch


def get_saved_names(config: Any) -> dict[str, str]:
    """Map each state-dict key of the model of `config` to the name that `save_pretrained` writes.

    The model's checkpoint format must differ from its state dict in names only, as AST's does.
    """
    from transformers import AutoModel
    from transformers.core_model_loading import revert_weight_conversion

    # A loaded model would repeat its checkpoint's names, which can have a task head's prefix.
    with torch.device("meta"):
        model = AutoModel.from_config(config, trust_remote_code=False)
    keys = list(model.state_dict())
    key_indices = {key: torch.tensor(index) for index, key in enumerate(keys)}
    renamed_indices = revert_weight_conversion(model, key_indices)
    return {keys[int(index)]: saved_name for saved_name, index in renamed_indices.items()}
