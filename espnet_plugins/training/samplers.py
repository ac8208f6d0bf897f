"""Batch samplers for `ClipDataset`. Training batches are sampled again for each epoch."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched

import numpy as np
from espnet2.samplers.abs_sampler import AbsSampler

from espnet_plugins.errors import CfsrError
from espnet_plugins.training.dataset import SampleKey


class _SeededSampler(AbsSampler):
    """A sampler that is defined by `generate(seed)`, which ESPnet calls once for each epoch."""

    def __iter__(self) -> Iterator[Sequence[SampleKey]]:
        return iter(self.generate(0))

    def __len__(self) -> int:
        return len(self.generate(0))


class PairSampler(_SeededSampler):
    """Samples each (clip, caption) pair once per epoch, for captioner training.

    Args:
        caption_counts: The number of captions of each clip.
        captions_per_clip: The maximum number of captions that share one encoder pass of their clip.
        batch_size: The approximate number of pairs in a batch, summed over all processes.
        rank: The index of this process.
        world_size: The number of processes. All of them get the same number of batches.
    """

    def __init__(
        self,
        caption_counts: Mapping[str, int],
        captions_per_clip: int,
        batch_size: int,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.caption_counts = caption_counts
        self.captions_per_clip = captions_per_clip
        self.batch_size = batch_size
        self.rank = rank
        self.world_size = world_size

    def generate(self, seed: int) -> list[list[SampleKey]]:
        """Return this process's shard of each batch of one epoch.

        Raises:
            CfsrError: If there are fewer samples than processes.
        """
        rng = np.random.default_rng(seed)
        keys: list[SampleKey] = []
        for clip_id, caption_count in self.caption_counts.items():
            group_count = math.ceil(caption_count / self.captions_per_clip)
            for caption_indices in np.array_split(rng.permutation(caption_count), group_count):
                keys.append((clip_id, tuple(caption_indices.tolist())))
        if len(keys) < self.world_size:
            raise CfsrError(
                f"{self.world_size} processes require at least as many training samples, "
                f"got {len(keys)}; use fewer processes"
            )
        batch_count = math.ceil(sum(self.caption_counts.values()) / self.batch_size)
        max_batch_count = len(keys) // self.world_size  # no shard may be empty
        batches = _split_into_batches(keys, min(batch_count, max_batch_count), rng)
        return [batch[self.rank :: self.world_size] for batch in batches]


class ProxySampler(_SeededSampler):
    """Samples each clip once per epoch, for proxy-space training.

    Clips with one caption are excluded, because they have no positive in Eq. 4.

    Args:
        caption_counts: The number of captions of each clip.
        captions_per_clip: The maximum number of captions that are sampled for a clip.
        batch_size: The approximate number of clips in a batch.
    """

    def __init__(
        self, caption_counts: Mapping[str, int], captions_per_clip: int, batch_size: int
    ) -> None:
        self.caption_counts = {
            clip_id: count for clip_id, count in caption_counts.items() if count > 1
        }
        self.captions_per_clip = captions_per_clip
        self.batch_size = batch_size

    def generate(self, seed: int) -> list[list[SampleKey]]:
        """Return the batches of one epoch."""
        rng = np.random.default_rng(seed)
        keys: list[SampleKey] = []
        for clip_id, caption_count in self.caption_counts.items():
            caption_indices = rng.permutation(caption_count)[: self.captions_per_clip]
            keys.append((clip_id, tuple(caption_indices.tolist())))
        batch_count = math.ceil(len(keys) / self.batch_size)
        max_batch_count = len(keys) // 2  # each clip needs another as its negative
        return _split_into_batches(keys, min(batch_count, max_batch_count), rng)


def build_validation_batches(
    caption_counts: Mapping[str, int], clips_per_batch: int
) -> list[tuple[SampleKey, ...]]:
    """Batch the clips in order, each with all its captions."""
    keys = [(clip_id, tuple(range(count))) for clip_id, count in caption_counts.items()]
    return list(batched(keys, clips_per_batch))


def _split_into_batches(
    keys: Sequence[SampleKey], batch_count: int, rng: np.random.Generator
) -> list[list[SampleKey]]:
    """Shuffle `keys` into `batch_count` batches whose sizes differ by at most one."""
    index_groups = np.array_split(rng.permutation(len(keys)), batch_count)
    return [[keys[index] for index in indices] for indices in index_groups]
