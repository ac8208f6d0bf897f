"""Synthetic caption embeddings, and reference implementations of their geometry."""

import math

import numpy as np


def generate_clustered_embeddings(row_counts, seed):
    """Return one array, (row count, 6), per clip, whose rows scatter around a random center."""
    generator = np.random.default_rng(seed)
    return [generator.normal(size=(count, 6)) + generator.normal(size=6) for count in row_counts]


def compute_cosine(first, second):
    """Return the cosine similarity of two vectors."""
    return float(first @ second / math.sqrt((first @ first) * (second @ second)))


def compute_centroid(embeddings, excluded_index=None):
    """Return the mean of the rows of `embeddings`, without the row `excluded_index`."""
    rows = [row for index, row in enumerate(embeddings) if index != excluded_index]
    return np.mean(rows, axis=0)
