"""A history as a provider's or a client's messages, and tools as its declarations."""

from collections.abc import Mapping
from typing import Any

from .._formats._base.history import History, refusing_wrong_shapes
from .._formats._base.strict import strict_history
from .._formats.table import REQUEST_READERS, REQUEST_WRITERS, get_request_writer
from .._model.tool import Tool, Tools, require_tools
from .._rules.original import with_originals
from .._util.errors import PipelineError


def to_messages(history: History, format: str, *, strict: bool = False) -> list[Any]:
    """Plain dicts for an SDK's `messages`, `input` or `contents`, or for a `vercel` or `ag-ui` client after a reload.

    A turn goes back to its own provider as it came. To another it goes as text, files, calls and results.
    With `strict`, it is only what every server of that format takes.
    """
    write, history = get_request_writer(format), list(history)
    if strict and format in REQUEST_READERS:
        raise PipelineError(f"strict is for a provider's format, and {format!r} is a client's. Leave it out.")
    with refusing_wrong_shapes(
        f"The history holds a file or ProviderData that is not as {format} gives it. Pass each turn unchanged."
    ):
        history = history if format in REQUEST_READERS else with_originals(history)
        return write(strict_history(history) if strict else history)


def to_tools(tools: Tools, format: str) -> list[Any]:
    """Plain dicts for an SDK's `tools`, from the dict that `tool_rounds` takes. Each Tool needs a schema."""
    require_tools(tools)
    if (writer := REQUEST_WRITERS.get(format)) is None:
        raise PipelineError(f"to_tools() cannot write {format!r}. Choose one of: {', '.join(REQUEST_WRITERS)}.")
    declared = []
    for name, tool in tools.items():
        if not (isinstance(name, str) and writer.TOOL_NAME.fullmatch(name)):
            raise PipelineError(
                f"{format} would refuse the tool name {name!r}. Rename it to match {writer.TOOL_NAME.pattern}."
            )
        if not isinstance(tool, Tool) or tool.parameters is None:
            raise PipelineError(
                f"The tool {name!r} has no schema. Write Tool.typed(function), or Tool(..., parameters=schema)."
            )
        if tool.parameters.get("type", "object") != "object" or not isinstance(
            tool.parameters.get("properties", {}), Mapping
        ):
            raise PipelineError(f"The schema of the tool {name!r} is not that of an object. Give it `properties`.")
        declared.append({"name": name, "description": tool.description, "parameters": tool.parameters})
    return writer.write_tools(declared)
