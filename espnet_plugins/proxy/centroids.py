"""Centroid files: one vector for each clip, with scp tables for ESPnet's `npy` data type."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from espnet_plugins.audio.feature_files import write_array
from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.kaldi import read_kaldi_table, write_kaldi_table
from espnet_plugins.utils.filesystem import atomic_path, read_json, write_json

CENTROID_FORMAT = 1
CLIP_CENTROIDS_FILE = "centroids.scp"
UTTERANCE_CENTROIDS_FILE = "utt_centroids.scp"
_HEADER_FILE = "centroids.json"


def write_centroids(
    directory: Path, centroids: Mapping[str, np.ndarray], utt2clip: Mapping[str, str]
) -> list[Path]:
    """Write a centroid directory atomically.

    Args:
        directory: The output directory, in which earlier centroids are replaced.
        centroids: The centroid of each clip ID, (size,).
        utt2clip: The clip ID of each utterance ID.

    Returns:
        The paths of all files written.
    """
    # The files are numbered because a clip ID need not be a valid file name.
    file_names = {clip_id: f"vectors/{index}.npy" for index, clip_id in enumerate(centroids)}
    clip_paths = {clip_id: directory.absolute() / name for clip_id, name in file_names.items()}
    utterance_paths = {utterance: clip_paths[clip_id] for utterance, clip_id in utt2clip.items()}
    centroid_size = len(next(iter(centroids.values())))
    header = {"format": CENTROID_FORMAT, "size": centroid_size, "files": file_names}
    with atomic_path(directory, _list_vector_files(directory)) as temporary_path:
        for clip_id, name in file_names.items():
            write_array(temporary_path / name, centroids[clip_id])
        write_kaldi_table(temporary_path / CLIP_CENTROIDS_FILE, clip_paths)
        write_kaldi_table(temporary_path / UTTERANCE_CENTROIDS_FILE, utterance_paths)
        write_json(temporary_path / _HEADER_FILE, header)
    all_names = (CLIP_CENTROIDS_FILE, UTTERANCE_CENTROIDS_FILE, _HEADER_FILE, *file_names.values())
    return [directory / name for name in all_names]


def write_shuffled_centroids(directory: Path, output_path: Path, seed: int) -> None:
    """Write an scp table that assigns each clip in `directory` the centroid of another clip."""
    clip_paths = read_kaldi_table(directory / CLIP_CENTROIDS_FILE)
    clip_ids = np.random.default_rng(seed).permutation(sorted(clip_paths)).tolist()
    # Rotating the shuffled list by one position leaves no clip with its own centroid.
    shuffled_paths = {
        clip_id: clip_paths[clip_ids[index - 1]] for index, clip_id in enumerate(clip_ids)
    }
    write_kaldi_table(output_path, shuffled_paths)


def read_centroid_size(directory: Path) -> int:
    """Return the size of the centroids in `directory`.

    Raises:
        CfsrError: If the directory has an unsupported format version.
    """
    header = read_json(directory / _HEADER_FILE)
    if header["format"] != CENTROID_FORMAT:
        raise CfsrError(
            f"{directory}: centroid format {header['format']} needs a newer release; "
            f"this one reads format {CENTROID_FORMAT}"
        )
    return header["size"]


def _list_vector_files(directory: Path) -> list[str]:
    """Return the relative paths of the centroids that an earlier call wrote to `directory`."""
    with suppress(OSError, CfsrError):  # the header is missing or corrupt
        return list(read_json(directory / _HEADER_FILE)["files"].values())
    return []
