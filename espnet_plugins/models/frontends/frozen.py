"""The base class of frontends that have pretrained weights."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

from espnet2.asr.frontend.abs_frontend import AbsFrontend


class FrozenFrontend(AbsFrontend):
    """The base class of a frontend whose weights are loaded by its constructor and never trained.

    Stage 2 runs the frontend once per clip, and reuses the features while `get_identity` is
    unchanged. A trained model stores the weights and `get_self_contained_conf`, so it needs no
    access to the original checkpoint.

    Attributes:
        fs: The sample rate in Hz.

    Example:
        >>> from pathlib import Path
        >>> import torch
        >>> from espnet_plugins.utils.hashing import hash_file
        >>> class LearnedFilterbank(FrozenFrontend):
        ...     fs = 16_000
        ...
        ...     def __init__(self, checkpoint=None):
        ...         super().__init__()
        ...         self.conv = torch.nn.Conv1d(1, 64, kernel_size=160, stride=160)
        ...         if checkpoint is not None:
        ...             self.conv.load_state_dict(torch.load(checkpoint))
        ...         self.requires_grad_(False)
        ...
        ...     @classmethod
        ...     def get_identity(cls, conf):
        ...         return hash_file(Path(conf["checkpoint"]))
        ...
        ...     def get_self_contained_conf(self):
        ...         return {"checkpoint": None}
        ...
        ...     def output_size(self):
        ...         return 64
        ...
        ...     def forward(self, input, input_lengths):
        ...         return self.conv(input[:, None]).mT, input_lengths // 160

        With the class in `my_frontend.py`, a config selects it as follows::

            frontend: my_frontend.LearnedFilterbank
            frontend_conf: {checkpoint: filterbank.pt}
    """

    fs: int
    _constructor_arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Record the constructor arguments for `reload_pretrained_parameters`."""
        frontend = super().__new__(cls)
        frontend._constructor_arguments = args, kwargs
        return frontend

    def reload_pretrained_parameters(self) -> None:
        """Restore the weights from a new instance. ESPnet calls this after applying `init`."""
        args, kwargs = self._constructor_arguments
        self.load_state_dict(type(self)(*args, **kwargs).state_dict())

    @classmethod
    @abstractmethod
    def get_identity(cls, conf: Mapping[str, Any]) -> str:
        """Return a string, such as a file hash, that identifies the weights that `conf` names.

        `conf` holds the constructor arguments. The weights need not be loaded.
        """

    @classmethod
    def get_revision(cls, conf: Mapping[str, Any]) -> str | None:
        """Return the local version of the weights if their identity is only a name, else None."""
        return None

    @abstractmethod
    def get_self_contained_conf(self) -> dict[str, Any]:
        """Return constructor arguments that build this architecture with no file or download.

        They must be JSON-serializable. The caller loads the weights afterwards.
        """
