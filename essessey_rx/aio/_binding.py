"""Binds a tool call's arguments to the tool's function, and to its approval function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from typing import Any

from .._engine.sources import VARIADIC, parameters_of
from .._model.chunks import ToolCall
from .._model.tool import Tool, takes_the_call

_NAMES_FOR_ALL_ARGUMENTS = ("arguments", "args")


@dataclass(slots=True)
class CheckedCall:
    """A call that its tool can take. It is validated once, since a default or a validator may differ each time."""

    call: ToolCall
    tool: Tool
    validated: dict[str, Any] | None

    @property
    def arguments(self) -> dict[str, Any]:
        return self.call.input if self.validated is None else self.validated

    def bind_function(self) -> partial[Any]:
        function = self.tool.function or dict
        return partial(function, **self.arguments | self._call_keywords(function))

    def bind_approval(self, approval: Callable[..., Any]) -> partial[Any]:
        """It takes all the arguments as `**kwargs`, all of them as one dict, or only those that it names.

        The two signatures alone decide which, so that the model cannot choose by adding or leaving out an argument.
        """
        parameters, tool_parameters = parameters_of(approval), parameters_of(self.tool.function)
        defaults = {name: each.default for name, each in tool_parameters.items() if each.default is not each.empty}
        arguments = defaults | self.arguments
        keywords = arguments | self._call_keywords(self.tool.function) | self._call_keywords(approval)
        if _takes_kwargs(parameters):
            return partial(approval, **keywords)
        if len(parameters) == 1 and not self._call_keywords(approval):
            [(name, only)] = parameters.items()
            if only.default is only.empty and self._stands_for_all(name, tool_parameters):
                return partial(approval, arguments)
        return partial(approval, **{name: keywords[name] for name in parameters if name in keywords})

    def _stands_for_all(self, name: str, tool_parameters: Mapping[str, Parameter]) -> bool:
        if name in tool_parameters and tool_parameters[name].kind not in VARIADIC:
            return False
        if self.validated is not None:  # any other name may be a mistake, and a test of the wrong value could pass
            return name == "arguments" and name not in (self.tool.parameters or {}).get("properties", ())
        return name in _NAMES_FOR_ALL_ARGUMENTS or not _takes_kwargs(tool_parameters)

    def _call_keywords(self, function: Any) -> dict[str, ToolCall]:
        call = replace(self.call, id=str(self.call.id))  # a plain str
        return {name: call for name, each in parameters_of(function).items() if takes_the_call(each)}


def _takes_kwargs(parameters: Mapping[str, Parameter]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in parameters.values())
