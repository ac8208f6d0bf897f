"""Parsing and formatting of timestamps in a recording."""

import re

from espnet_plugins.errors import CfsrError

# [[hours:]minutes:]seconds, where the seconds may have an exponent and the unit "s".
_TIMESTAMP = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,6}):)?(\d{0,12}\.?\d+(?:e[+-]?\d\d?)?)(?: ?s)?")
# In "1,500", the comma could be a decimal separator or a thousands separator.
_AMBIGUOUS_COMMA_NUMBER = re.compile(r"[1-9]\d{0,2},\d{3}")
# A thousands separator is recognized only if a decimal separator follows, as in "1,500.0".
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d)[,.\s](?=\d{3}[,.]\d)")


def parse_seconds(location: str, text: str) -> float:
    """Parse a timestamp such as `75.5`, `75,5`, `1:15.5` or `0:01:15.5` to seconds.

    Args:
        location: The file and line that start an error message.
        text: The timestamp.

    Raises:
        CfsrError: If `text` is not a timestamp, or is ambiguous.
    """
    text = text.strip()
    if _AMBIGUOUS_COMMA_NUMBER.fullmatch(text):
        raise CfsrError(
            f"{location}: {text!r} could be {text.replace(',', '.')} or {text.replace(',', '')}; "
            "write it without the comma"
        )
    normalized_text = _THOUSANDS_SEPARATOR.sub("", text.lower()).replace(",", ".")
    match = _TIMESTAMP.fullmatch(normalized_text)
    if match is None:
        raise CfsrError(
            f"{location}: {text!r} is not a timestamp; expected a value such as 75.5 or 1:15.5"
        )
    hours, minutes, seconds = map(float, match.groups(default="0"))
    return 3600 * hours + 60 * minutes + seconds


def format_seconds(seconds: float) -> str:
    """Format `seconds` with at most three decimal places and no trailing zeros."""
    return f"{seconds:.3f}".rstrip("0").rstrip(".")
