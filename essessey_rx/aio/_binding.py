"""Binds a tool call's arguments to the tool's function, and to its approval function.

A parameter annotated as ToolCall always gets the call itself, whatever the model gave under that name.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import Parameter
from typing import Any

from .._engine.sources import VARIADIC, parameters_of
from .._model.chunks import ToolCall

_TOOL_CALL_ANNOTATION = re.compile(r"(\w+\.)*ToolCall( \| None)?")  # as a string, when annotations are postponed
_NAMES_FOR_ALL_ARGUMENTS = ("arguments", "args")


def bind_tool_arguments(function: Any, call: ToolCall) -> partial[Any]:
    return partial(function, **call.input | _tool_call_keywords(function, call))


def bind_approval_arguments(approval: Callable[..., Any], function: Any, call: ToolCall) -> partial[Any]:
    """An approval function takes all the arguments as `**kwargs`, all of them as one dict, or only those that it names.

    The two signatures alone decide which, so that the model cannot choose by adding or leaving out an argument.
    """
    parameters, tool_parameters = parameters_of(approval), parameters_of(function)
    defaults = {name: each.default for name, each in tool_parameters.items() if each.default is not each.empty}
    arguments = defaults | call.input
    keywords = arguments | _tool_call_keywords(function, call) | _tool_call_keywords(approval, call)
    if _takes_kwargs(parameters):
        return partial(approval, **keywords)
    if len(parameters) == 1 and not _tool_call_keywords(approval, call):
        [(name, only)] = parameters.items()
        is_tool_parameter = name in tool_parameters and tool_parameters[name].kind not in VARIADIC
        may_be_in_kwargs = _takes_kwargs(tool_parameters) and name not in _NAMES_FOR_ALL_ARGUMENTS
        if only.default is only.empty and not (is_tool_parameter or may_be_in_kwargs):
            return partial(approval, arguments)
    return partial(approval, **{name: keywords[name] for name in parameters if name in keywords})


def _takes_kwargs(parameters: Mapping[str, Parameter]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _tool_call_keywords(function: Any, call: ToolCall) -> dict[str, ToolCall]:
    call = replace(call, id=str(call.id))  # a plain str
    return {name: call for name, each in parameters_of(function).items() if _is_tool_call_annotation(each.annotation)}


def _is_tool_call_annotation(annotation: object) -> bool:
    if isinstance(annotation, str):
        return bool(_TOOL_CALL_ANNOTATION.fullmatch(annotation))
    return annotation in (ToolCall, ToolCall | None)
