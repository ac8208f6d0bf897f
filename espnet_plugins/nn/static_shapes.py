"""The choice between skipping padding and masking it.

Skipping padding saves arithmetic, which suits a CPU, but it reads lengths from the device and gives
each batch new tensor shapes. Within `use_static_shapes`, the networks compute padding and mask it
instead. No value is read and no shape depends on a value, as a CUDA graph requires. Both ways give
the same results, apart from rounding and dropout masks.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_max_total_frames: ContextVar[int | None] = ContextVar("max_total_frames", default=None)


@contextmanager
def use_static_shapes(max_total_frames: int) -> Iterator[None]:
    """Run the block with static shapes, on a batch with at most `max_total_frames` input frames.

    The bound excludes padding. It sizes the input of an encoder that concatenates the clips.
    """
    token = _max_total_frames.set(max_total_frames)
    try:
        yield
    finally:
        _max_total_frames.reset(token)


def get_max_total_frames() -> int | None:
    """Return the argument of the enclosing `use_static_shapes`, or None outside of it."""
    return _max_total_frames.get()


def has_static_shapes() -> bool:
    """Return whether the caller is within `use_static_shapes`."""
    return get_max_total_frames() is not None


def find_rows_to_compute(mask: Tensor) -> Tensor:
    """Return the flat indices at which `mask` is True or, with static shapes, all of them."""
    if has_static_shapes():
        return torch.arange(mask.numel(), device=mask.device)
    return mask.flatten().nonzero()[:, 0]


def supports_static_shapes(component: object) -> bool:
    """Return whether the class of `component` itself sets `supports_static_shapes = True`.

    The attribute is not inherited: a CUDA graph replays kernels only, so it would silently freeze
    any Python state or random draw that a subclass adds.
    """
    return vars(type(component)).get("supports_static_shapes", False)
