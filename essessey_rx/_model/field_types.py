"""Gives each field of a chunk or an event the type that it declares, so that a Turn holds only what can be stored.

A value that means the same in that type is converted, such as a count of `12 / 4`. Any other is refused.
"""

from collections.abc import Callable, Hashable
from dataclasses import fields, replace
from enum import Enum
from functools import cache
from operator import is_
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args
from uuid import UUID

from .._util.errors import PipelineError
from .._util.unicode import fix_surrogates
from .chunks import ProviderData, TokenUsage

T = TypeVar("T")
_Convert = Callable[[Any], Any]


def checked(item: T) -> T:
    """The item itself, or a copy with some fields converted. Raises a PipelineError that names the field."""
    cls: type = type(item)
    for name, plain_types, convert, expected in _checks(cls):
        value = getattr(item, name)
        if type(value) in plain_types or (type(value) is str and convert is _text and value.isascii()):
            continue
        try:
            converted = convert(value)
        except (TypeError, ValueError, OverflowError) as error:
            if isinstance(error, PipelineError):  # it names a field inside this one
                raise
            given = type(value).__name__
            raise PipelineError(f"{cls.__name__}.{name} must be {expected}, not this {given}. Convert it.") from None
        if converted is not value:
            item = replace(item, **{name: converted})  # type: ignore[type-var]
    return item


def _text(value: Any) -> str:
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, Enum) and not isinstance(value, str):
        value = value.value
    return fix_surrogates("" if value is None else str(value) if isinstance(value, UUID) else value)


def _texts(values: Any) -> tuple[str, ...]:
    return _each(_text, [values] if isinstance(values, str) else values or ())


def _each(convert: _Convert, values: Any) -> tuple[Any, ...]:
    """The same tuple if nothing in it changes, so that its item need not be copied."""
    converted = tuple(map(convert, values))
    return values if type(values) is tuple and all(map(is_, converted, values)) else converted


def _hashable(value: Any) -> Any:
    hash(value)
    return value


def _instance_of(cls: type) -> _Convert:
    def convert(value: Any) -> Any:
        if not isinstance(value, cls):
            raise TypeError
        return checked(value)

    return convert


_usage = _instance_of(TokenUsage)
# By annotation: the types that need no work, what converts the rest, and how an error words it.
_RULES: dict[Any, tuple[tuple[type, ...], _Convert, str]] = {
    str: ((), _text, "a str"),
    int: ((int,), lambda value: int(value or 0), "a whole number"),
    bool: ((bool,), bool, "a bool"),
    Hashable: ((NoneType, str), _hashable, "hashable"),
    tuple[str, ...]: ((), _texts, "a tuple of str"),
    tuple[TokenUsage, ...]: ((), lambda values: values and _each(_usage, values), "a tuple of TokenUsage"),
    TokenUsage: ((), _usage, "a TokenUsage"),
    ProviderData: ((), _instance_of(ProviderData), "a ProviderData"),
}


@cache
def _checks(cls: Any) -> list[tuple[str, tuple[type, ...], _Convert, str]]:
    checks = []
    for field in fields(cls):
        is_optional = isinstance(field.type, UnionType) and get_args(field.type)[1:] == (NoneType,)
        if rule := _RULES.get(get_args(field.type)[0] if is_optional else field.type):
            plain_types, convert, expected = rule
            checks.append((field.name, (*plain_types, NoneType) if is_optional else plain_types, convert, expected))
    return checks
