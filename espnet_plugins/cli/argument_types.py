"""Value parsers for `argparse`."""

import argparse
import math
from collections.abc import Callable


def build_number_parser[T: (int, float)](minimum: T) -> Callable[[str], T]:
    """Return a parser of finite numbers that have the type of `minimum` and are at least it."""
    number_type = type(minimum)

    def parse_number(text: str) -> T:
        try:
            value = number_type(text)
        except ValueError:
            expected = "an integer" if number_type is int else "a number"
            raise argparse.ArgumentTypeError(f"must be {expected}, got {text!r}") from None
        if not math.isfinite(float(text)):
            raise argparse.ArgumentTypeError(f"must be finite, got {text}")
        if value < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}, got {text}")
        return value

    return parse_number


def parse_boolean(text: str) -> bool:
    """Parse `true` or `false`, as ESPnet's recipes write booleans.

    Raises:
        argparse.ArgumentTypeError: If `text` is neither, ignoring case.
    """
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"must be true or false, got {text!r}")
    return text.lower() == "true"
