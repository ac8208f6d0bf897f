"""The table of clips: where each one is, what it is called, and which content it has."""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, count
from pathlib import Path

from espnet_plugins.index.listings import ListedClip, Listing
from espnet_plugins.index.root_table import RootTable
from espnet_plugins.index.roots import (
    Root,
    RootKind,
    decode_path,
    find_mount_point,
    is_deleted,
    join_audio_path,
)
from espnet_plugins.inference.caption_inputs import escape_invalid_bytes

# The result of changed content is void. A result of another model is searched until it is replaced.
_UPSERT_CLIP = """
INSERT INTO clips (
    root_id, member, audio_path, mount_point, size_bytes, content_hash, start_seconds, track,
    clip_key
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (root_id, member) DO UPDATE SET
    audio_path = excluded.audio_path,
    mount_point = excluded.mount_point,
    size_bytes = excluded.size_bytes,
    content_hash = excluded.content_hash,
    start_seconds = excluded.start_seconds,
    track = excluded.track,
    clip_key = excluded.clip_key,
    result_id = CASE WHEN clip_key = excluded.clip_key THEN result_id END
WHERE (audio_path, mount_point, clip_key)
    IS NOT (excluded.audio_path, excluded.mount_point, excluded.clip_key)
"""
_SELECT_CLIPS = "SELECT rowid, root_id, member, audio_path, mount_point FROM clips"
_MAX_BYTE = b"\xff"

type _ClipRow = tuple[int, int, bytes, bytes, bytes | None]  # the columns of `_SELECT_CLIPS`


class Catalog:
    """The clips of an index, within one write transaction.

    Attributes:
        removed_names: The names of the clips that `add_listings` has found deleted or moved.
    """

    def __init__(self, connection: sqlite3.Connection, index_directory: Path) -> None:
        self.removed_names: list[str] = []
        self._connection = connection
        self._root_table = RootTable(connection, index_directory)
        self._find_mount_point = cache(find_mount_point)

    def add_listings(self, listings: Sequence[Listing]) -> list[list[str]]:
        """Store the clips of `listings`, and remove deleted clips but not their results.

        Returns:
            The names of each listing's clips. A pipe is not stored, and keeps its own name.
        """
        located_listings = [listing for listing in listings if listing.kind]
        matches = self._root_table.add_listings(located_listings)
        listed_members: set[tuple[int, bytes]] = set()
        for listing, (root, prefix) in zip(located_listings, matches, strict=True):
            rows = [self._build_row(root, prefix, clip) for clip in listing.clips]
            self._connection.executemany(_UPSERT_CLIP, rows)
            members = [*(clip.member for clip in listing.clips), *listing.unreadable_members]
            listed_members.update((root.id, os.fsencode(prefix + member)) for member in members)
        scopes = zip((listing.kind for listing in located_listings), matches, strict=True)
        for kind, (root, prefix) in dict.fromkeys(scopes):
            self._remove_unlisted_clips(root, prefix, kind == RootKind.FILES, listed_members)
        self._remove_moved_clips()
        self._assign_names()

        match_iterator = iter(matches)
        return [
            self._read_names(*next(match_iterator), listing.clips)
            if listing.kind
            else [clip.member for clip in listing.clips]
            for listing in listings
        ]

    def _build_row(self, root: Root, prefix: str, listed: ListedClip) -> tuple:
        """Return the parameters of `_UPSERT_CLIP`."""
        clip = listed.clip
        member = os.fsencode(prefix + listed.member)
        audio_path = member
        if root.kind == RootKind.KALDI:
            audio_path = os.path.relpath(bytes(clip.path.resolve()), bytes(root.path))
        mount_point = bytes(self._find_mount_point(clip.path.parent))
        start_seconds = clip.span[0] if clip.span else 0
        return (
            *(root.id, member, audio_path, mount_point, listed.file.size_bytes),
            *(listed.file.content_hash, start_seconds, clip.track, listed.key),
        )

    def _remove_unlisted_clips(
        self, root: Root, prefix: str, is_shallow: bool, listed_members: set[tuple[int, bytes]]
    ) -> None:
        """Remove the deleted clips below `prefix`, or only directly below it if `is_shallow`."""
        first_member = os.fsencode(prefix)
        rows = self._connection.execute(
            f"{_SELECT_CLIPS} WHERE root_id = ? AND member BETWEEN ? AND ?",
            [root.id, first_member, first_member + _MAX_BYTE * 256],
        ).fetchall()
        for row in rows:
            member = row[2]
            is_in_scope = not (is_shallow and b"/" in member.removeprefix(first_member))
            is_unlisted = is_in_scope and (root.id, member) not in listed_members
            if is_unlisted and (root.kind == RootKind.KALDI or self._is_deleted(row)):
                self._remove_clip(row)

    def _remove_moved_clips(self) -> None:
        """Remove each deleted clip whose content a new clip has, which is still unnamed."""
        rows = self._connection.execute(
            f"""{_SELECT_CLIPS} WHERE name IS NOT NULL
            AND clip_key IN (SELECT clip_key FROM clips WHERE name IS NULL)"""
        ).fetchall()
        for row in filter(self._is_deleted, rows):
            self._remove_clip(row)

    def _is_deleted(self, row: _ClipRow) -> bool:
        _, root_id, _, audio_path, mount_point = row
        root_path = self._root_table.roots[root_id].path
        return is_deleted(join_audio_path(root_path, audio_path), mount_point)

    def _remove_clip(self, row: _ClipRow) -> None:
        statement = "DELETE FROM clips WHERE rowid = ? RETURNING coalesce(name, member)"
        (name,) = self._connection.execute(statement, [row[0]]).fetchone()
        self.removed_names.append(escape_invalid_bytes(os.fsdecode(name)))

    def _assign_names(self) -> None:
        """Name each new clip as `collect_inputs` would, unless another clip has that name."""
        rows = self._connection.execute(
            """SELECT clips.rowid, member, argument, path FROM clips JOIN roots ON root_id = id
            WHERE name IS NULL ORDER BY root_id, member"""
        ).fetchall()
        member_counts = Counter(member for _, member, _, _ in rows)
        for row_id, member, argument, root_path in rows:
            candidates = _generate_names(member, member_counts[member] == 1, argument, root_path)
            statement = "UPDATE OR IGNORE clips SET name = ? WHERE rowid = ?"
            for name in map(escape_invalid_bytes, candidates):
                if self._connection.execute(statement, [name, row_id]).rowcount:
                    break

    def _read_names(self, root: Root, prefix: str, clips: Iterable[ListedClip]) -> list[str]:
        query = "SELECT name FROM clips WHERE root_id = ? AND member = ?"
        members = (os.fsencode(prefix + clip.member) for clip in clips)
        return [
            self._connection.execute(query, [root.id, member]).fetchone()[0] for member in members
        ]


def _generate_names(
    member: bytes, is_unique: bool, argument: bytes, root_path: bytes
) -> Iterator[str]:
    """Yield the possible names of a clip without end, in order of preference."""
    short_name = os.fsdecode(member)
    if is_unique:
        yield short_name
    yield str(decode_path(argument) / short_name)
    absolute_name = str(decode_path(root_path) / short_name)
    yield from chain([absolute_name], (f"{absolute_name} ({number})" for number in count(2)))
