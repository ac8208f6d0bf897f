"""Batch samplers and their seeds."""

from collections import Counter
from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from espnet_plugins.training.samplers import PairSampler, ProxySampler
from espnet_plugins.training.trainer import derive_seed

CAPTION_COUNTS = st.lists(st.integers(1, 9), min_size=3, max_size=30).map(
    lambda counts: {f"clip{index}": count for index, count in enumerate(counts)}
)


def get_clip_ids(batch):
    return {clip_id for clip_id, _ in batch}


@given(CAPTION_COUNTS, st.integers(1, 6), st.integers(1, 40), st.integers(1, 3))
def test_pair_sampler_across_processes_yields_each_pair_once(
    caption_counts, captions_per_clip, batch_size, world_size
):
    batches_by_rank = [
        PairSampler(caption_counts, captions_per_clip, batch_size, rank, world_size).generate(7)
        for rank in range(world_size)
    ]
    assert len({len(batches) for batches in batches_by_rank}) == 1
    all_batches = list(chain.from_iterable(batches_by_rank))
    assert all(len(batch) > 0 for batch in all_batches)

    keys = list(chain.from_iterable(all_batches))
    assert max(len(indices) for _, indices in keys) <= captions_per_clip
    actual_pairs = Counter((clip_id, index) for clip_id, indices in keys for index in indices)
    expected_pairs = Counter(
        (clip_id, index) for clip_id, count in caption_counts.items() for index in range(count)
    )
    assert actual_pairs == expected_pairs


def test_pair_sampler_with_another_seed_gives_new_batches_of_batch_size_pairs():
    caption_counts = {str(index): 5 for index in range(320)}
    for captions_per_clip in (1, 5):
        sampler = PairSampler(caption_counts, captions_per_clip, batch_size=32)
        first_epoch = sampler.generate(1)
        second_epoch = sampler.generate(2)
        assert len(first_epoch) == 320 * 5 / 32
        assert get_clip_ids(first_epoch[0]) not in [get_clip_ids(batch) for batch in second_epoch]


@given(CAPTION_COUNTS, st.integers(2, 8))
def test_proxy_sampler_gives_each_clip_positives_and_negatives(caption_counts, batch_size):
    caption_counts |= {"two_captions": 2, "five_captions": 5}
    batches = ProxySampler(caption_counts, 3, batch_size).generate(0)
    assert min(len(batch) for batch in batches) >= 2
    actual = [(clip_id, len(set(indices))) for clip_id, indices in chain.from_iterable(batches)]
    expected = [(clip_id, min(count, 3)) for clip_id, count in caption_counts.items() if count > 1]
    assert sorted(actual) == sorted(expected)


def test_derive_seed_of_consecutive_seeds_gives_disjoint_epoch_seeds():
    epoch_seeds = {derive_seed(seed) + epoch for seed in range(10) for epoch in range(500)}
    assert len(epoch_seeds) == 10 * 500
