"""Validates untrusted JSON. Each error is a ProtocolError that gives the path, and never quotes a value."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, fields
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

from .errors import ProtocolError
from .unicode import fix_surrogates

T = TypeVar("T")
NUMBER = (int, float)
_TYPE_NAMES: dict[object, str] = {str: "a string", int: "a whole number", NUMBER: "a number", bool: "true or false"}
_TYPE_NAMES |= {list: "a list", Mapping: "an object", dict: "an object"}
_PLAIN_KEY = re.compile(r"[\w$-]{1,64}", re.ASCII)
_UNSTORED_FIELDS = ("call",)  # ProviderData.call means something only within its stream
_ADDED_FIELDS = ("binding", "partial")  # newer than the stored format, so they are stored only when they are set


class JsonNode:
    """A value and its path from the root. An absent key reads as null."""

    __slots__ = ("_parent", "key", "value")

    def __init__(self, value: Any, key: str | int, parent: "JsonNode | str") -> None:
        """The root's `parent` is the advice that ends each error."""
        self.value, self.key, self._parent = value, key, parent

    def __getitem__(self, key: str) -> "JsonNode":
        fields = self.value if type(self.value) is dict else self.expect(Mapping, {})
        return JsonNode(fields.get(key), key, self)

    def __iter__(self) -> Iterator["JsonNode"]:
        return (JsonNode(value, position, self) for position, value in enumerate(self.expect(list, [])))

    def __bool__(self) -> bool:
        return self.value is not None

    def expect(self, kind: Any, default: Any = MISSING) -> Any:
        if self.value is None and default is not MISSING:
            return default
        if not isinstance(self.value, kind) or (kind in (int, NUMBER) and isinstance(self.value, bool)):
            raise self.error(f"must be {_TYPE_NAMES[kind]}")
        return fix_surrogates(self.value) if kind is str else self.value

    def text(self, default: Any = MISSING) -> str:
        return fix_surrogates(self.value) if type(self.value) is str else self.expect(str, default)

    def one_of(self, *choices: str) -> str:
        if self.value not in choices:
            raise self.error(f"must be one of {', '.join(choices)}")
        return self.value  # type: ignore[no-any-return]

    def non_empty_list(self) -> "JsonNode":
        if not self.expect(list):
            raise self.error("is empty")
        return self

    def with_value(self, value: Any) -> "JsonNode":
        return JsonNode(value, self.key, self._parent)

    @property
    def parent(self) -> "JsonNode":
        assert isinstance(self._parent, JsonNode)
        return self._parent

    def replace(self, value: Any) -> None:
        self.parent.value[self.key] = self.value = value

    def remove(self) -> None:
        """From a list it goes by identity, since others may have gone before it."""
        if isinstance(siblings := self.parent.value, list):
            siblings[:] = [each for each in siblings if each is not self.value]
        else:
            siblings.pop(self.key, None)

    def expect_format(self, version: int) -> None:
        """For the root of a stored form."""
        self.expect(Mapping)
        if (format := self["format"].expect(int)) > version:
            raise self["format"].error(f"is {format}, that of a later release", "Upgrade essessey-rx.")
        if format != version:
            raise self["format"].error(f"must be {version}")

    @property
    def path(self) -> str:
        return path_of(self._keys())

    @property
    def place(self) -> str:
        """The path without its root."""
        return path_of(self._keys()[1:])

    def _keys(self) -> list[str | int]:
        return [*self._parent._keys(), self.key] if isinstance(self._parent, JsonNode) else [self.key]

    def error(self, problem: str, fix: str = "") -> ProtocolError:
        root = self
        while isinstance(root._parent, JsonNode):
            root = root._parent
        return ProtocolError(f"{self.path} {problem}. {fix or root._parent}")

    def to_dataclass(self, cls: type[T], *, require_all: bool = False) -> T:
        """A dataclass, from what `stored_fields` gave. With `require_all`, defaults are not used."""
        values: dict[str, Any] = {}
        for field in fields(cls):  # type: ignore[arg-type]
            if field.name in self.expect(Mapping) and field.name not in _UNSTORED_FIELDS:
                values[field.name] = self[field.name].as_type(field.type)
            elif field.default is MISSING or (require_all and field.name not in _UNSTORED_FIELDS + _ADDED_FIELDS):
                raise self[field.name].error("is missing")
        return cls(**values)

    def as_type(self, annotation: Any) -> Any:
        if annotation is Any:
            return self.value
        if isinstance(annotation, UnionType):
            return self.expect(next(kind for kind in get_args(annotation) if kind is not NoneType), None)
        if get_origin(annotation) is tuple:
            return tuple(element.text() for element in self)
        return self.expect(get_origin(annotation) or annotation)


def path_of(keys: Iterable[str | int]) -> str:
    """A key that is no plain name may be anyone's text, and a path may be logged."""
    steps = (f"[{key}]" if isinstance(key, int) else f".{key if _PLAIN_KEY.fullmatch(key) else '*'}" for key in keys)
    return "".join(steps).removeprefix(".")


def stored_fields(value: Any) -> dict[str, Any]:
    stored = {field.name: getattr(value, field.name) for field in fields(value) if field.name not in _UNSTORED_FIELDS}
    return {name: each for name, each in stored.items() if name not in _ADDED_FIELDS or each}
