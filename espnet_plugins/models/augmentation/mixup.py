"""Mixup as in CoNeTTE, on the encoder output and the token embeddings but not on the targets."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from espnet_plugins.models.decoder import find_token_embedding
from espnet_plugins.nn.padding import make_length_mask


@contextmanager
def apply_mixup(
    encoded: Tensor, lengths: Tensor, decoder: nn.Module, alpha: float
) -> Iterator[tuple[Tensor, Tensor]]:
    """Mix each clip with the previous one in the batch, and likewise their token embeddings.

    Batches are shuffled, so the previous clip is a random partner. Nothing is mixed if `alpha` is 0
    or the batch has one clip.

    Args:
        encoded: The encoder output, (clips, frames, size).
        lengths: The number of frames of each clip, (clips,).
        decoder: The decoder, whose embedding outputs are mixed inside the `with` block.
        alpha: The parameter of the symmetric beta distribution of the mixing weight.

    Yields:
        The mixed encoder output and its lengths, with the shapes of `encoded` and `lengths`.

    Raises:
        CfsrError: If `decoder` has no `nn.Embedding`.
    """
    clip_count = len(encoded)
    if not alpha or clip_count < 2:
        yield encoded, lengths
        return
    concentration = encoded.new_full((), alpha)
    # Argument validation would read from the device.
    weight = torch.distributions.Beta(concentration, concentration, validate_args=False).sample()
    weight = torch.maximum(weight, 1 - weight)  # the clip that supplies the targets must dominate

    def mix_rows(rows: Tensor) -> Tensor:
        rows_per_clip = len(rows) // clip_count
        return weight * rows + (1 - weight) * rows.roll(rows_per_clip, 0)

    frames = encoded.masked_fill(~make_length_mask(lengths, encoded.size(1))[..., None], 0)
    _, embedding = find_token_embedding(decoder)
    with embedding.register_forward_hook(lambda _module, _inputs, output: mix_rows(output)):
        yield mix_rows(frames), torch.maximum(lengths, lengths.roll(1))
