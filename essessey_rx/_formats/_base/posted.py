"""Helpers for reading the messages that a client posts, which are untrusted."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import orjson

from ..._model.chunks import SERVER_ONLY, Attachment, Citation, ProviderData
from ..._model.events import Block
from ..._model.files import attachment_from_url, url_of
from ..._model.kinds import THINKING, block_kind
from ..._model.turn import Part, Turn
from ..._rules.thinking_binding import all_sign
from ..._util.errors import PipelineError
from ..._util.json import JsonText, json_text, loads_writable
from ..._util.json_node import JsonNode
from ..._util.unicode import fix_surrogates
from .references import is_public_url, without_references

_MAX_ID_LENGTH = 2000  # a dialect may repeat a turn's id in the id of each block
LEFT_OUT = "data:,"  # the URL of a file with no content, which a model is told of in words


class TurnBuilder:
    def __init__(self, id: JsonNode) -> None:
        self._id, self._count = posted_message_id(id), 0
        self._parts: list[Part] = []
        self._calls: dict[str, int] = {}

    def add(self, part: Part, saved: JsonNode | None = None) -> None:
        """`saved` is what we gave the client to keep with a block."""
        if isinstance(part, Block):
            part.index, self._count = self._count, self._count + 1
            if block_kind(part.type).is_call:
                self._calls[part.id] = part.index
        self._parts.append(part)
        if saved is not None and isinstance(part, Block):
            self.add_data(saved, part.index)

    def add_prose(self, type: str, text: str, saved: JsonNode, citations: tuple[Citation, ...] = ()) -> None:
        index = self._count if text else None
        if text:
            self.add(Block(0, type, text))
        # A client has no copy of what was signed, if its thinking was rewritten.
        if all_sign([entry["binding"].text("") for entry in _entries(saved)], text if type == THINKING.name else ""):
            self.add_data(saved, index)
        self._parts += [replace(citation, block=index) for citation in citations]

    def add_data(self, saved: JsonNode, index: int | None = None) -> None:
        for entry in _entries(saved):
            block = self._calls.get(entry["call"].text()) if entry["call"] else index
            if data := posted_data(entry, block):
                self._parts.append(data)

    def turn(self) -> Turn:
        return Turn(id=self._id, parts=self._parts, next_index=self._count)


def posted_data(entry: JsonNode, block: int | None) -> ProviderData | None:
    """What a client has kept for a provider. None if it is something that no client may give."""
    kind, format, binding = entry["kind"].text(), entry["format"].text(), entry["binding"].text("")
    if kind in SERVER_ONLY or (data := without_references(entry["data"].value)) is None:
        return None
    return ProviderData(kind, data, format=format, block=block, binding=binding)


def _entries(saved: JsonNode) -> Iterator[JsonNode]:
    """One that a client would have changed comes as JSON text."""
    for entry in saved["data"]:
        if isinstance(entry.value, str):
            entry.value = loads_writable(entry.value) if is_json(entry.value) else []
        yield entry


def is_json(text: str) -> bool:
    """The limits on a body do not reach into its strings, whose JSON may be too deep or too large to write again."""
    try:
        return bool(orjson.dumps(orjson.loads(json_text(loads_writable(text)))))
    except (ValueError, TypeError, RecursionError, PipelineError):
        return False


def result_block(type: str, id: str, output: Any, is_error: bool = False) -> Block:
    text = fix_surrogates(output) if isinstance(output, str) else json_text(output)
    return Block(
        0, type, str(text), id, "", is_error, is_json=isinstance(output, JsonText) or not isinstance(output, str)
    )


def posted_message_id(node: JsonNode) -> str:
    if len(id := node.text("")) > _MAX_ID_LENGTH:
        raise node.error(f"is longer than {_MAX_ID_LENGTH} characters")
    return id


def posted_name(node: JsonNode) -> str:
    if not (name := node.text()):
        raise node.error("is empty")
    return name


def posted_file(node: JsonNode, url: str, media_type: str, name: str, *, may_be_ours: bool = False) -> Attachment:
    """We may have sent any URL. If a provider must not get it from a client, the model is told that it is left out."""
    if may_be_ours and not is_public_url(url):
        url = LEFT_OUT
    if not is_public_url(url):
        raise node.error("must be a data URL, or an http or https URL that is not of a provider's stored file")
    try:
        file = attachment_from_url(url, media_type, name)
        file.media_type = file.media_type or "application/octet-stream"
        url_of(replace(file, data=b""))
    except (ValueError, PipelineError):
        raise node.error("is damaged, or its media type is") from None
    return file


def system_text(message: JsonNode, text: str, allow_system: bool) -> str:
    if not allow_system:
        raise message["role"].error("is that of a system message", "To let clients give those, pass allow_system=True.")
    return text


def declared_tools(tools: JsonNode) -> list[dict[str, Any]]:
    """A list of tools, or as some front ends send them, an object by name."""
    if isinstance(tools.value, Mapping):
        # The names are the client's, so an error gives a tool's position.
        listed = JsonNode([*tools.value.values()], "tools", "Declare each tool as an object.")
        named = list(zip(tools.value, listed, strict=True))
    else:
        named = [(posted_name(tool["name"]), tool) for tool in tools]
    return [
        {
            "name": name,
            "description": tool["description"].text(""),
            "parameters": dict(tool["parameters"].expect(Mapping, {})),
        }
        for name, tool in named
    ]


def unread_fields(body: JsonNode, *read: str) -> dict[str, Any]:
    return {key: value for key, value in body.value.items() if key not in read}
