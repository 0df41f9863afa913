"""Which of a call's arguments go to a tool's parameters, and to those of its approval function."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

from .._engine.sources import parameters_of
from .._model.chunks import ToolCall

_POSTPONED_CALL = re.compile(r"(\w+\.)*ToolCall( \| None)?")
_ALL_ARGUMENTS = ("arguments", "args")


def bound(function: Any, call: ToolCall) -> partial[Any]:
    """A parameter that is annotated as a ToolCall gets the call, whatever the model gave under its name."""
    return partial(function, **call.input | _for_the_call(function, call))


def asking(approval: Callable[..., Any], function: Any, call: ToolCall) -> partial[Any]:
    """It names the arguments that it cares about, or takes them all: as keywords, or in a parameter of another name.

    The signatures alone say which, so that the model cannot choose by adding or leaving out an argument.
    """
    own, tools = parameters_of(approval), parameters_of(function)
    arguments = {name: each.default for name, each in tools.items() if each.default is not each.empty} | call.input
    named = arguments | _for_the_call(function, call) | _for_the_call(approval, call)
    if _takes_any_name(own):
        return partial(approval, **named)
    if len(own) == 1 and not _for_the_call(approval, call):
        [(name, only)] = own.items()
        is_named = name in tools and tools[name].kind not in (only.VAR_POSITIONAL, only.VAR_KEYWORD)
        may_be_an_argument = is_named or (_takes_any_name(tools) and name not in _ALL_ARGUMENTS)
        if only.default is only.empty and not may_be_an_argument:
            return partial(approval, arguments)
    return partial(approval, **{name: named[name] for name in own if name in named})


def _takes_any_name(parameters: Mapping[str, Parameter]) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _for_the_call(function: Any, call: ToolCall) -> dict[str, ToolCall]:
    return {name: call for name, each in parameters_of(function).items() if _means_a_call(each.annotation)}


def _means_a_call(annotation: object) -> bool:
    if isinstance(annotation, str):
        return bool(_POSTPONED_CALL.fullmatch(annotation))
    return annotation in (ToolCall, ToolCall | None)
