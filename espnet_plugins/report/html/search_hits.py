"""Write the page of `cfsr search --html`: the hits of a query, each with a player."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from espnet_plugins.audio.source import AudioSource
from espnet_plugins.index.hits import SearchHit
from espnet_plugins.report.html.captions import build_caption_entry
from espnet_plugins.report.html.writer import (
    MAX_EMAIL_BYTES,
    ClipRow,
    validate_page_path,
    write_page,
)
from espnet_plugins.report.media.previews import PreviewSet

_SCORE_DECIMALS = 2
_MISSING_AUDIO_NOTE = "The audio is missing, or has changed since it was indexed."
_NO_AUDIO_NOTE = "This clip was captioned from precomputed features, and has no audio."


def write_search_hits_page(
    path: Path,
    query: str,
    hits: Sequence[SearchHit],
    metadata: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
    single_file: bool = False,
) -> None:
    """Write a page with the caption, the tags and a player of the time range of each hit.

    A hit whose audio is missing or unreadable has a note instead of its player.

    Args:
        path: The HTML file to write.
        query: The text that was searched for.
        hits: The hits, best first. The page reports it if there is none, or no good one.
        metadata: Descriptions of the index, model and command, by display label.
        notes: Warnings to display at the top.
        single_file: Whether to embed the previews even if they are too large for an email.

    Raises:
        CfsrError: If `write_page` rejects the page.
    """
    validate_page_path(path)
    previews = PreviewSet(path)
    preview_names = [_add_previews(hit, previews) for hit in hits]
    errors = previews.write_readable()
    message = write_page(
        path,
        "search_hits.html",
        previews,
        single_file,
        embed_threshold_bytes=MAX_EMAIL_BYTES,
        title=f"Search: {query}",
        notes=notes,
        metadata=metadata or {},
        clips=[
            _build_clip_row(hit, names, errors)
            for hit, names in zip(hits, preview_names, strict=True)
        ],
        good_match_count=sum(hit.is_good_match for hit in hits),
        score_decimals=_SCORE_DECIMALS,
    )
    print(message, file=sys.stderr)


def _add_previews(hit: SearchHit, previews: PreviewSet) -> dict[str, str]:
    """Register the previews of the time range of `hit`, and return their names, if it has audio."""
    if hit.end is None or hit.path is None or not hit.path.is_file():
        return {}
    return previews.add_audio(AudioSource(hit.path, (hit.start, hit.end), hit.track))


def _build_clip_row(
    hit: SearchHit, preview_names: Mapping[str, str], errors: Mapping[str, str]
) -> ClipRow:
    """Return the row of `hit`. `errors` has a message for each preview that was not written."""
    caption = build_caption_entry(hit.caption, hit.confidence, hit.tags)
    if not hit.is_good_match:
        caption["label"] = "Weak match"
    row: ClipRow = {
        "name": hit.file_name,
        "span": None if hit.end is None else (hit.start, hit.end),
        "captions": [caption],
        "scores": [hit.score],
    }
    if not preview_names:
        row["notes"] = [_NO_AUDIO_NOTE if hit.end is None else _MISSING_AUDIO_NOTE]
    elif error := errors.get(preview_names["audio"]):
        row["notes"] = [f"The audio cannot be played: {error}"]
    else:
        row.update(preview_names)
    return row
