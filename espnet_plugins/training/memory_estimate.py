"""Estimation of the memory that the largest training batch needs."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from espnet_plugins.config.schema import CaptionerSettings
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.captioner import Captioner
from espnet_plugins.nn.devices import get_memory_bytes
from espnet_plugins.training.samplers import PairSampler
from espnet_plugins.training.trainer import derive_seed

_SHORT_PROBE_FRAMES = 128
_LONG_PROBE_FRAMES = 256
_PROBE_TOKENS = 12
_BACKWARD_OVERHEAD_FACTOR = 1.25  # the backward pass needs more than the saved activations


def require_memory(
    model: Captioner,
    settings: CaptionerSettings,
    input_size: int,
    frame_counts: Mapping[str, int],
    caption_counts: Mapping[str, int],
    device: torch.device,
    world_size: int,
) -> None:
    """Check that the activations of the largest batch of any epoch fit in the device's memory.

    Args:
        model: A captioner to measure. It is modified, so discard it afterwards.
        settings: The captioner config.
        input_size: The size of a feature frame.
        frame_counts: The number of feature frames of each training clip.
        caption_counts: The number of captions of each training clip.
        device: The training device.
        world_size: The number of processes among which each batch is divided.

    Raises:
        CfsrError: If the estimate exceeds the total memory of `device`.
    """
    short_bytes = _measure_activation_bytes(model, _SHORT_PROBE_FRAMES, input_size, device)
    long_bytes = _measure_activation_bytes(model, _LONG_PROBE_FRAMES, input_size, device)
    extra_frames = _LONG_PROBE_FRAMES - _SHORT_PROBE_FRAMES
    bytes_per_frame = _BACKWARD_OVERHEAD_FACTOR * (long_bytes - short_bytes) / extra_frames
    total_bytes = get_memory_bytes(device)
    if bytes_per_frame * settings.batch_size * max(frame_counts.values()) <= total_bytes:
        return  # even the worst case fits, so the batches need not be sampled

    sampler = PairSampler(
        caption_counts, settings.captions_per_clip, settings.batch_size, world_size=world_size
    )
    max_batch_frames = max(
        sum(frame_counts[clip_id] for clip_id, _ in batch)
        for epoch in range(1, settings.max_epoch + 1)
        for batch in sampler.generate(derive_seed(settings.seed) + epoch)
    )
    required_bytes = bytes_per_frame * max_batch_frames
    if required_bytes > total_bytes:
        max_batch_size = max(1, int(settings.batch_size * total_bytes / required_bytes))
        raise CfsrError(
            f"the largest batch needs about {required_bytes / 1e9:.0f} GB, but this machine's "
            f"{device.type} has {total_bytes / 1e9:.0f} GB. Set batch_size to {max_batch_size} or "
            "less (accum_grad can keep the effective batch size), shorten the clips, or use "
            "conf/efficientat.yaml"
        )


def _measure_activation_bytes(
    model: Captioner, frame_count: int, input_size: int, device: torch.device
) -> int:
    """Return the size of the tensors that autograd saves for one clip with one caption."""
    bytes_by_address: dict[int, int] = {}

    def record_storage(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()
        bytes_by_address[storage.data_ptr()] = storage.nbytes()
        return tensor

    features = torch.randn(1, frame_count, input_size).to(device)
    feature_lengths = torch.tensor([frame_count]).to(device)
    captions = torch.full((1, 1, _PROBE_TOKENS), 1).to(device)
    caption_lengths = torch.tensor([[_PROBE_TOKENS]]).to(device)
    model.objective = replace(model.objective, proxy_weight=0)  # the probe has no centroids
    model.to(device)
    with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
        model(features, feature_lengths, captions, caption_lengths)
    return sum(bytes_by_address.values())
