"""A Transformer decoder with a key-value cache."""

import math
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from espnet_plugins.config.constraints import FractionBelowOne, PositiveInt
from espnet_plugins.errors import CfsrError
from espnet_plugins.models.decoder import CaptionDecoder, Memory, State

_POSITIONAL_ENCODING_BASE = 10_000
# cuDNN's attention is excluded, since it makes a new plan for each sequence length.
_CUDA_ATTENTION_BACKENDS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

# The indices of a block's sublayers in its `norms`.
_SELF_ATTENTION = 0
_CROSS_ATTENTION = 1
_FEED_FORWARD = 2


class CachedTransformerDecoder(CaptionDecoder):
    """The decoder of Vaswani et al. (2017), with sinusoidal positional encodings.

    The memory is the frame mask followed by each block's cross-attention keys and values. The state
    is each block's self-attention keys and values. All keys and values have the shape
    (clips or captions, heads, length, head size).

    Args:
        vocab_size: The number of tokens.
        encoder_output_size: The size of an encoder frame.
        hidden_size: The model dimension.
        attention_heads: The number of attention heads.
        linear_units: The hidden size of the feed-forward sublayers.
        num_blocks: The number of decoder blocks.
        dropout_rate: The probability of every dropout.
        normalize_before: Whether layer norm precedes each sublayer instead of following it.

    Attributes:
        memory_projection: Maps an encoder frame to the cross-attention key and value of all blocks.

    Raises:
        CfsrError: If `hidden_size` is not a multiple of `2 * attention_heads`.
    """

    supports_static_shapes = True

    def __init__(
        self,
        vocab_size: int,
        encoder_output_size: int,
        hidden_size: PositiveInt = 512,
        attention_heads: PositiveInt = 4,
        linear_units: PositiveInt = 2048,
        num_blocks: PositiveInt = 2,
        dropout_rate: FractionBelowOne = 0.5,
        normalize_before: bool = False,
    ) -> None:
        super().__init__()
        if hidden_size % (2 * attention_heads):
            raise CfsrError(
                "hidden_size must be an even multiple of attention_heads, got "
                f"hidden_size={hidden_size} and attention_heads={attention_heads}"
            )
        self.head_count = attention_heads
        self.hidden_size = hidden_size
        self.embedding = nn.Embedding(vocab_size, hidden_size)
        nn.init.normal_(self.embedding.weight, std=hidden_size**-0.5)
        self.dropout = nn.Dropout(dropout_rate)
        self.memory_projection = nn.Linear(encoder_output_size, 2 * num_blocks * hidden_size)
        self.blocks = nn.ModuleList(
            _DecoderBlock(
                hidden_size, attention_heads, linear_units, dropout_rate, normalize_before
            )
            for _ in range(num_blocks)
        )
        self.final_norm = nn.LayerNorm(hidden_size) if normalize_before else nn.Identity()
        self.output_layer = nn.Linear(hidden_size, vocab_size)

    def remember(self, encoded: Tensor, mask: Tensor) -> Memory:
        """Compute the cross-attention keys and values. See `CaptionDecoder.remember`."""
        projections = self.memory_projection(encoded).split(self.hidden_size, -1)
        keys_and_values = [
            _split_heads(projection, self.head_count).contiguous() for projection in projections
        ]
        return [mask[:, None, None], *keys_and_values]

    def advance(self, tokens: Tensor, state: State, memory: Memory) -> tuple[Tensor, State]:
        """Process `tokens` in parallel and extend the cache. See `CaptionDecoder.advance`."""
        cached_length = state[0].size(2) if state else 0
        positions = torch.arange(cached_length + tokens.size(1), device=tokens.device)
        new_positions = positions[cached_length:]
        causal_mask = positions <= new_positions[:, None]
        embeddings = self.embedding(tokens) * math.sqrt(self.hidden_size)
        hidden = self.dropout(embeddings + self._encode_positions(new_positions))

        frame_mask, *frame_keys_and_values = memory
        next_state: list[Tensor] = []
        for index, block in enumerate(self.blocks):
            block_slice = slice(2 * index, 2 * index + 2)
            hidden, cache = block(
                hidden,
                state[block_slice],
                causal_mask,
                frame_keys_and_values[block_slice],
                frame_mask,
            )
            next_state += cache
        return self.final_norm(hidden), next_state

    def _encode_positions(self, positions: Tensor) -> Tensor:
        """Return interleaved sines and cosines, (positions, hidden_size)."""
        exponents = torch.arange(0, self.hidden_size, 2, device=positions.device) / self.hidden_size
        angles = positions[:, None] * _POSITIONAL_ENCODING_BASE**-exponents
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class _DecoderBlock(nn.Module):
    """Self-attention (`self_*`), cross-attention (`source_*`) and a feed-forward sublayer."""

    def __init__(
        self,
        hidden_size: int,
        head_count: int,
        feed_forward_size: int,
        dropout_rate: float,
        normalize_before: bool,
    ) -> None:
        super().__init__()
        self.head_count = head_count
        self.normalize_before = normalize_before
        self.self_projection = nn.Linear(hidden_size, 3 * hidden_size)  # query, key and value
        self.self_output = nn.Linear(hidden_size, hidden_size)
        self.source_query = nn.Linear(hidden_size, hidden_size)
        self.source_output = nn.Linear(hidden_size, hidden_size)
        self.feed_forward = nn.Sequential(
            nn.Linear(hidden_size, feed_forward_size),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout_rate),
            nn.Linear(feed_forward_size, hidden_size),
        )
        self.norms = nn.ModuleList(nn.LayerNorm(hidden_size) for _ in range(3))
        self.dropout = nn.Dropout(dropout_rate)

    def forward(
        self,
        hidden: Tensor,
        cache: State,
        causal_mask: Tensor,
        frame_key_and_value: Memory,
        frame_mask: Tensor,
    ) -> tuple[Tensor, State]:
        """Return the transformed `hidden`, (captions, steps, size), and the extended `cache`."""
        projections = self.self_projection(self._apply_pre_norm(_SELF_ATTENTION, hidden))
        query, key, value = (
            _split_heads(projection, self.head_count) for projection in projections.chunk(3, -1)
        )
        if cache:
            cached_key, cached_value = cache
            key = torch.cat([cached_key, key], 2)
            value = torch.cat([cached_value, value], 2)
        context = self._compute_attention(query, key, value, causal_mask)
        hidden = self._add_residual(_SELF_ATTENTION, hidden, self.self_output(context))

        # The queries of all captions of a clip form one sequence, so its keys need no copies.
        clip_count = len(frame_mask)
        query = self.source_query(self._apply_pre_norm(_CROSS_ATTENTION, hidden))
        query = _split_heads(query.reshape(clip_count, -1, hidden.size(2)), self.head_count)
        frame_key, frame_value = frame_key_and_value
        context = self._compute_attention(query, frame_key, frame_value, frame_mask)
        context = context.reshape(hidden.shape)
        hidden = self._add_residual(_CROSS_ATTENTION, hidden, self.source_output(context))

        output = self.feed_forward(self._apply_pre_norm(_FEED_FORWARD, hidden))
        return self._add_residual(_FEED_FORWARD, hidden, output), [key, value]

    def _compute_attention(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        """Return the attention output with its heads concatenated, (batch, queries, size)."""
        dropout_rate = self.dropout.p if self.training else 0.0
        with sdpa_kernel(_CUDA_ATTENTION_BACKENDS) if query.is_cuda else nullcontext():
            context = F.scaled_dot_product_attention(query, key, value, mask, dropout_rate)
        return context.transpose(1, 2).flatten(2)

    def _apply_pre_norm(self, sublayer_index: int, hidden: Tensor) -> Tensor:
        """Return a sublayer's input, which is normalized if `normalize_before` is true."""
        return self.norms[sublayer_index](hidden) if self.normalize_before else hidden

    def _add_residual(self, sublayer_index: int, hidden: Tensor, output: Tensor) -> Tensor:
        """Add a sublayer's `output` to `hidden`, and normalize unless `normalize_before`."""
        hidden = hidden + self.dropout(output)
        return hidden if self.normalize_before else self.norms[sublayer_index](hidden)


def _split_heads(states: Tensor, head_count: int) -> Tensor:
    """Reshape (batch, length, size) to (batch, head_count, length, size / head_count)."""
    return states.unflatten(2, (head_count, -1)).transpose(1, 2)
