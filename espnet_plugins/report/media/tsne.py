"""Lay out caption embeddings on a two-dimensional t-SNE map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_MAP_SIZE_PIXELS = (640, 420)
_MAX_SPACING_PIXELS = 11.0  # between the centers of adjacent points
_HUE_STEP_DEGREES = 137.5  # the golden angle, which gives consecutive clips distinct hues


@dataclass(frozen=True)
class MapPoint:
    """A labeled position on the map, in pixels."""

    x: float
    y: float
    label: str


@dataclass(frozen=True)
class Cluster:
    """The points of one clip's captions. `center` is labeled with the clip's name."""

    hue: float
    center: MapPoint
    points: Sequence[MapPoint]


@dataclass(frozen=True)
class TsneMap:
    """The clusters to draw, with the radius of a point and the map's size in pixels."""

    clusters: Sequence[Cluster]
    point_radius: float
    size: tuple[int, int] = _MAP_SIZE_PIXELS


def build_tsne_map(
    embeddings: np.ndarray, clip_names: Sequence[str], captions: Sequence[str]
) -> TsneMap | None:
    """Run t-SNE on cosine distances, the metric with which the proxy space is trained.

    Args:
        embeddings: (captions, dimensions).
        clip_names: The clip of each row of `embeddings`.
        captions: The text of each row.

    Returns:
        The map, or None for fewer than two captions.
    """
    from sklearn.manifold import TSNE  # slow to import

    if len(embeddings) < 2:
        return None
    tsne = TSNE(
        metric="cosine",
        perplexity=min(15, len(embeddings) / 3),
        learning_rate=10,  # with so few points, the default produces outliers
        max_iter=500,
        method="exact",  # Barnes-Hut's threads busy-wait for seconds on a loaded machine
        init="random",
        random_state=0,
    )
    # The points cover at most about a third of the map.
    spacing = min(_MAX_SPACING_PIXELS, np.sqrt(np.prod(_MAP_SIZE_PIXELS) / (3 * len(embeddings))))
    coordinates = _snap_to_hexagonal_grid(tsne.fit_transform(embeddings), spacing).round(1)
    rows_by_clip: dict[str, list[int]] = {}
    for row, clip_name in enumerate(clip_names):
        rows_by_clip.setdefault(clip_name, []).append(row)
    clusters = []
    for clip_index, (clip_name, rows) in enumerate(rows_by_clip.items()):
        center_x, center_y = coordinates[rows].mean(axis=0).round(1)
        points = [MapPoint(coordinates[row, 0], coordinates[row, 1], captions[row]) for row in rows]
        hue = clip_index * _HUE_STEP_DEGREES % 360
        clusters.append(Cluster(hue, MapPoint(center_x, center_y, clip_name), points))
    return TsneMap(clusters, point_radius=round(0.45 * spacing, 1))


def _snap_to_hexagonal_grid(coordinates: np.ndarray, spacing: float) -> np.ndarray:
    """Scale `coordinates`, (points, 2), to the map, and assign each point a distinct grid cell."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    width, height = _MAP_SIZE_PIXELS
    margin = 2 * _MAX_SPACING_PIXELS
    extent = np.maximum(np.ptp(coordinates, axis=0), 1e-12)
    unit_coordinates = (coordinates - coordinates.min(axis=0)) / extent
    targets = margin + unit_coordinates * (np.array(_MAP_SIZE_PIXELS) - 2 * margin)
    grid_x, grid_y = np.meshgrid(
        np.arange(_MAX_SPACING_PIXELS, width - _MAX_SPACING_PIXELS, spacing),
        np.arange(_MAX_SPACING_PIXELS, height - _MAX_SPACING_PIXELS, spacing * np.sqrt(3) / 2),
    )
    grid_x[1::2] += spacing / 2
    cells = np.column_stack([grid_x.ravel(), grid_y.ravel()])
    _, cell_indices = linear_sum_assignment(cdist(targets, cells, "sqeuclidean"))
    return cells[cell_indices]
