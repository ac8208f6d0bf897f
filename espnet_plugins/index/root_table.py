"""Keep the roots of an index consistent as directories are added, moved and nested."""

import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from espnet_plugins.index.listings import Listing
from espnet_plugins.index.roots import Root, RootKind, locate_root, measure_presence


class RootTable:
    """The roots of an index, within one write transaction.

    Attributes:
        roots: Each root, by its id.
    """

    def __init__(self, connection: sqlite3.Connection, index_directory: Path) -> None:
        self._connection = connection
        self._index_directory = index_directory
        root_ids = [root_id for (root_id,) in connection.execute("SELECT id FROM roots")]
        self.roots = {
            root_id: locate_root(connection, root_id, index_directory) for root_id in root_ids
        }
        self._root_by_location: dict[tuple[RootKind, Path], Root] = {}

    def add_listings(self, listings: Sequence[Listing]) -> list[tuple[Root, str]]:
        """Find or create the root of each listing, none of which may be a pipe.

        Returns:
            Each listing's root, and the prefix that makes its members relative to that root.
        """
        self._follow_moved_roots(listings)
        for root in self.roots.values():
            self._root_by_location.setdefault((root.kind, root.path), root)
            if not _is_vacant(root.path):
                self._store_location(root)
        locations = [(listing.kind, listing.directory) for listing in listings if listing.kind]
        distinct_locations = dict.fromkeys(locations)
        for kind, directory in distinct_locations:
            if not self._find_root(kind, directory):
                self._insert_root(kind, directory)
        self._merge_nested_roots()

        match_by_location = {}
        for kind, directory in distinct_locations:
            match = self._find_root(kind, directory)
            assert match
            match_by_location[kind, directory] = match
            root, prefix = match
            if not prefix:
                statement = "UPDATE roots SET argument = ? WHERE id = ?"
                self._connection.execute(statement, [bytes(directory), root.id])
        return [match_by_location[location] for location in locations]

    def _find_root(self, kind: RootKind, directory: Path) -> tuple[Root, str] | None:
        """Return the outermost root that covers `directory`, and the prefix of its members."""
        resolved_path = directory.resolve()
        # A linked subdirectory is inside its tree only as long as the link is not resolved.
        spellings = [] if ".." in directory.parts else [directory.absolute()]
        for path in () if kind == RootKind.KALDI else (*spellings, resolved_path):
            for ancestor in (*reversed(path.parents), path):
                if root := self._root_by_location.get((RootKind.TREE, ancestor.resolve())):
                    return root, "".join(f"{part}/" for part in path.relative_to(ancestor).parts)
        root = self._root_by_location.get((kind, resolved_path))
        return (root, "") if root else None

    def _insert_root(self, kind: RootKind, directory: Path) -> None:
        (root_id,) = self._connection.execute(
            "INSERT INTO roots VALUES (NULL, ?, x'', x'', ?) RETURNING id", [kind, bytes(directory)]
        ).fetchone()
        root = Root(root_id, kind, directory.resolve())
        self.roots[root_id] = root
        self._root_by_location[kind, root.path] = root
        self._store_location(root)

    def _store_location(self, root: Root) -> None:
        """Store the path of `root`. If it has changed, the mount points of its clips are void."""
        self._connection.execute(
            """UPDATE clips SET mount_point = NULL
            WHERE root_id = (SELECT id FROM roots WHERE id = ? AND path != ?)""",
            [root.id, bytes(root.path)],
        )
        relative_path = os.path.relpath(bytes(root.path), bytes(self._index_directory))
        self._connection.execute(
            "UPDATE roots SET path = ?, relative_path = ? WHERE id = ?",
            [bytes(root.path), relative_path, root.id],
        )

    def _merge_nested_roots(self) -> None:
        """Move the clips of each root that another covers to that root, and remove it."""
        for root in list(self.roots.values()):
            match = self._find_root(root.kind, root.path)
            if not match or match[0] == root:
                continue
            outer_root, prefix = match
            self._connection.execute(
                """UPDATE OR IGNORE clips SET
                    root_id = :outer_id,
                    member = CAST(:prefix || member AS BLOB),
                    audio_path = CAST(:prefix || audio_path AS BLOB),
                    name = CASE WHEN length(:prefix) = 0 THEN name END
                WHERE root_id = :inner_id""",
                {"outer_id": outer_root.id, "inner_id": root.id, "prefix": os.fsencode(prefix)},
            )
            self._connection.execute("DELETE FROM clips WHERE root_id = ?", [root.id])
            self._connection.execute("DELETE FROM roots WHERE id = ?", [root.id])
            del self.roots[root.id]

    def _follow_moved_roots(self, listings: Sequence[Listing]) -> None:
        """Give each vacant root the directory in which `listings` have found most of its clips."""
        vacant_roots = [root for root in self.roots.values() if _is_vacant(root.path)]
        if not vacant_roots:
            return
        locations_by_identity = defaultdict(list)
        for listing in listings:
            directory = listing.directory.resolve()
            for member, _, _, key in listing.clips:
                locations_by_identity[key, _get_last_part(member)].append(f"{directory}/{member}")

        for root in vacant_roots:
            query = "SELECT member, clip_key FROM clips WHERE root_id = ?"
            rows = self._connection.execute(query, [root.id]).fetchall()
            clip_counts: Counter[str] = Counter()
            for stored_member, key in rows:
                member = os.fsdecode(stored_member)
                clip_counts.update(
                    location.removesuffix(member)
                    for location in locations_by_identity[key, _get_last_part(member)]
                    if location.endswith(f"/{member}")
                )
            for candidate, clip_count in clip_counts.most_common(1):
                # The listings may cover only a subdirectory, so the disk is checked too.
                presence = measure_presence(self._connection, root.id, Path(candidate))
                if max(presence, clip_count / len(rows)) > 0.5:
                    self.roots[root.id] = replace(root, path=Path(candidate))


def _get_last_part(member: str) -> str:
    return member.rpartition("/")[2]


def _is_vacant(directory: Path) -> bool:
    """Return whether `directory` is missing, unreadable or empty."""
    try:
        with os.scandir(directory) as entries:
            return next(entries, None) is None
    except OSError:
        return True
