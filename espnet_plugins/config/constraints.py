"""Constrained numeric types, and conversion of config values to their annotated types."""

import sys
from typing import Annotated, Any

import msgspec
import msgspec.inspect
from msgspec import Meta

from espnet_plugins.errors import CfsrError

# As an upper bound, this rejects infinity. Error messages omit it.
_MAX_FINITE_FLOAT = sys.float_info.max

PositiveInt = Annotated[int, Meta(ge=1)]
NonNegativeInt = Annotated[int, Meta(ge=0)]
PositiveFloat = Annotated[float, Meta(gt=0, le=_MAX_FINITE_FLOAT)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=_MAX_FINITE_FLOAT)]
LevelDbfs = Annotated[float, Meta(ge=-180, le=0)]
Probability = Annotated[float, Meta(ge=0, le=1)]
FractionBelowOne = Annotated[float, Meta(ge=0, lt=1)]  # for example, a dropout rate


def convert_value(name: str, value: Any, annotation: Any) -> Any:
    """Convert `value` to the type `annotation` and validate its constraints.

    Numeric strings are accepted, because PyYAML parses `5e-4` as a string.

    Raises:
        CfsrError: The value is invalid. The message refers to it as `name`.
    """
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        expected = _describe_type(msgspec.inspect.type_info(annotation))
        received = "null" if value is None else f"{value!r} ({type(value).__name__})"
        raise CfsrError(f"{name} must be {expected}, got {received}") from error


def _describe_type(type_info: msgspec.inspect.Type) -> str:
    """Describe the values that a type accepts, for an error message."""
    match type_info:
        case msgspec.inspect.IntType():
            return _describe_number("an integer", type_info)
        case msgspec.inspect.FloatType():
            return _describe_number("a number", type_info)
        case msgspec.inspect.LiteralType():
            return f"one of {', '.join(map(str, type_info.values))}"
        case msgspec.inspect.UnionType():
            return " or ".join(map(_describe_type, type_info.types))
        case msgspec.inspect.TupleType():
            return f"[{'; '.join(map(_describe_type, type_info.item_types))}]"
        case msgspec.inspect.CollectionType():
            return f"a list, each item {_describe_type(type_info.item_type)}"
        case msgspec.inspect.DictType():
            return "a mapping"
        case msgspec.inspect.BoolType():
            return "true or false"
        case msgspec.inspect.NoneType():
            return "null"
    return "a string"


def _describe_number(
    noun: str, type_info: msgspec.inspect.IntType | msgspec.inspect.FloatType
) -> str:
    """Append the bounds of a numeric type to `noun`, as in "a number >= 0 and < 1"."""
    bounds = {">=": type_info.ge, ">": type_info.gt, "<=": type_info.le, "<": type_info.lt}
    conditions = [
        f"{operator} {bound:g}"
        for operator, bound in bounds.items()
        if bound not in (None, _MAX_FINITE_FLOAT)
    ]
    return f"{noun} {' and '.join(conditions)}" if conditions else noun
