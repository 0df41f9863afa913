"""Builds a call's arguments from Gemini's pieces, each a value at a JSON path such as `$.stops[0]['a b']`."""

import re
from io import StringIO
from typing import Any

from ..._util.json import loads

_SEGMENT = re.compile(r"""\.([^.\[]+)|\[(\d+)\]|\['((?:[^'\\]|\\.)*)'\]|\["((?:[^"\\]|\\.)*)"\]""", re.DOTALL)


class PathBuilder:
    def __init__(self) -> None:
        self._root: dict[str, Any] = {}
        self._strings: dict[tuple[str | int, ...], tuple[Any, StringIO]] = {}

    def set(self, path: str, value: object) -> None:
        """A string adds to the one already at its path. Raises ValueError, LookupError or TypeError for a bad path."""
        keys: tuple[Any, ...] = _keys(path)
        node: Any = self._root
        for key, following in zip(keys, [*keys[1:], None], strict=True):
            if not isinstance(node, list if isinstance(key, int) else dict):
                raise TypeError("the path does not fit the value so far")
            child = value if following is None else [] if isinstance(following, int) else {}
            if isinstance(node, dict):
                node.setdefault(key, child)
            elif key == len(node):
                node.append(child)
            parent, node = node, node[key]
        parent[keys[-1]] = value
        if isinstance(value, str):
            self._strings.setdefault(keys, (parent, StringIO()))[1].write(value)

    def value(self) -> dict[str, Any]:
        for keys, (parent, text) in self._strings.items():
            parent[keys[-1]] = text.getvalue()
        return self._root


def _keys(path: str) -> tuple[str | int, ...]:
    keys: list[str | int] = []
    position = 1
    while match := _SEGMENT.match(path, position):
        name, number, single, double = match.groups()
        if single is not None:
            double = re.sub(r"""\\.|\"""", lambda mark: {"\\'": "'", '"': '\\"'}.get(mark[0], mark[0]), single)
        keys.append(name or (int(number) if number else loads(f'"{double}"')))
        position = match.end()
    if not (keys and path.startswith("$") and position == len(path)):
        raise ValueError("not a path to one value")
    return tuple(keys)
