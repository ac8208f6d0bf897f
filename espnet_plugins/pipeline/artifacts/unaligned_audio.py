"""The audio hashes of release 0.2.0, which ignored a late start and gaps in a file's timestamps."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from espnet_plugins.audio.loading import inspect_audio
from espnet_plugins.corpora.data_directory import PreparedClip
from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.filesystem import read_json, write_json
from espnet_plugins.utils.hashing import hash_json
from espnet_plugins.utils.limits import MAX_CORPUS_CLIP_SECONDS
from espnet_plugins.utils.progress import track_progress

_CACHE_FILE = "unaligned_hashes.json"
_SUFFIXES_WITHOUT_TIMESTAMPS = (".wav", ".flac", ".mp3", ".npy")


def compute_unaligned_audio_key(clips: Sequence[PreparedClip], data_directory: Path) -> str:
    """Return release 0.2.0's hash of `clips`, using and updating a cache in `data_directory`."""
    cache_path = data_directory / _CACHE_FILE
    cache = read_json(cache_path) if cache_path.exists() else {}
    uncached_clips = [
        clip
        for clip in clips
        if Path(clip.path).suffix.lower() not in _SUFFIXES_WITHOUT_TIMESTAMPS
        and _get_cache_key(clip) not in cache
    ]
    if uncached_clips:
        for clip in track_progress(uncached_clips, "Matching audio to an earlier release's hashes"):
            cache[_get_cache_key(clip)] = _hash_unaligned_audio(clip)
        write_json(cache_path, cache)
    return hash_json({clip.id: cache.get(_get_cache_key(clip), clip.content) for clip in clips})


def _get_cache_key(clip: PreparedClip) -> str:
    return hash_json([clip.path, clip.span, clip.content])


def _hash_unaligned_audio(clip: PreparedClip) -> str | None:
    """Return the hash of `clip` without inserted silence, or None if it cannot be read so."""
    # Stage 1 replaces an infinite end by the end of the aligned audio, which is later.
    spans = [clip.span, (clip.span[0], math.inf)] if clip.span else [None]
    for span in spans:
        with suppress(CfsrError):
            path = Path(clip.path)
            return inspect_audio(
                path, MAX_CORPUS_CLIP_SECONDS, span, follow_timestamps=False
            ).content
    return None
