"""A tool's function, schema and options. Options that contradict each other are refused when it is made."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from inspect import Parameter
from typing import Any

from .._util.dataclass_compat import shows_added_fields
from .._util.errors import PipelineError, require_positive
from .chunks import ToolCall

_TOOL_CALL_ANNOTATION = re.compile(r"(\w+\.)*ToolCall( \| None)?")  # as a string, when annotations are postponed


@shows_added_fields
@dataclass(frozen=True, slots=True)
class Tool:
    """A function that the server runs, or with `client=True` a tool that the client does.

    With `approval`, the user is asked first: always, or when that function of the arguments says so. `timeout` is in
    seconds, and takes the place of the one given to `tool_rounds`. `description` and `parameters`, a JSON Schema, are
    only for `to_tools`: the arguments stay as the model wrote them. `Tool.typed` validates them.
    """

    function: Callable[..., Any] | None = None
    _: KW_ONLY
    approval: bool | Callable[..., Any] = False
    client: bool = False
    timeout: float | None = None
    description: str = field(default="", repr=False)
    parameters: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        require_positive(timeout=self.timeout)
        if self.client and (self.function or self.approval):
            raise PipelineError(
                "The client runs this tool, and can ask its user itself. Write Tool(client=True) alone."
            )
        if not (self.client or callable(self.function)):
            raise PipelineError("A Tool needs a function, or client=True.")
        if not (isinstance(self.description, str) and isinstance(self.parameters, Mapping | None)):
            raise PipelineError("A Tool's description must be a str, and its parameters a JSON Schema, as a dict.")

    @staticmethod
    def typed(
        function: Callable[..., Any],
        *,
        approval: bool | Callable[..., Any] = False,
        client: bool = False,
        timeout: float | None = None,
    ) -> "Tool":
        """A tool whose schema and description are the function's signature and docstring. It needs pydantic.

        Arguments are validated and converted first, so `approval` and the function get the same values.
        With `client=True` the function only gives the schema, and is never called.
        """
        from .typed_signature import TypedSignature, dump  # it loads pydantic

        typed = TypedSignature(function, is_hidden=takes_the_call)
        return ValidatingTool(
            None if client else function,
            approval=approval,
            client=client,
            timeout=timeout,
            description=typed.description,
            parameters=typed.schema,
            validate=typed.validate,
            dump=dump,
        )


@shows_added_fields
@dataclass(frozen=True, slots=True, kw_only=True)
class ValidatingTool(Tool):
    """`validate` gives the arguments to call it with, or raises ArgumentsError. `dump` makes JSON of what it gives.

    Users get it as a Tool, so neither field is public.
    """

    validate: Callable[[dict[str, Any]], dict[str, Any]] = field(repr=False, compare=False)
    dump: Callable[[Any], Any] = field(default=lambda value: value, repr=False, compare=False)


Tools = Mapping[str, Callable[..., Any] | Tool]


def require_tools(tools: Tools) -> None:
    if not isinstance(tools, Mapping) or not all(callable(tool) or isinstance(tool, Tool) for tool in tools.values()):
        raise PipelineError("tools must map names to functions or Tools, as in {'get_weather': get_weather}.")


def takes_the_call(parameter: Parameter) -> bool:
    """Such a parameter gets the ToolCall itself, whatever the model gave under that name."""
    if isinstance(parameter.annotation, str):
        return bool(_TOOL_CALL_ANNOTATION.fullmatch(parameter.annotation))
    return parameter.annotation in (ToolCall, ToolCall | None)
