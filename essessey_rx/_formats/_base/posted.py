"""Helpers for reading the messages that a client posts, which are untrusted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..._model.chunks import Attachment, Citation, ProviderData
from ..._model.events import Block
from ..._model.files import attachment_from_url, url_of
from ..._model.kinds import block_kind
from ..._model.turn import Part, Turn
from ..._util.errors import PipelineError
from ..._util.json import json_text
from ..._util.json_node import JsonNode
from ..._util.unicode import fix_surrogates
from .references import is_public_url, without_references

_MAX_ID_LENGTH = 2000  # a dialect may repeat a turn's id in the id of each block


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
        self.add_data(saved, index)
        self._parts += [replace(citation, block=index) for citation in citations]

    def add_data(self, saved: JsonNode, index: int | None = None) -> None:
        for entry in saved["data"]:
            block = self._calls.get(entry["call"].text()) if entry["call"] else index
            kind, format = entry["kind"].text(), entry["format"].text()
            if (data := without_references(entry["data"].value)) is not None:
                self._parts.append(ProviderData(kind, data, format=format, block=block))

    def turn(self) -> Turn:
        return Turn(id=self._id, parts=self._parts, next_index=self._count)


def result_block(type: str, id: str, output: Any, is_error: bool = False) -> Block:
    is_text = isinstance(output, str)
    return Block(
        0, type, fix_surrogates(output) if is_text else json_text(output), id, "", is_error, is_json=not is_text
    )


def posted_message_id(node: JsonNode) -> str:
    if len(id := node.text("")) > _MAX_ID_LENGTH:
        raise node.error(f"is longer than {_MAX_ID_LENGTH} characters")
    return id


def posted_name(node: JsonNode) -> str:
    if not (name := node.text()):
        raise node.error("is empty")
    return name


def posted_file(node: JsonNode, url: str, media_type: str, name: str) -> Attachment:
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
