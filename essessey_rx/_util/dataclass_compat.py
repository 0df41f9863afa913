"""Lets a released dataclass gain a field without changing its repr or equality, or breaking older pickles."""

from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")


def shows_added_fields(cls: type[T]) -> type[T]:
    """Makes `repr` show a field with `repr=False` if it counts in equality and is not at its default."""

    def describe(self: Any) -> str:
        shown = [f for f in fields(self) if f.repr or (f.compare and getattr(self, f.name) != f.default)]
        return f"{type(self).__qualname__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in shown)})"

    cls.__repr__ = describe  # type: ignore[method-assign]
    return cls


def opens_older_pickles(cls: type[T]) -> type[T]:
    """A field that the pickle lacks gets its default."""
    names = {field.name for field in fields(cls)}  # type: ignore[arg-type]

    def restore(self: Any, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        values = (state[0] or {}) | state[1]
        cls.__init__(self, **{name: values[name] for name in names & values.keys()})
        for name, value in values.items():  # a subclass's too
            setattr(self, name, value)

    cls.__setstate__ = restore  # type: ignore[attr-defined]
    return cls
