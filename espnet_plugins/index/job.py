"""Caption the clips that are not in an index, and load the results of the others."""

import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from espnet_plugins.errors import CfsrError
from espnet_plugins.index.catalog import Catalog
from espnet_plugins.index.database import IndexDatabase
from espnet_plugins.index.listings import ListedClip, list_inputs
from espnet_plugins.index.model_keys import (
    compute_model_key,
    compute_signature,
    is_covered_by_signature,
)
from espnet_plugins.index.moment_store import insert_moments
from espnet_plugins.index.moments import encode_moments, list_moments
from espnet_plugins.index.result_store import (
    StoredResult,
    find_result_id,
    insert_result,
    load_result,
)
from espnet_plugins.inference.caption_inputs import CaptionInputs, NamedClip
from espnet_plugins.inference.excerpt import Excerpt
from espnet_plugins.inference.results import CaptionResult
from espnet_plugins.utils.filesystem import get_file_state

if TYPE_CHECKING:
    from espnet_plugins.inference.audio2text import Audio2Text


class IndexJob:
    """One update of an index: call `collect_inputs`, and then iterate over `compute_results`.

    The model is loaded only if a clip must be captioned, or if its files or options are new to
    the index.

    Args:
        index_path: The index, which is created if it does not exist.
        model: A loaded model, or the first argument of `Audio2Text.from_pretrained`.
        model_options: The keyword arguments of `Audio2Text.from_pretrained`.
        with_segments: Whether to compute timed captions for short clips too.

    Attributes:
        captioned_count: The number of clips that the model has captioned so far.
        reused_count: The number of clips so far whose result was already stored.
        removed_names: The clips that have left the index, since their files are gone.

    Raises:
        CfsrError: If `index_path` is another kind of file, or the model cannot be loaded.
    """

    def __init__(
        self,
        index_path: Path,
        model: "str | Path | Audio2Text",
        model_options: Mapping[str, Any],
        with_segments: bool = False,
    ) -> None:
        self.captioned_count = 0
        self.reused_count = 0
        self.removed_names: list[str] = []
        self._model = model
        self._model_options = model_options
        self._with_segments = with_segments
        self._clips: list[ListedClip] = []
        self._signature = None
        if isinstance(model, str | Path):
            self._signature = compute_signature(model, model_options, with_segments)
        if not index_path.exists():
            _ = self._audio2text  # An invalid model must not leave a new index behind.
        self._database = IndexDatabase(index_path, create=True)
        self._model_key, self._accepts_audio = self._find_identity() or self._loaded_identity

    def collect_inputs(self, paths: Sequence[Path], track: int | None = None) -> CaptionInputs:
        """Do as the function `collect_inputs` does, but with the names that the index assigns.

        The index's table of clips is updated in one transaction, so the names do not depend on
        when a job was interrupted.
        """
        listings, inputs = list_inputs(self._database, paths, self._accepts_audio, track)
        with self._database.write() as connection:
            catalog = Catalog(connection, self._database.directory)
            name_lists = catalog.add_listings(listings)
        self.removed_names = catalog.removed_names
        # A clip that several inputs contain is output once. Only pipes can share a name.
        clip_by_identity = {
            (name, listed.key): listed
            for listing, names in zip(listings, name_lists, strict=True)
            for listed, name in zip(listing.clips, names, strict=True)
        }
        self._clips = list(clip_by_identity.values())
        inputs.clips = [
            NamedClip(name, listed.clip) for (name, _), listed in clip_by_identity.items()
        ]
        return inputs

    def compute_results(self) -> Iterator[CaptionResult | CfsrError]:
        """Return a lazy iterator over the result or the error of each collected clip.

        A result is stored before it is yielded.

        Raises:
            CfsrError: If the model cannot be loaded or the index cannot be written.
        """
        result_ids = self._select_stored_results()
        if any(listed.key not in result_ids for listed in self._clips):
            model_key, _ = self._loaded_identity
            if model_key != self._model_key:  # A model's file has changed since the job began.
                self._model_key = model_key
                result_ids = self._select_stored_results()
        return self._generate_results(result_ids)

    def _generate_results(self, result_ids: dict[str, int]) -> Iterator[CaptionResult | CfsrError]:
        """Yield each clip's result, and caption the clips whose key is not in `result_ids`."""
        new_clips: dict[str, ListedClip] = {}  # Of several copies, only the first.
        for listed in self._clips:
            if listed.key not in result_ids:
                new_clips.setdefault(listed.key, listed)
        new_results = self._caption_clips([listed.clip for listed in new_clips.values()])
        for listed in self._clips:
            if listed.key in result_ids:
                self.reused_count += 1
            else:
                # If the first copy has failed, another is tried so that its error has its own name.
                is_first_copy = listed is new_clips[listed.key]
                result = next(new_results if is_first_copy else self._caption_clips([listed.clip]))
                result = _check_unchanged(listed) or result
                if isinstance(result, CfsrError):
                    yield result
                    continue
                result_ids[listed.key] = self._store_result(listed, result)
            with self._database.read() as connection:
                stored = load_result(connection, result_ids[listed.key])
            yield stored.result

    @cached_property
    def _audio2text(self) -> "Audio2Text":
        if not isinstance(self._model, str | Path):
            return self._model
        from espnet_plugins.inference.audio2text import Audio2Text

        return Audio2Text.from_pretrained(self._model, **self._model_options)

    def _find_identity(self) -> tuple[str, bool] | None:
        """Return the identity that an earlier job stored for the same signature, if any."""
        query = "SELECT model_key, accepts_audio FROM model_signatures WHERE signature = ?"
        with self._database.read() as connection:
            row = connection.execute(query, [self._signature]).fetchone()
        return (row[0], bool(row[1])) if row else None

    @cached_property
    def _loaded_identity(self) -> tuple[str, bool]:
        """The loaded model's key and whether it accepts audio, which are stored on first use."""
        audio2text = self._audio2text
        identity = compute_model_key(audio2text, self._with_segments), audio2text.accepts_audio
        if self._signature and is_covered_by_signature(audio2text):
            with self._database.write() as connection:
                statement = "REPLACE INTO model_signatures VALUES (?, ?, ?)"
                connection.execute(statement, [self._signature, *identity])
        return identity

    def _select_stored_results(self) -> dict[str, int]:
        """Make the model's stored results the searched ones, and return their ids by clip key."""
        result_ids = {}
        with self._database.write() as connection:
            for key in dict.fromkeys(listed.key for listed in self._clips):
                if result_id := find_result_id(connection, self._model_key, key):
                    _select_result(connection, key, result_id)
                    result_ids[key] = result_id
        return result_ids

    def _caption_clips(self, clips: list[Excerpt]) -> Iterator[CaptionResult | CfsrError]:
        """Caption `clips`. As a generator, this loads the model only if a result is requested."""
        yield from self._audio2text.listen(clips, segments=self._with_segments)

    def _store_result(self, listed: ListedClip, result: CaptionResult) -> int:
        """Store `result`, unless a concurrent job has stored one, and return the stored id."""
        self.captioned_count += 1
        stored = StoredResult(result, self._measure_duration(listed.clip, result))
        levels, stem_lines = encode_moments(list_moments(stored))
        with self._database.write() as connection:
            result_id = find_result_id(connection, self._model_key, listed.key)
            if not result_id:
                result_id = insert_result(connection, self._model_key, listed.key, stored)
                insert_moments(connection, result_id, levels, stem_lines)
            _select_result(connection, listed.key, result_id)
        return result_id

    def _measure_duration(self, clip: Excerpt, result: CaptionResult) -> float | None:
        """Return the duration of a captioned clip in seconds, or None if it is unknown."""
        if timed_items := result.segments or result.tags:
            return timed_items[-1].end
        duration = clip.get_duration() if self._accepts_audio else None
        return duration if duration and math.isfinite(duration) else None


def _select_result(connection: sqlite3.Connection, clip_key: str, result_id: int) -> None:
    """Make a search use the result `result_id` for each clip with `clip_key`."""
    connection.execute(
        "UPDATE clips SET result_id = :id WHERE clip_key = :key AND result_id IS NOT :id",
        {"id": result_id, "key": clip_key},
    )


def _check_unchanged(listed: ListedClip) -> CfsrError | None:
    """Return an error if a clip's file may no longer have the content that its key describes."""
    with suppress(OSError):
        if get_file_state(listed.clip.path) == listed.file.state:
            return None
    return CfsrError(
        f"{listed.clip}: was modified or removed during the job; repeat the command to caption it"
    )
