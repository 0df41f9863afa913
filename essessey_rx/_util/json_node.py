"""Validates untrusted JSON. Each error is a ProtocolError that gives the path, and never quotes a value."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

from .errors import ProtocolError
from .unicode import fix_surrogates

T = TypeVar("T")
_TYPE_NAMES = {str: "a string", int: "a whole number", bool: "true or false", list: "a list", Mapping: "an object"}
_UNSTORED_FIELDS = ("call",)  # ProviderData.call means something only within its stream
_ADDED_FIELDS = ("binding",)  # newer than the stored format, so they are stored only when they are set


class JsonNode:
    """A value and its path from the root. An absent key reads as null."""

    __slots__ = ("_key", "_parent", "value")

    def __init__(self, value: Any, key: str | int, parent: "JsonNode | str") -> None:
        """The root's `parent` is the advice that ends each error."""
        self.value, self._key, self._parent = value, key, parent

    def __getitem__(self, key: str) -> "JsonNode":
        return JsonNode(None if self.value is None else self.expect(Mapping).get(key), key, self)

    def __iter__(self) -> Iterator["JsonNode"]:
        return (JsonNode(value, position, self) for position, value in enumerate(self.expect(list, [])))

    def __bool__(self) -> bool:
        return self.value is not None

    def expect(self, kind: Any, default: Any = MISSING) -> Any:
        if self.value is None and default is not MISSING:
            return default
        if not isinstance(self.value, kind) or (kind is int and isinstance(self.value, bool)):
            raise self.error(f"must be {_TYPE_NAMES[kind]}")
        return fix_surrogates(self.value) if kind is str else self.value

    def text(self, default: Any = MISSING) -> str:
        return self.expect(str, default)  # type: ignore[no-any-return]

    def expect_format(self, version: int) -> None:
        """For the root of a stored form."""
        self.expect(Mapping)
        if (format := self["format"].expect(int)) > version:
            raise self["format"].error(f"is {format}, that of a later release", "Upgrade essessey-rx.")
        if format != version:
            raise self["format"].error(f"must be {version}")

    @property
    def path(self) -> str:
        if not isinstance(self._parent, JsonNode):
            return str(self._key)
        return self._parent.path + (f"[{self._key}]" if isinstance(self._key, int) else f".{self._key}")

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


def stored_fields(value: Any) -> dict[str, Any]:
    stored = {field.name: getattr(value, field.name) for field in fields(value) if field.name not in _UNSTORED_FIELDS}
    return {name: each for name, each in stored.items() if name not in _ADDED_FIELDS or each}
