"""The one list of formats. Whatever takes a format or a dialect by name finds it here."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from .._model.chunks import Attachment, ProviderData
from .._model.conversation import Chat
from .._util.errors import PipelineError, require_complete
from .._util.json_node import JsonNode
from ._base.dialect import DEFINED_DIALECTS, Dialect
from ._base.draft import Draft
from ._base.history import History
from ._base.messages import Message
from ._base.posted_request import PostedRequest
from ._base.provider import DEFINED_PROVIDERS, Provider
from ._base.provider_stage import BUILT_IN_READERS
from ._base.reply_dialect import ReplyDialect
from .ag_ui import read_request as ag_ui_posted
from .ag_ui import write_request as ag_ui_request
from .ag_ui.write_stream import AgUiDialect
from .anthropic import read_body as anthropic_posted
from .anthropic import write_body as anthropic_body
from .anthropic import write_request as anthropic_request
from .anthropic.read_stream import AnthropicProvider
from .anthropic.write_reply import AnthropicReply
from .anthropic.write_stream import AnthropicDialect
from .bedrock import write_body as bedrock_body
from .bedrock import write_request as bedrock_request
from .bedrock.read_stream import BedrockProvider
from .essessey.write_stream import EssesseyDialect
from .gemini import write_body as gemini_body
from .gemini import write_request as gemini_request
from .gemini.read_stream import GeminiProvider
from .gemini_interactions import write_body as interactions_body
from .gemini_interactions import write_request as interactions_request
from .gemini_interactions.read_stream import InteractionsProvider
from .langchain.read_stream import LangChainProvider
from .ollama import write_body as ollama_body
from .ollama import write_request as ollama_request
from .ollama.read_stream import OllamaProvider
from .openai_chat import read_body as openai_chat_posted
from .openai_chat import write_body as openai_chat_body
from .openai_chat import write_request as openai_chat_request
from .openai_chat.read_stream import OpenAiChatProvider
from .openai_chat.write_reply import OpenAiChatReply
from .openai_chat.write_stream import OpenAiChatDialect
from .openai_responses import read_body as responses_posted
from .openai_responses import write_body as responses_body
from .openai_responses import write_request as responses_request
from .openai_responses.read_stream import ResponsesProvider
from .openai_responses.write_stream import ResponsesDialect
from .vercel import read_request as vercel_posted
from .vercel import write_request as vercel_request
from .vercel.recap import RecappingDialect
from .vercel.write_stream import VercelDialect


class RequestWriter(Protocol):
    """What each `write_request.py` has."""

    TOOL_NAME: re.Pattern[str]

    def write_messages(self, history: History) -> list[Message]: ...

    def write_tools(self, tools: list[Message]) -> list[Message]: ...


class BodyWriter(Protocol):
    """What each `write_body.py` has."""

    MESSAGES: str  # the field of the history
    STREAMING: Message  # the fields that ask for a stream with usage
    MARKS_ERRORS: bool  # whether a tool's result can be marked as an error
    HAS_SYSTEM_MESSAGES: bool  # in mid-conversation

    def takes_file(self, file: Attachment) -> bool: ...

    def write_body(self, draft: Draft) -> Message: ...


class Format(NamedTuple):
    """Each field is named for the file that gives it, in the format's folder."""

    read_stream: type[Provider] | None = None
    write_stream: type[Dialect] | None = None
    read_request: Callable[[JsonNode, bool], Chat] | None = None
    write_request: RequestWriter | None = None
    read_body: Callable[[PostedRequest], None] | None = None
    write_body: BodyWriter | None = None
    write_reply: type[ReplyDialect] | None = None


# The first that recognises a stream gets it.
FORMATS = {
    "essessey": Format(write_stream=EssesseyDialect),
    "anthropic": Format(
        AnthropicProvider,
        AnthropicDialect,
        write_request=anthropic_request,
        read_body=anthropic_posted.read_body,
        write_body=anthropic_body,
        write_reply=AnthropicReply,
    ),
    "bedrock": Format(BedrockProvider, write_request=bedrock_request, write_body=bedrock_body),
    "gemini": Format(GeminiProvider, write_request=gemini_request, write_body=gemini_body),
    "gemini-interactions": Format(
        InteractionsProvider, write_request=interactions_request, write_body=interactions_body
    ),
    "langchain": Format(LangChainProvider),
    "ollama": Format(OllamaProvider, write_request=ollama_request, write_body=ollama_body),
    "vercel": Format(None, VercelDialect, vercel_posted.read_request, vercel_request),
    "ag-ui": Format(None, AgUiDialect, ag_ui_posted.read_request, ag_ui_request),
    "openai-chat": Format(
        OpenAiChatProvider,
        OpenAiChatDialect,
        write_request=openai_chat_request,
        read_body=openai_chat_posted.read_body,
        write_body=openai_chat_body,
        write_reply=OpenAiChatReply,
    ),
    "openai-responses": Format(
        ResponsesProvider,
        ResponsesDialect,
        write_request=responses_request,
        read_body=responses_posted.read_body,
        write_body=responses_body,
        write_reply=ResponsesDialect,
    ),
}
PROVIDERS = {name: row.read_stream for name, row in FORMATS.items() if row.read_stream}
DIALECTS = {name: row.write_stream for name, row in FORMATS.items() if row.write_stream}
REQUEST_READERS = {name: row.read_request for name, row in FORMATS.items() if row.read_request}
REQUEST_WRITERS = {name: row.write_request for name, row in FORMATS.items() if row.write_request}
BODY_READERS = {name: row.read_body for name, row in FORMATS.items() if row.read_body}
BODY_WRITERS = {name: row.write_body for name, row in FORMATS.items() if row.write_body}
REPLY_DIALECTS = {name: row.write_reply for name, row in FORMATS.items() if row.write_reply}
BUILT_IN_READERS.extend(PROVIDERS.values())


def is_bound_thinking(data: ProviderData) -> bool:
    """Whether it is a signature that is refused once anything ahead of it has changed. Only Claude's are."""
    return anthropic_request.is_bound(data) or bedrock_request.is_bound(data) or openai_chat_request.is_bound(data)


def needs_its_reasoning(data: ProviderData) -> bool:
    """Whether it is refused without the reasoning that came before it, as the id of a Responses item is."""
    return data.format == ResponsesProvider.name and data.kind == "output_item"


def get_request_writer(format: str) -> Callable[[list[Any]], list[Any]]:
    """Takes a built-in format's name, or that of any Provider that has been defined."""
    if format in REQUEST_WRITERS:
        return REQUEST_WRITERS[format].write_messages
    providers = DEFINED_PROVIDERS | PROVIDERS
    if format not in providers:
        raise PipelineError(f"There is no format {format!r}. Choose one of: {', '.join(providers | REQUEST_WRITERS)}.")
    return providers[format].write_messages


def get_dialect_to_store(dialect: str | type[Dialect]) -> type[Dialect]:
    """The one that writes a resumable stream."""
    return RecappingDialect if (found := get_dialect(dialect)) is VercelDialect else found


def get_dialect(dialect: str | type[Dialect]) -> type[Dialect]:
    """Takes a built-in dialect's name, the name of any subclass that has been defined, or the subclass itself."""
    if isinstance(dialect, str) and (found := DIALECTS.get(dialect) or DEFINED_DIALECTS.get(dialect)):
        return found
    if not (isinstance(dialect, type) and issubclass(dialect, Dialect)):
        raise PipelineError(
            f"There is no dialect {dialect!r}. Choose one of: {', '.join(DIALECTS)}, or a Dialect class."
        )
    require_complete(dialect, "dialect")
    return dialect
