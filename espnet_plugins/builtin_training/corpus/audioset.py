"""Read AudioSet's 527 classes, their ontology, and the labels of its clips."""

import csv
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from espnet_plugins.errors import CfsrError
from espnet_plugins.tables.reader import read_table
from espnet_plugins.utils.filesystem import read_json


class AudioSet:
    """The classes of AudioSet, in the order of a tagger's outputs.

    Args:
        class_list_path: AudioSet's `class_labels_indices.csv`.
        ontology_path: AudioSet's `ontology.json`.
    """

    def __init__(self, class_list_path: Path, ontology_path: Path) -> None:
        rows = list(read_table(class_list_path, [("mid", "display_name")]).rows)
        self.names = [row["display_name"] for row in rows]
        self._index_by_id = {row["mid"]: index for index, row in enumerate(rows)}
        self._child_ids = {node["id"]: node["child_ids"] for node in read_json(ontology_path)}
        short_names = [name.split(",")[0] for name in self.names]
        short_name_counts = Counter(short_names)
        self._index_by_name = {
            name: index for index, name in enumerate(short_names) if short_name_counts[name] == 1
        }
        self._index_by_name |= {name: index for index, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def get_index(self, name: str) -> int:
        """Return the index of a class, given its name or the part before the first comma.

        Raises:
            CfsrError: If `name` is unknown or ambiguous.
        """
        if name not in self._index_by_name:
            raise CfsrError(
                f"AudioSet class name {name!r} is unknown or ambiguous; use a full display_name"
            )
        return self._index_by_name[name]

    def find_indices(self, names: Iterable[str]) -> set[int]:
        """Return the indices of those `names` that are among the 527 classes."""
        return {self._index_by_name[name] for name in names if name in self._index_by_name}

    def build_ancestor_matrix(self) -> np.ndarray:
        """Return a boolean (classes, classes) matrix, true at [i, j] if i implies its ancestor j.

        A node with several parents implies none of them: "Hiss" is under "Cat" and "Steam".
        """
        parent_ids = defaultdict(list)
        for parent_id, child_ids in self._child_ids.items():
            for child_id in child_ids:
                parent_ids[child_id].append(parent_id)
        is_ancestor = np.zeros((len(self), len(self)), bool)
        for class_id, class_index in self._index_by_id.items():
            node_id = class_id
            while len(parent_ids[node_id]) == 1:
                (node_id,) = parent_ids[node_id]
                # The ontology also has nodes that are not among the 527 classes.
                if node_id in self._index_by_id:
                    is_ancestor[class_index, self._index_by_id[node_id]] = True
        return is_ancestor

    def read_labels(self, segments_path: Path, video_ids: Collection[str]) -> dict[str, list[int]]:
        """Return the class indices of each of `video_ids` that an AudioSet segments file lists."""
        # Streamed with `csv`, because the file is 100 MB and has comments in place of a header.
        with segments_path.open(encoding="utf-8", newline="") as file:
            return {
                row[0]: [self._index_by_id[class_id] for class_id in row[3].split(",")]
                for row in csv.reader(file, skipinitialspace=True)
                if row and row[0] in video_ids
            }
