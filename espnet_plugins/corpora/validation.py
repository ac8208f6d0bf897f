"""Validation of a corpus's files and captions, which reports all errors before any training."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from espnet_plugins.audio.feature_files import inspect_features, is_array_file
from espnet_plugins.audio.fingerprint import FINGERPRINT_SAMPLE_RATE_HZ, compute_fingerprint
from espnet_plugins.audio.loading import Span, inspect_and_read_audio
from espnet_plugins.audio.source import AudioSource
from espnet_plugins.corpora.data_directory import PreparedClip
from espnet_plugins.corpora.identity import AudioIdentity, group_by_keys, match_audio
from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.errors import CfsrError, format_list
from espnet_plugins.text.normalizer import normalize_caption
from espnet_plugins.utils.concurrency import map_in_threads
from espnet_plugins.utils.filesystem import get_file_state, read_json, write_json
from espnet_plugins.utils.hashing import hash_file
from espnet_plugins.utils.limits import MAX_CORPUS_CLIP_SECONDS

type ClipMetadata = Mapping[str, Any]  # the fields of `PreparedClip` that are read from its file
type MetadataBySource = Mapping[AudioSource, ClipMetadata]

_MAX_LISTED_MISSING_CLIPS = 20
_FILE_HASH_LENGTH = 32  # hexadecimal digits


def get_available_clips(clips: Iterable[ListedClip]) -> list[ListedClip]:
    """Return the clips that have a path."""
    return [clip for clip in clips if clip.path]


def get_missing_names(clips: Iterable[ListedClip]) -> list[str]:
    """Return the names of the clips that have no path."""
    return [clip.name for clip in clips if not clip.path]


def find_caption_errors(clips: Iterable[ListedClip]) -> list[str]:
    """Return a message for each available clip that has no caption, or one without words."""
    errors = []
    for clip in get_available_clips(clips):
        empty_captions = [caption for caption in clip.captions if not normalize_caption(caption)]
        if not clip.captions:
            errors.append(f"{clip.name!r} has no caption")
        elif empty_captions:
            errors.append(f"{clip.name!r} has a caption with no words: {empty_captions[0]!r}")
    return errors


def raise_clip_errors(
    corpus: Path, errors: Sequence[str], missing_names: Sequence[str] = ()
) -> None:
    """Raise one `CfsrError` that lists `errors` and `missing_names`, unless both are empty."""
    if not errors and not missing_names:
        return
    lines = list(errors)
    if missing_names:
        lines += [f"{name!r} has no audio" for name in missing_names[:_MAX_LISTED_MISSING_CLIPS]]
        lines.append(
            f"{len(missing_names)} clip(s) have no audio; pass --skip_missing to exclude them"
        )
    error_count = len(errors) + len(missing_names)
    raise CfsrError(format_list(f"{corpus}: {error_count} clip(s) cannot be used", lines))


def inspect_clips(
    clips: Iterable[ListedClip], cache_path: Path | None = None, thread_count: int = 1
) -> tuple[dict[AudioSource, ClipMetadata], list[str]]:
    """Read the audio or precomputed features of every available clip.

    Args:
        clips: The clips to read. Each distinct file and span is read once.
        cache_path: A JSON file that caches the metadata of unchanged files between runs.
        thread_count: The number of files to read concurrently.

    Returns:
        The metadata of each readable source, and an error message for each invalid file.
    """
    cached_entries = read_json(cache_path) if cache_path and cache_path.exists() else {}
    hash_file_once = cache(hash_audio_file)  # A file can have many segments.

    def inspect_source(source: AudioSource) -> dict[str, Any] | str:
        """Return the source's cache entry, or an error message."""
        file_state = get_file_state(source.path)
        cached_entry = cached_entries.get(_format_cache_key(source), {})
        if cached_entry.get("state") == file_state and "file_hash" in cached_entry["facts"]:
            return cached_entry
        try:
            facts = {**_read_metadata(source), "file_hash": hash_file_once(source.path)}
            return {"state": file_state, "facts": facts}
        except CfsrError as error:
            return str(error)

    sources = list(dict.fromkeys(clip.audio_source for clip in get_available_clips(clips)))
    results = map_in_threads(inspect_source, sources, thread_count, "Checking clips")
    metadata = {}
    updated_cache = {}
    errors = []
    for source, result in zip(sources, results, strict=True):
        if isinstance(result, str):
            errors.append(result)
        else:
            metadata[source] = result["facts"]
            updated_cache[_format_cache_key(source)] = result
    if cache_path:
        write_json(cache_path, updated_cache)
    # The segments of one corrupt file all give the same message.
    unique_errors = list(dict.fromkeys(errors))
    return metadata, unique_errors + _find_input_type_errors(metadata)


def build_prepared_clip(clip: ListedClip, metadata: ClipMetadata) -> PreparedClip:
    """Combine a listed clip with its metadata from `inspect_clips`, and normalize its captions."""
    return PreparedClip(
        id=clip.id,
        name=clip.name,
        path=str(clip.path),
        references=clip.captions,
        captions=[normalize_caption(caption) for caption in clip.captions],
        span=_resolve_span(clip, metadata),
        **metadata,
    )


def hash_audio_file(path: Path) -> str:
    """Return the `file_hash` of the clips in the file `path`."""
    return hash_file(path)[:_FILE_HASH_LENGTH]


def get_audio_identity(clip: ListedClip, metadata: MetadataBySource) -> AudioIdentity:
    """Return the clip's identity, in which all is unknown if the clip is not in `metadata`."""
    facts = metadata.get(clip.audio_source) if clip.path else None
    if facts is None:
        return AudioIdentity(None)
    span = _resolve_span(clip, facts)
    return AudioIdentity(facts["content"], facts.get("fingerprint"), facts["file_hash"], span)


def find_shared_audio(splits: Mapping[str, Sequence[PreparedClip]]) -> list[str]:
    """Return a line `split/name = split/name` for each audio that is in several splits.

    This includes re-encoded copies, and segments of one file that overlap.
    """
    split_clips = [(split, clip) for split, clips in splits.items() for clip in clips]
    links = [[index] for index in range(len(split_clips))]
    for split, clips in splits.items():
        indices = [index for index, (name, _) in enumerate(split_clips) if name == split]
        other_indices = [index for index, (name, _) in enumerate(split_clips) if name != split]
        other_identities = [split_clips[index][1].identity for index in other_indices]
        matches = match_audio([clip.identity for clip in clips], other_identities)
        for index, other_index in matches.items():
            links[indices[index]].append(other_indices[other_index])
    labels = [f"{split}/{clip.name}" for split, clip in split_clips]
    groups = sorted(sorted(group) for group in group_by_keys(links).subsets() if len(group) > 1)
    return [" = ".join(labels[index] for index in group) for group in groups]


def _resolve_span(clip: ListedClip, metadata: ClipMetadata) -> Span | None:
    """Return the clip's span with a finite end, since JSON cannot represent infinity."""
    if clip.span and clip.span[1] == math.inf:
        return clip.span[0], clip.span[0] + metadata["seconds"]
    return clip.span


def _format_cache_key(source: AudioSource) -> str:
    if source.span:
        return f"{source.path}@{source.span[0]}-{source.span[1]}"
    return str(source.path)


def _read_metadata(source: AudioSource) -> ClipMetadata:
    """Read and validate one source, which is either audio or precomputed features."""
    path = source.path
    if not is_array_file(path):
        audio_info, waveform = inspect_and_read_audio(
            path, FINGERPRINT_SAMPLE_RATE_HZ, MAX_CORPUS_CLIP_SECONDS, source.span
        )
        fingerprint = compute_fingerprint(waveform)
        return audio_info._asdict() | {"feature_size": None, "fingerprint": fingerprint}
    if source.span:
        raise CfsrError(
            f"{path}: a clip of precomputed features cannot have start and end times; "
            "save each segment as its own file"
        )
    content_hash, feature_size = inspect_features(path)
    return {"content": content_hash, "seconds": None, "feature_size": feature_size}


def _find_input_type_errors(metadata: MetadataBySource) -> list[str]:
    """Return a message for each file whose type or feature size differs from the most common."""
    if not metadata:
        return []
    input_types = {}
    for source, clip_metadata in metadata.items():
        feature_size = clip_metadata["feature_size"]
        input_types[source.path] = f"features of size {feature_size}" if feature_size else "audio"
    expected_type, _ = Counter(input_types.values()).most_common(1)[0]
    return [
        f"{path}: contains {input_type}, but most clips contain {expected_type}"
        for path, input_type in input_types.items()
        if input_type != expected_type
    ]
