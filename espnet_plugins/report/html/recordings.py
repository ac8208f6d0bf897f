"""Write the page of `cfsr caption --html`: the user's recordings with their captions."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from espnet_plugins.audio.source import AudioSource
from espnet_plugins.inference.results import ScoredCaption, Segment
from espnet_plugins.models.tag_captioner.windows import TaggedWindow, pool_windows
from espnet_plugins.report.html.captions import CaptionEntry, build_caption_entry
from espnet_plugins.report.html.writer import MAX_EMAIL_BYTES, ClipRow, write_page
from espnet_plugins.report.media.previews import PreviewSet
from espnet_plugins.text.audioset_classes import Tag, list_strongest_tags

_MAX_TAG_COUNT = 3
_MIN_TAG_PROBABILITY = 0.1
_TIME_DECIMALS = 3


@dataclass(frozen=True)
class Recording:
    """A captioned recording.

    Attributes:
        name: The name to display.
        path: The audio file.
        captions: Captions of the entire recording, best first.
        segments: Timed captions, in seconds from the start of `span`, or else of the file.
        span: The start and end of the captioned audio, in seconds. None for the entire file.
        track: The number of the captioned audio track. None for the default track.
        windows: The AudioSet probabilities in time order, with times like those of `segments`.
    """

    name: str
    path: Path
    captions: Sequence[ScoredCaption] = ()
    segments: Sequence[Segment] = ()
    span: tuple[float, float] | None = None
    track: int | None = None
    windows: Sequence[TaggedWindow] = ()


def write_recordings_page(
    path: Path,
    recordings: Sequence[Recording],
    metadata: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
    single_file: bool = False,
) -> None:
    """Write a page with a player, a spectrogram and the captions of each recording.

    Args:
        path: The HTML file to write.
        recordings: The recordings, in display order.
        metadata: Descriptions of the model, search and command, by display label.
        notes: Warnings to display at the top.
        single_file: Whether to embed the previews even if they are too large for an email.

    Raises:
        CfsrError: If a recording cannot be read, or `write_page` rejects the page.
    """
    previews = PreviewSet(path)
    noun = "recording" if len(recordings) == 1 else "recordings"
    message = write_page(
        path,
        "recordings.html",
        previews,
        single_file,
        embed_threshold_bytes=MAX_EMAIL_BYTES,
        title=f"Captions of {len(recordings):,} {noun}",
        notes=notes,
        metadata=metadata or {},
        clips=[_build_clip_row(recording, previews) for recording in recordings],
    )
    print(message, file=sys.stderr)


def _build_clip_row(recording: Recording, previews: PreviewSet) -> ClipRow:
    """Return the row of `recording`, and add its previews to `previews`."""
    source = AudioSource(recording.path, recording.span, recording.track)
    return {
        "name": recording.name,
        "span": recording.span,
        "captions": list(_build_caption_entries(recording)),
        "segments": list(_build_segment_entries(recording)),
        **previews.add_audio(source, has_timeline=bool(recording.segments)),
    }


def _build_caption_entries(recording: Recording) -> Iterator[CaptionEntry]:
    """Yield the captions of the entire recording. The first one has its tags."""
    for index, scored in enumerate(recording.captions):
        tags = [] if index else _list_tags(recording.windows)
        entry = build_caption_entry(scored.caption, scored.confidence, tags)
        if recording.segments:
            entry["label"] = "Whole recording"
        yield entry


def _build_segment_entries(recording: Recording) -> Iterator[CaptionEntry]:
    """Yield the timed captions, with their tags and with times from the start of the file."""
    offset_seconds = recording.span[0] if recording.span else 0
    for segment in recording.segments:
        tags = _list_tags(_select_windows(recording.windows, segment))
        yield {
            "start": round(offset_seconds + segment.start, _TIME_DECIMALS),
            "end": round(offset_seconds + segment.end, _TIME_DECIMALS),
            **build_caption_entry(segment.caption, segment.confidence, tags),
        }


def _select_windows(windows: Sequence[TaggedWindow], segment: Segment) -> list[TaggedWindow]:
    """Return the `windows` that lie mostly in `segment`, or that cover most of it."""
    first_index = bisect_right(windows, segment.start, key=attrgetter("end"))
    end_index = bisect_left(windows, segment.end, key=attrgetter("start"))
    return [
        window
        for window in windows[first_index:end_index]
        if min(window.end, segment.end) - max(window.start, segment.start)
        > min(window.end - window.start, segment.end - segment.start) / 2
    ]


def _list_tags(windows: Sequence[TaggedWindow]) -> list[Tag]:
    """Return the strongest tags of `windows`."""
    if not windows:
        return []
    return list_strongest_tags(
        pool_windows(windows), _MAX_TAG_COUNT, _MIN_TAG_PROBABILITY, omit_ancestors=True
    )
