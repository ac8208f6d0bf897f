"""Writers of sound events as Audacity's label files and Raven's selection tables."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal

from espnet_plugins.errors import CfsrError
from espnet_plugins.utils.output_files import write_output_file

_RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)"),
    *("Low Freq (Hz)", "High Freq (Hz)", "Annotation", "Probability"),
)
# A tagger does not locate a sound in frequency, so a selection has the band that CED analyzes.
_RAVEN_BAND_HZ = (0, 8000)

type _Events = Iterable[tuple[float, float, str, float]]  # start, end, label and probability


def format_audacity_labels(events: _Events) -> str:
    """Return a line of start, end and label for each event."""
    return "".join(
        _format_line(f"{start:.6f}", f"{end:.6f}", label) for start, end, label, _ in events
    )


def format_raven_selections(events: _Events) -> str:
    """Return a header, and a selection in the first channel's spectrogram for each event."""
    lines = [_format_line(*_RAVEN_COLUMNS)]
    for number, (start, end, label, probability) in enumerate(events, start=1):
        selection = (number, "Spectrogram 1", 1, f"{start:.3f}", f"{end:.3f}", *_RAVEN_BAND_HZ)
        lines.append(_format_line(*selection, label, f"{probability:.3f}"))
    return "".join(lines)


LABEL_FORMATTERS: dict[str, Callable[[_Events], str]] = {
    "audacity": format_audacity_labels,
    "raven": format_raven_selections,
}


def write_labels(
    path: str | os.PathLike[str],
    events: _Events,
    format: Literal["audacity", "raven"] = "audacity",
    *,
    overwrite: bool = False,
) -> None:
    """Write one recording's events atomically.

    Args:
        path: The text file to write.
        events: `SoundEvent`s, or other tuples of start, end, label and probability.
        format: The program that is to open the file.
        overwrite: Whether to replace an existing file that has other content.

    Raises:
        CfsrError: If `format` is unknown, or the file may not be replaced.
    """
    if format not in LABEL_FORMATTERS:
        raise CfsrError(f"format must be {' or '.join(LABEL_FORMATTERS)}, got {format!r}")
    write_output_file(Path(path), LABEL_FORMATTERS[format](events), overwrite)


def _format_line(*cells: object) -> str:
    """Join `cells` with tabs. The formats have no quoting, so other whitespace becomes spaces."""
    return "\t".join(" ".join(str(cell).split()) for cell in cells) + "\n"
