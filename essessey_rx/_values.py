"""How a released dataclass gains a field without changing what it prints or equals."""

from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")


def shows_added_fields(cls: type[T]) -> type[T]:
    """A field that compares but has `repr=False` is shown once it leaves its default."""

    def describe(self: Any) -> str:
        shown = [f for f in fields(self) if f.repr or (f.compare and getattr(self, f.name) != f.default)]
        return f"{type(self).__qualname__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in shown)})"

    cls.__repr__ = describe  # type: ignore[method-assign]
    return cls
