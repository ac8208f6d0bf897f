"""Identification of the source video of each clip, from its table or its name."""

import re
from collections.abc import Sequence

from espnet_plugins.corpora.layout import ListedClip
from espnet_plugins.corpora.name_matching import ParsedName, parse_youtube_id

_TIMES_PATTERN = r"(?P<start>[_@][\d.]+(?P<end>[_-][\d.]+)?)?"
# Downloaders may add the prefix Y, and an id may also start with Y.
_ID_PATTERNS = [
    re.compile(rf"{prefix}(?P<id>[\w-]{{11}}){_TIMES_PATTERN}", re.ASCII) for prefix in ("", "Y")
]
_MIXED_CASE_PATTERN = re.compile(r"[a-z].*[A-Z]|[A-Z]{2}.*[a-z]")
_MIN_DISTINCT_IDS = 3


def list_possible_ids(clip: ListedClip) -> set[str]:
    """Return each part of the clip's name, file name or source with the form of a YouTube id."""
    return {match["id"] for match in _match_id_patterns(clip)}


def find_video_ids(clips: Sequence[ListedClip]) -> list[set[str]]:
    """Return the ids of each clip's source video, for all `clips` of one corpus.

    `dog_barking_1.wav` also has the form `<id>_<start>`. That form therefore counts only if most
    names in the corpus have it, with several distinct ids.
    """
    matches_by_clip = [_match_id_patterns(clip) for clip in clips]
    timed_ids = [matches[0]["id"] for matches in matches_by_clip if matches and matches[0]["start"]]
    are_starts_used = 2 * len(timed_ids) > len(clips) and len(set(timed_ids)) >= _MIN_DISTINCT_IDS

    def is_video_id(match: re.Match[str]) -> bool:
        if match["start"]:
            return are_starts_used or bool(match["end"])
        return bool(_MIXED_CASE_PATTERN.search(match["id"]))

    video_ids = []
    for clip, matches in zip(clips, matches_by_clip, strict=True):
        explicit_ids = filter(None, (clip.source, parse_youtube_id(clip.source or clip.name)))
        video_ids.append({*explicit_ids, *(match["id"] for match in matches if is_video_id(match))})
    return video_ids


def _match_id_patterns(clip: ListedClip) -> list[re.Match[str]]:
    names = [clip.name, clip.path.name if clip.path else "", clip.source or ""]
    stems = dict.fromkeys(ParsedName.parse(name).stem for name in names if name)
    matches = (pattern.fullmatch(stem) for stem in stems for pattern in _ID_PATTERNS)
    return [match for match in matches if match]
