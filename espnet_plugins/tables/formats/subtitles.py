"""Subtitles in the SubRip and WebVTT formats, in which no text is interpreted as markup."""

import html
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.output_files import write_output_file

# Players interpret these characters as markup and SubRip has no escapes, so they are replaced by
# their full-width forms.
_SRT_MARKUP_REPLACEMENTS = str.maketrans("<>{}", "\uff1c\uff1e\uff5b\uff5d")

type _TimedTexts = Iterable[tuple[float, float, str]]


class Cue(NamedTuple):
    """A subtitle of one or two lines that is shown from `start` to `end`, in seconds."""

    start: float
    end: float
    text: str


def format_srt(cues: _TimedTexts) -> str:
    """Return the content of a SubRip file."""
    return "".join(
        f"{cue_number}\n{_format_cue(start, end, text.translate(_SRT_MARKUP_REPLACEMENTS), ',')}"
        for cue_number, (start, end, text) in enumerate(cues, start=1)
    )


def format_vtt(cues: _TimedTexts) -> str:
    """Return the content of a WebVTT file."""
    return "WEBVTT\n\n" + "".join(
        _format_cue(start, end, html.escape(text, quote=False), ".") for start, end, text in cues
    )


SUBTITLE_FORMATTERS: dict[str, Callable[[_TimedTexts], str]] = {
    "srt": format_srt,
    "vtt": format_vtt,
}


def write_subtitles(
    path: str | os.PathLike[str], cues: _TimedTexts, *, overwrite: bool = False
) -> None:
    """Write a subtitle file atomically.

    Args:
        path: A name that ends in `.srt` or `.vtt`, which selects the format.
        cues: `Cue`s, `Segment`s or other tuples of start, end and text. Times are in seconds.
        overwrite: Whether to replace an existing file that has other content.

    Raises:
        CfsrError: If the suffix is another, or the file may not be replaced.
    """
    path = Path(path)
    formatter = SUBTITLE_FORMATTERS.get(path.suffix[1:].lower())
    if formatter is None:
        raise CfsrError(f"{path}: the suffix must be .srt or .vtt, got {path.suffix!r}")
    write_output_file(path, formatter(cues), overwrite)


def _format_cue(start: float, end: float, text: str, decimal_separator: str) -> str:
    """Return a cue's timing line, the non-empty lines of its text, and an empty line."""
    start_timestamp = _format_timestamp(start, decimal_separator)
    end_timestamp = _format_timestamp(end, decimal_separator)
    lines = "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())
    return f"{start_timestamp} --> {end_timestamp}\n{lines}\n\n"


def _format_timestamp(time_seconds: float, decimal_separator: str) -> str:
    """Format a time as HH:MM:SS, `decimal_separator` and three digits of milliseconds."""
    total_seconds, milliseconds = divmod(round(time_seconds * 1000), 1000)
    total_minutes, seconds = divmod(total_seconds, 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours:02}:{minutes:02}:{seconds:02}{decimal_separator}{milliseconds:03}"
