"""A clip in a file. Unlike the other kinds of clip, it needs no torch."""

from pathlib import Path

import numpy as np

from espnet_plugins.audio.feature_files import is_array_file, read_features
from espnet_plugins.audio.source import AudioSource


class Excerpt(AudioSource):
    """A file, a span of it in seconds, or one of its audio tracks.

    Examples are `Excerpt(path)`, `Excerpt(path, (start, end))` and `Excerpt(path, track=2)`.
    """

    def load_features(self) -> np.ndarray | None:
        """Return the (frames, feature_size) array of a feature file, or `None` for audio."""
        path = Path(self.path)
        return read_features(path) if is_array_file(path) else None
