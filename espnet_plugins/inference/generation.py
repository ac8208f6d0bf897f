"""Generate captions from features in batches: search, reranking and the choice of a fallback.

`build_generator` is the only function that decides which networks caption a clip.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

from torch import Tensor, nn

from espnet_plugins.inference.loading.trained_model import ModelConfig, TrainedModel
from espnet_plugins.inference.reranking import rerank_captions
from espnet_plugins.inference.results import ScoredCaption
from espnet_plugins.inference.search.beam_search import CaptionSearch
from espnet_plugins.models.tag_captioner.similarity import find_anchored_clips, pool_tags
from espnet_plugins.nn.padding import pad_batch

# An hour of audio has hundreds of chunks, so chunks get a cheaper search than whole clips.
_CHUNK_SEARCH_LIMITS = {"beam_size": 8, "consensus_samples": 16}
_MAX_BATCH_CLIPS = 32
# Includes padding, so that one long clip does not inflate a full batch.
_MAX_BATCH_FRAMES = 100_000


class CaptionGenerator(ABC):
    """Maps the features of clips to their captions. It starts on the CPU.

    Attributes:
        networks: The main model's `encoder`, `decoder` and `lm`, if it has one.
        search: The main model's search for whole clips.
    """

    networks: nn.ModuleDict
    search: CaptionSearch

    def generate_captions(
        self, features: Iterable[Tensor], are_chunks: bool = False
    ) -> Iterator[list[ScoredCaption]]:
        """Yield the captions, best first, of each (frames, feature_size) tensor in `features`.

        Args:
            features: The clips, which are consumed lazily, one batch at a time.
            are_chunks: Whether they are parts of a recording, which get a cheaper search.
        """
        for batch in _split_into_batches(features):
            yield from self.caption_batch(batch, are_chunks)

    @abstractmethod
    def caption_batch(self, batch: Sequence[Tensor], are_chunks: bool) -> list[list[ScoredCaption]]:
        """Return the captions of each clip of a non-empty `batch`, which may be on any device."""

    @abstractmethod
    def move_to_device(self, device: str) -> None:
        """Move all networks to `device`."""


class ModelGenerator(CaptionGenerator):
    """Runs one model's encoder and search, and reranks the captions if the model has a matcher.

    Args:
        model: The model. Its fallback is ignored.
        search_overrides: The search options that the user set, which also apply to chunks.
    """

    def __init__(self, model: TrainedModel, search_overrides: Mapping[str, Any]) -> None:
        self._model = model
        self._search_overrides = search_overrides
        self._device = "cpu"
        self.networks = model.build_networks()
        self.search = self._build_search(model.config)

    def caption_batch(self, batch: Sequence[Tensor], are_chunks: bool) -> list[list[ScoredCaption]]:
        """Encode, search and rerank `batch`."""
        search = self._chunk_search if are_chunks else self.search
        padded, lengths = pad_batch([features.to(self._device) for features in batch])
        nbest_lists = search(*search.encode(self.networks.encoder, padded, lengths))
        if matcher := self._model.matcher:
            return rerank_captions(matcher, pool_tags(batch), nbest_lists)
        return nbest_lists

    def move_to_device(self, device: str) -> None:
        """Move the networks to `device`."""
        self._device = device
        self.networks.to(device)

    @cached_property
    def _chunk_search(self) -> CaptionSearch:
        """The model's search, capped by `_CHUNK_SEARCH_LIMITS` except where the user set it."""
        model_options = self._model.config.search_conf
        capped_options = {
            name: min(limit, getattr(model_options, name))
            for name, limit in _CHUNK_SEARCH_LIMITS.items()
        }
        overrides = {**capped_options, **self._search_overrides}
        return self._build_search(self._model.with_search(**overrides).config)

    def _build_search(self, config: ModelConfig) -> CaptionSearch:
        """Build a search over the networks with the options in `config`."""
        language_model = self.networks.lm if config.lm else None
        return CaptionSearch(self.networks.decoder, config, config.search_conf, language_model)


class FallbackGenerator(CaptionGenerator):
    """Captions a clip with `primary` if its tags resemble one of `anchors`, else with `fallback`.

    Args:
        primary: The generator of a fine-tuned model.
        fallback: The generator of the model that it was fine-tuned from.
        anchors: As for `Fallback`.
    """

    def __init__(
        self, primary: CaptionGenerator, fallback: CaptionGenerator, anchors: Tensor
    ) -> None:
        self._primary = primary
        self._fallback = fallback
        self._anchors = anchors
        self.networks = primary.networks
        self.search = primary.search

    def caption_batch(self, batch: Sequence[Tensor], are_chunks: bool) -> list[list[ScoredCaption]]:
        """Divide `batch` between the two generators, and return the captions in its order."""
        is_anchored = find_anchored_clips(pool_tags(batch), self._anchors)
        anchored_clips = compress(batch, is_anchored.tolist())
        other_clips = compress(batch, (~is_anchored).tolist())
        primary_results = self._primary.generate_captions(anchored_clips, are_chunks)
        fallback_results = self._fallback.generate_captions(other_clips, are_chunks)
        return [next(primary_results if flag else fallback_results) for flag in is_anchored]

    def move_to_device(self, device: str) -> None:
        """Move both generators to `device`."""
        self._primary.move_to_device(device)
        self._fallback.move_to_device(device)


def build_generator(model: TrainedModel, search_overrides: Mapping[str, Any]) -> CaptionGenerator:
    """Build the generator of `model` and of its fallbacks, on the CPU.

    Args:
        model: The model, with `search_overrides` already applied.
        search_overrides: The search options that the user set, which also apply to chunks.

    Raises:
        CfsrError: If the weights do not match the architecture, or a search option is invalid.
    """
    generator = ModelGenerator(model, search_overrides)
    if model.fallback is None:
        return generator
    fallback = build_generator(model.fallback.model, search_overrides)
    return FallbackGenerator(generator, fallback, model.fallback.anchors)


def _split_into_batches(features: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Group consecutive clips into batches within the limits on clips and padded frames."""
    batch: list[Tensor] = []
    for clip_features in features:
        max_frame_count = max(map(len, [*batch, clip_features]))
        if batch and (len(batch) + 1) * max_frame_count > _MAX_BATCH_FRAMES:
            yield batch
            batch = []
        batch.append(clip_features)
        if len(batch) == _MAX_BATCH_CLIPS:
            yield batch
            batch = []
    if batch:
        yield batch
