"""An ESPnet dataset of clips, each of which has several captions."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from espnet2.train.dataset import ESPnetDataset

from espnet_plugins.corpora.data_directory import CaptionsByClip
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.tables.kaldi import write_kaldi_table

type SampleKey = tuple[str, tuple[int, ...]]  # a clip ID and the indices of some of its captions
type Sample = tuple[str, dict[str, Any]]  # a clip ID and its inputs by name
type Batch = tuple[list[str], dict[str, Any]]  # clip IDs and the model's keyword arguments

_MAX_CACHED_CLIP_BYTES = 128 * 1024
_MAX_CACHE_BYTES = 256 * 1024 * 1024


def write_captions_scp(path: Path, captions: CaptionsByClip) -> list[str]:
    """Write the captions of each clip as a table of JSON values, and return its data entry."""
    values = {clip_id: json.dumps({"texts": texts}) for clip_id, texts in captions.items()}
    write_kaldi_table(path, values)
    return build_captions_entry(path)


def build_captions_entry(path: Path) -> list[str]:
    """Return the entry of ESPnet's `*_data_path_and_name_and_type` for a captions table."""
    return [str(path), "captions", "json"]


class ClipDataset(ESPnetDataset):
    """Loads a clip's inputs with a subset of its captions.

    Small arrays are cached up to a total size limit, because opening such a file takes longer than
    the training step that uses it.

    Args:
        entries: ESPnet's (path, name, type) triples. One of them must be named "captions".
    """

    def __init__(self, entries: Sequence[Sequence[str]]) -> None:
        # YAML has only lists, but ESPnet's run-time type check requires tuples.
        super().__init__([tuple(entry) for entry in entries])
        self._cached_inputs: dict[str, dict[str, Any]] = {}
        self._free_cache_bytes = _MAX_CACHE_BYTES

    def count_captions(self) -> dict[str, int]:
        """Return the number of captions of each clip, sorted by clip ID.

        Raises:
            CfsrError: If a clip is missing from another input, such as the centroids.
        """
        captions = self.loader_dict["captions"]
        for name, loader in self.loader_dict.items():
            if missing_ids := sorted(captions.keys() - loader.keys()):
                path, _ = self.debug_info[name]
                raise CfsrError(format_list(f"{path}: no {name} for", missing_ids))
        return {clip_id: len(captions[clip_id]["texts"]) for clip_id in sorted(captions)}

    def get_captions_by_clip(self) -> dict[str, list[str]]:
        """Return the captions of each clip, in the order of the table."""
        return {clip_id: entry["texts"] for clip_id, entry in self.loader_dict["captions"].items()}

    def get_all_captions(self) -> list[str]:
        """Return the captions of all clips, in the order of the table."""
        return [text for texts in self.get_captions_by_clip().values() for text in texts]

    def __getitem__(self, key: SampleKey) -> Sample:
        clip_id, caption_indices = key
        inputs = self._cached_inputs.get(clip_id)
        if inputs is None:
            _, inputs = super().__getitem__(clip_id)
            size_bytes = sum(getattr(value, "nbytes", 0) for value in inputs.values())
            if size_bytes <= min(self._free_cache_bytes, _MAX_CACHED_CLIP_BYTES):
                self._cached_inputs[clip_id] = inputs
                self._free_cache_bytes -= size_bytes
        texts = inputs["captions"]["texts"]
        return clip_id, inputs | {"captions": [texts[index] for index in caption_indices]}
