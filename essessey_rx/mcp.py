"""The tools of an MCP server, for `tool_rounds`. The official SDK speaks the protocol.

All that a server sends is untrusted. So it is limited in size, and no URL in it is fetched or given to a provider.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any

from ._formats._base.tools import portable_names
from ._model.chunks import Attachment, ToolProgress, ToolResult
from ._model.files import base64_bytes
from ._model.results import joined
from ._model.tool import Tool, ValidatingTool
from ._util.errors import MIB, ArgumentsError, PipelineError, ProtocolError, limit_error, needs_extra, require_positive
from ._util.json import content_text, json_text, loads, without_none
from ._util.log import log_warning

with needs_extra("mcp"):
    from jsonschema import Draft202012Validator, validators
    from mcp import Client, ClientSession, types
    from referencing import Registry

__all__ = ["mcp_tools"]

_MAX_PROGRESS_TEXT = 1000  # characters
_PATTERN_KEY = re.compile(r'"pattern":"|"patternProperties":')


async def mcp_tools(
    client: Client | ClientSession,
    *,
    approval: bool | Callable[..., Any] = False,
    prefix: str = "",
    timeout: float | None = 60.0,
    max_size: int = 8 * MIB,
) -> dict[str, Tool]:
    """A `Tool` for each of an open client's tools, by a name that every format takes. Keep the client open to use them.

    `approval` is that of each Tool. `timeout` is in seconds and `max_size` in characters, for the list and each call.
    """
    require_positive(timeout=timeout, max_size=max_size)
    if not isinstance(client, Client | ClientSession):
        raise PipelineError(f"mcp_tools() takes an open mcp.Client or ClientSession, not {type(client).__name__}.")
    if isinstance(client, Client) and isinstance(client.server, str) and not client.keep_open_on_network_error:
        log_warning(
            "If this MCP server dies, the SDK will cancel the task that opened its client. "
            "To get an error result instead, write Client(url, keep_open_on_network_error=True)."
        )
    server = _Server(client, timeout, max_size)
    listed = {prefix + tool.name: tool for tool in await server.list_tools()}
    return {
        portable: ValidatingTool(
            server.function_for(listed[name].name),
            approval=approval,
            description=listed[name].description or listed[name].title or "",
            parameters=listed[name].input_schema,
            validate=_validator_for(listed[name].input_schema),
        )
        for name, portable in portable_names(listed).items()
    }


class _Server:
    def __init__(self, client: Client | ClientSession, timeout: float | None, max_size: int) -> None:
        self._client, self._timeout, self._max_size = client, timeout, max_size

    async def list_tools(self) -> list[types.Tool]:
        session = self._client.session if isinstance(self._client, Client) else self._client
        tools: list[types.Tool] = []
        size, cursor, cursors = 0, None, set()
        async with asyncio.timeout(self._timeout):
            while True:
                page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
                self._check_size("An MCP server's list of tools", size := size + len(page.model_dump_json()))
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
                if cursor in cursors:
                    raise ProtocolError("An MCP server gave the same page of tools twice. Mend its paging.")
                cursors.add(cursor)

    def function_for(self, name: str) -> Callable[..., Any]:
        return lambda **arguments: self._call(name, arguments)

    async def _call(self, name: str, arguments: dict[str, Any]) -> AsyncGenerator[ToolProgress | ToolResult, None]:
        """The SDK reports progress to a callback. Only the latest is kept, so a slow client holds nothing up."""
        latest: list[ToolProgress] = []
        changed = asyncio.Event()

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            value = without_none(progress=progress, total=total, message=message and message[:_MAX_PROGRESS_TEXT])
            latest[:] = [ToolProgress("", value)]
            changed.set()

        request = self._client.call_tool(name, arguments, progress_callback=on_progress)
        task = asyncio.create_task(asyncio.wait_for(request, self._timeout))
        task.add_done_callback(lambda _: changed.set())
        try:
            while latest or not task.done():
                if latest:
                    yield latest.pop()
                else:
                    await changed.wait()
                    changed.clear()
        finally:
            task.cancel()  # the SDK then tells the server
            await asyncio.gather(task, return_exceptions=True)
        if isinstance(task.exception(), TimeoutError):
            yield ToolResult("", f"The MCP server did not answer within {self._timeout} s.", True)
        else:
            yield self._result(task.result())

    def _result(self, result: Any) -> ToolResult:
        self._check_size("An MCP tool's result", len(result.model_dump_json()))
        parts = [_part(block) for block in result.content]
        if (value := result.structured_content) is None:
            return ToolResult("", joined(parts), result.is_error)
        # A server should repeat the value as text. Python's puts one that is not an object under "result".
        texts = [part for part in parts if isinstance(part, str)]
        if isinstance(value, dict) and value.keys() == {"result"} and _repeats(texts, value["result"]):
            value = value["result"]
        if _repeats(texts, value):
            parts = [part for part in parts if isinstance(part, Attachment)]
        return ToolResult("", joined([*parts, content_text(value)]) if parts else value, result.is_error)

    def _check_size(self, what: str, size: int) -> None:
        if size > self._max_size:
            raise limit_error(what, "max_size", self._max_size, "mcp_tools()")


def _repeats(texts: list[str], value: object) -> bool:
    """Whether the texts are the value, or the items of it."""
    with suppress(ValueError):
        return texts in ([value], value) or [*map(loads, texts)] in ([value], value)
    return False


def _part(block: types.ContentBlock) -> str | Attachment:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return Attachment(block.mime_type, base64_bytes(block.data))
    if isinstance(block, types.ResourceLink):
        return json_text(without_none(uri=block.uri, name=block.name, description=block.description))
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[The resource {resource.uri}]\n{resource.text}"
    name = resource.uri.rpartition("/")[2]
    return Attachment(resource.mime_type or "application/octet-stream", base64_bytes(resource.blob), name=name)


def _validator_for(schema: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A server may take "false" for false, so `approval` must never see a value of the wrong type.

    With an empty registry, no `$ref` is fetched.
    """
    if _PATTERN_KEY.search(json_text(schema)):
        schema = _without_patterns(schema)
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        if problems := [(error.absolute_path, error.message) for error in validator.iter_errors(arguments)]:
            raise ArgumentsError.at(problems)
        return arguments

    return validate


def _without_patterns(schema: Any) -> Any:
    """Patterns are left to the server: they are not in Python's syntax, and could take for ever.

    So is each rule that would refuse a valid value once they are gone.
    """
    if isinstance(schema, list):
        return [*map(_without_patterns, schema)]
    if not isinstance(schema, dict):
        return schema
    left_out = {"not", "if", "maxContains", "unevaluatedProperties", "patternProperties"}
    left_out |= {"additionalProperties"} if "patternProperties" in schema else set()
    left_out |= {"pattern"} if isinstance(schema.get("pattern"), str) else set()
    kept = {key: _without_patterns(value) for key, value in schema.items() if key not in left_out}
    return {"anyOf" if key == "oneOf" else key: value for key, value in kept.items()}
