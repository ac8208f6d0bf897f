"""Kernel fusion with `torch.compile`, for functions that are limited by memory bandwidth."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

logger = logging.getLogger(__name__)


class FusedFunction:
    """Calls `function`, compiled if its first argument is on a CUDA device.

    The first dimension of each tensor argument is dynamic, so one compilation serves every length.
    If compilation fails, such as on a machine with no C compiler, `function` runs as it is.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._compiled_function: Callable[..., Tensor] | None = None

    def __call__(self, inputs: Tensor, *arguments: Any) -> Tensor:
        if inputs.is_cuda:
            return self.call_compiled(inputs, *arguments)
        return self._function(inputs, *arguments)

    def call_compiled(self, inputs: Tensor, *arguments: Any) -> Tensor:
        """Call the compiled function, on any device."""
        # Importing the compiler takes over a second.
        from torch._dynamo import maybe_mark_dynamic
        from torch._dynamo.exc import TorchDynamoException

        if self._compiled_function is None:
            self._compiled_function = torch.compile(self._function, dynamic=False)
        for argument in (inputs, *arguments):
            if isinstance(argument, Tensor):
                maybe_mark_dynamic(argument, 0)
        try:
            return self._compiled_function(inputs, *arguments)
        except TorchDynamoException as error:
            _warn_once(str(error).strip().partition("\n")[0])
            self._compiled_function = self._function
            return self._function(inputs, *arguments)


@cache
def _warn_once(cause: str) -> None:
    logger.warning("torch.compile failed, so batch norm runs unfused and slower (%s)", cause)
