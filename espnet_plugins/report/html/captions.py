"""Convert a caption, with its confidence and tags, to the data that a page displays."""

from collections.abc import Iterable

_PROBABILITY_DECIMALS = 2

# One caption's JSON data, which templates/captions.js renders.
type CaptionEntry = dict[str, object]


def build_caption_entry(
    text: str, confidence: float | None, tags: Iterable[tuple[str, float]] = ()
) -> CaptionEntry:
    """Return the data of a caption. `tags` are pairs of a label and a probability."""
    entry: CaptionEntry = {"text": text}
    if confidence is not None:
        entry["confidence"] = round(confidence, _PROBABILITY_DECIMALS)
    if rounded_tags := [(label, round(value, _PROBABILITY_DECIMALS)) for label, value in tags]:
        entry["tags"] = rounded_tags
    return entry
