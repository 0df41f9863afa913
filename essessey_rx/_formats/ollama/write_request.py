"""A history as the `messages`, and tools as the `tools`, of Ollama's /api/chat."""

import re

from ..._model.chunks import Attachment
from ..._model.conversation import User
from ..._model.files import base64_text
from ..._model.kinds import TEXT, THINKING
from ..._util.json import copy_json, without_none
from .._base.attachments import file_as_text, media_type_in
from .._base.history import History, group_by_user_message
from .._base.messages import Message
from .._base.reply import Reply
from .._base.tools import declaration, resolved, with_rules
from .read_stream import OWN_THINKING

TOOL_NAME = re.compile(r".+")
# The `ollama` package reads a local file if an image's string is a path. The base64 of these formats cannot be one.
_IMAGES = ("image/png", "image/jpeg", "image/webp")
_KEPT_KEYWORDS = ("type", "items", "description", "enum", "title")


def write_messages(history: History) -> list[Message]:
    messages: list[Message] = []
    for replies, user in group_by_user_message(history, "ollama"):
        for reply in replies:
            messages += _assistant(reply)
            messages += [
                {"role": "tool", "content": result.content, "tool_name": call.name, "tool_call_id": call.id}
                for call, result in reply.results
            ]
        if user:
            messages.append(_user(user))
    return copy_json(messages)


def write_tools(tools: list[Message]) -> list[Message]:
    functions = [declaration(tool) for tool in tools]
    for schema in (function["parameters"] for function in functions):
        schema["properties"] = {name: _property(each, schema) for name, each in schema["properties"].items()}
    return [{"type": "function", "function": function} for function in functions]


def takes_file(file: Attachment) -> bool:
    return media_type_in(file.data) in _IMAGES


def _property(schema: object, root: Message) -> Message:
    """The `ollama` package silently drops most of a property's keywords, so its description repeats those."""
    whole = resolved(schema, root)
    if len(choices := [each for each in whole.get("anyOf", ()) if each != {"type": "null"}]) == 1:
        whole = resolved(choices[0], root) | {key: value for key, value in whole.items() if key != "anyOf"}
    rules = {key: value for key, value in whole.items() if key not in _KEPT_KEYWORDS and value is not None}
    return whole | {"description": with_rules(whole.get("description"), rules)} if rules else whole


def _assistant(reply: Reply) -> list[Message]:
    text = reply.text_of(TEXT)
    thinking = reply.text_of(THINKING) if reply.data_of(OWN_THINKING) else ""
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.input}} for call in reply.calls.values()]
    more = without_none(thinking=thinking or None, tool_calls=calls or None)
    return [{"role": "assistant", "content": text, **more}] if text or calls else []


def _user(user: User) -> Message:
    texts, images = [], []
    for part in user.parts:
        if isinstance(part, Attachment) and takes_file(part):
            images.append(base64_text(part.data))
        else:
            texts.append(part if isinstance(part, str) else file_as_text(part))
    return without_none(role="user", content="\n\n".join(texts), images=images or None)
