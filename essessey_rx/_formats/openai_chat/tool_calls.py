"""Reads the tool calls of one Chat Completions response, with the fields that its server adds to them."""

from collections.abc import Hashable
from typing import Any

from .._base.fields import Fields, as_fields, as_list, as_plain, as_text
from .._base.provider import Provider

_MAX_REPEATED_CALLS = 1024  # how many call ids are remembered, in case a whole message at the end repeats them
# Of a call, and of its function. The SDK's helpers add `parsed_arguments`.
_STANDARD_FIELDS = frozenset({"index", "id", "type", "function", "custom", "name", "arguments", "parsed_arguments"})


def extra_fields(fields: Fields) -> dict[str, Any]:
    """What a server has added to a call or its function, such as a signature, and wants back."""
    return {name: value for name, value in fields.items() if value is not None and name not in _STANDARD_FIELDS}


class ToolCallReader:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._keys: dict[str, Hashable] = {}  # by the calls' ids
        self._last_extras: object = None
        self.has_calls = False

    def read(self, key: Hashable, fragment: Any) -> str:
        """Returns the fragment's arguments, if it has brought nothing else."""
        fields = as_fields(fragment)
        function, has_custom = as_fields(fields.get("function")), any(as_fields(fields.get("custom")).values())
        # Some servers write both `custom` and `function` on every call, and leave the other one empty.
        if has_custom and (fields.get("type") == "custom" or not any(function.values())):
            self._provider.send_data("tool_call", fragment)
            return ""
        id, name, arguments = as_text(fields.get("id")), function.get("name"), function.get("arguments")
        self.has_calls |= bool(name)
        if id and name:
            self._keys[id] = key
            if len(self._keys) > _MAX_REPEATED_CALLS:
                del self._keys[next(iter(self._keys))]
        self._provider.send_call(key, arguments, id, name)
        on_call, on_function = extra_fields(fields), extra_fields(function)
        # Some servers repeat them on every fragment, or leave them empty on all but one.
        is_new = any([*on_call.values(), *on_function.values()]) and (key, on_call, on_function) != self._last_extras
        if (on_call or on_function) and (name or is_new):
            self._last_extras = key, on_call, on_function
            self._keep(key, fragment, on_function)
        return arguments if type(arguments) is str and not (id or name or on_call or on_function) else ""

    def _keep(self, key: Hashable, fragment: Any, on_function: Fields) -> None:
        if on_function:  # a client would lose these if `function` were blanked for it
            data = self._provider.native_data("tool_call", {**as_plain(fragment), "function": on_function})
        else:
            data = self._provider.native_data("tool_call", fragment, "function")
        self._provider.send_call_data(key, data)

    def read_whole(self, calls: Any) -> None:
        """The calls of a whole message that follows its deltas."""
        had_calls = self.has_calls
        for position, call in enumerate(map(as_fields, as_list(calls))):
            if call.get("id") in self._keys or not had_calls or (self._keys and call.get("id")):
                self.read(self._keys.get(as_text(call.get("id")), ("whole", position)), dict(call))
