"""N-gram counts of words or token ids."""

from collections import Counter
from collections.abc import Sequence


def count_ngrams[T](items: Sequence[T], order: int) -> Counter[tuple[T, ...]]:
    """Count each tuple of `order` consecutive elements of `items`."""
    shifted_sequences = [items[offset:] for offset in range(order)]
    return Counter(zip(*shifted_sequences, strict=False))
