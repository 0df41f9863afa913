"""A history as the `messages` of Ollama's /api/chat."""

from ..._model.chunks import Attachment
from ..._model.conversation import User
from ..._model.files import base64_text
from ..._model.kinds import TEXT, THINKING
from ..._util.json import without_none
from .._base.attachments import file_as_text, media_type_in
from .._base.history import History, Reply, group_by_user_message
from .._base.messages import Message, json_copy
from .read_stream import OWN_THINKING

# The `ollama` package reads a local file if an image's string is a path. The base64 of these formats cannot be one.
_IMAGES = ("image/png", "image/jpeg", "image/webp")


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
    return json_copy(messages)


def _assistant(reply: Reply) -> list[Message]:
    text = reply.text_of(TEXT)
    thinking = reply.text_of(THINKING) if reply.data_of(OWN_THINKING) else ""
    calls = [{"id": call.id, "function": {"name": call.name, "arguments": call.input}} for call in reply.calls.values()]
    more = without_none(thinking=thinking or None, tool_calls=calls or None)
    return [{"role": "assistant", "content": text, **more}] if text or calls else []


def _user(user: User) -> Message:
    texts, images = [], []
    for part in user.parts:
        if isinstance(part, Attachment) and media_type_in(part.data) in _IMAGES:
            images.append(base64_text(part.data))
        else:
            texts.append(part if isinstance(part, str) else file_as_text(part))
    return without_none(role="user", content="\n\n".join(texts), images=images or None)
