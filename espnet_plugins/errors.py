"""The exception for invalid input, and a helper that formats its messages."""

from collections.abc import Iterable


class CfsrError(ValueError):
    """An error that the user can fix, such as an invalid file or option.

    The message names the file or option and the cause. `cfsr` prints it without a traceback.
    """


def format_list(heading: str, items: Iterable[object]) -> str:
    """Return `heading` and a colon, followed by one indented line for each of `items`."""
    return "\n  ".join([f"{heading}:", *map(str, items)])
