"""The parts of a user's message or of a tool's result, both ways."""

from collections.abc import Mapping

from ..._model.chunks import Attachment
from ..._model.files import base64_text
from ..._util.json import without_none
from ..._util.json_node import JsonNode
from .._base.messages import Message
from .._base.posted import LEFT_OUT, posted_file

_MEDIA_PARTS = ("image", "audio", "video")


def write_part(part: str | Attachment) -> Message:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = part.media_type.partition("/")[0]
    source = {
        "type": "url" if part.url else "data",
        "value": part.url or base64_text(part.data),
        "mimeType": part.media_type,
    }
    return without_none(
        type=kind if kind in _MEDIA_PARTS else "document",
        source=source,
        metadata={"filename": part.name} if part.name else None,
    )


def read_parts(content: JsonNode, *, may_be_ours: bool = False) -> list[str | Attachment]:
    return [_read_part(part, may_be_ours) for part in content] if isinstance(content.value, list) else [content.text()]


def _read_part(part: JsonNode, may_be_ours: bool) -> str | Attachment:
    if (type := part["type"].text()) == "text":
        return part["text"].text()
    if type == "binary":  # as clients before 1.0 post files
        is_url, media_type, name = bool(part["url"]), part["mimeType"].text(), part["filename"].text("")
        source = part["url" if is_url else "data"]
    elif type in (*_MEDIA_PARTS, "document"):
        if (source_type := part["source"]["type"].text()) not in ("data", "url", "file"):
            raise part["source"]["type"].error("must be data, url or file")
        source, is_url = part["source"]["value"], source_type == "url"
        media_type = part["source"]["mimeType"].text("") or (f"{type}/*" if type in _MEDIA_PARTS else "")
        name = part["metadata"]["filename"].text("") if isinstance(part["metadata"].value, Mapping) else ""
        if source_type == "file":  # a provider's file could be anyone's, so the model is told that it is left out
            return posted_file(source, LEFT_OUT, media_type, name)
    else:
        raise part["type"].error("is not that of text or a file")
    url = source.text() if is_url else f"data:;base64,{source.text()}"
    return posted_file(source, url, media_type, name, may_be_ours=may_be_ours)
