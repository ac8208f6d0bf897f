"""Parsing of `--train_args`: config overrides in the syntax of ESPnet's command line."""

import argparse
import shlex
from typing import Any, NoReturn, get_args, get_origin

import yaml
from espnet2.utils.nested_dict_action import NestedDictAction

from espnet_plugins.config.serialization import get_key_types, validate_keys
from espnet_plugins.errors import CfsrError

_NULL_LITERALS = ("none", "null", "nil")


class _RaisingArgumentParser(argparse.ArgumentParser):
    """A parser that raises `CfsrError` instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise CfsrError(message)


def parse_overrides(settings_class: type, train_args: str) -> dict[str, Any]:
    """Parse a string such as `--max_epoch 3 --optim_conf lr=1e-4` into a config dictionary.

    Repeating a list option extends the list, and repeating a mapping option updates the mapping.
    The values are validated later, by `parse_settings`.

    Raises:
        CfsrError: The syntax is invalid, or an option is not a setting of `settings_class`.
    """
    parser = _build_parser(settings_class)
    try:
        overrides, unknown_arguments = parser.parse_known_args(shlex.split(train_args))
        if unknown_arguments:
            argument = unknown_arguments[0]
            key = argument.lstrip("-").partition("=")[0]
            validate_keys(settings_class, [key])
            raise CfsrError(f"unrecognized argument {argument!r}; write --{key}")
    except (ValueError, yaml.YAMLError) as error:
        raise CfsrError(f"--train_args: {error}") from error
    return vars(overrides)


def _build_parser(settings_class: type) -> argparse.ArgumentParser:
    """Build a parser with one option for each config key of `settings_class`."""
    parser = _RaisingArgumentParser(
        allow_abbrev=False, add_help=False, argument_default=argparse.SUPPRESS
    )
    for key, value_type in get_key_types(settings_class).items():
        option = f"--{key}"
        if value_type is dict:
            parser.add_argument(option, action=NestedDictAction)
        elif get_origin(value_type) is not tuple:
            parser.add_argument(option, type=_parse_scalar)
        elif ... in get_args(value_type):  # a tuple of variable length
            has_tuple_items = get_origin(get_args(value_type)[0]) is tuple
            parse_item = _parse_comma_separated if has_tuple_items else str
            parser.add_argument(option, nargs="*", action="extend", type=parse_item)
        else:
            parser.add_argument(option, nargs="+")
    return parser


def _parse_scalar(text: str) -> str | None:
    """Return `None` for a null literal, and any other text unchanged."""
    return None if text.strip().lower() in _NULL_LITERALS else text


def _parse_comma_separated(text: str) -> list[str]:
    """Split `valid,loss,min`, with or without brackets, into its items."""
    return [item.strip() for item in text.strip("()[] ").split(",")]
