"""Stream a model's answer as numbered content blocks.

source | thinking_block() | text_block() | tool_call() | to_sink(pub)
"""

from . import _old_pickles
from ._engine.pipeline import Operator, Pipeline, from_chunks
from ._formats.anthropic.read_stream import anthropic_messages
from ._formats.bedrock.read_stream import bedrock_converse
from ._formats.essessey.read_stream import reassemble
from ._formats.gemini.read_stream import gemini
from ._formats.gemini_interactions.read_stream import gemini_interactions
from ._formats.langchain.read_stream import langchain_messages
from ._formats.ollama.read_stream import ollama_chat
from ._formats.openai_chat.read_stream import openai_chat
from ._formats.openai_responses.read_stream import openai_responses
from ._model.chunks import (
    Approval,
    Attachment,
    Citation,
    CustomBlock,
    DataPart,
    EndBlock,
    Finish,
    MessageMetadata,
    ProviderData,
    RichOutput,
    StopReason,
    Text,
    Thinking,
    TokenUsage,
    ToolCall,
    ToolCallDelta,
    ToolProgress,
    ToolResult,
)
from ._model.chunks import Chunk as AnyChunk
from ._model.events import (
    Block,
    ContentBlockDelta,
    ContentBlockStart,
    ContentBlockStop,
    Event,
    MessageDelta,
    MessageError,
    MessageStart,
    MessageStop,
    Ping,
    ProtocolEvent,
)
from ._model.turn import Turn
from ._operators.coalesce import coalesce
from ._operators.files import custom_block, file_block
from ._operators.message import message
from ._operators.rewrite import rewrite
from ._operators.smooth import smooth
from ._operators.sse import decode_sse, encode_sse
from ._operators.stop_at import stop_at
from ._operators.stop_on import stop_on
from ._operators.text import block_operator, line_block, text_block, thinking_block
from ._operators.think_tags import think_tags
from ._operators.tools import blocks, tool_call
from ._sending.publisher import Publisher
from ._sending.run import Run, to_sink, to_turn
from ._sending.sinks import MemorySink, MultiSink, Sink, SSESink
from ._sending.streamers import LineStreamer, TextStreamer, ThinkingStreamer
from ._util.errors import (
    AccessError,
    ConflictError,
    EssesseyError,
    LimitError,
    PipelineError,
    ProtocolError,
    ProviderError,
)

__all__ = [
    "AccessError",
    "AnyChunk",
    "Approval",
    "Attachment",
    "Block",
    "Citation",
    "ConflictError",
    "ContentBlockDelta",
    "ContentBlockStart",
    "ContentBlockStop",
    "CustomBlock",
    "DataPart",
    "EndBlock",
    "EssesseyError",
    "Event",
    "Finish",
    "LimitError",
    "LineStreamer",
    "MemorySink",
    "MessageDelta",
    "MessageError",
    "MessageMetadata",
    "MessageStart",
    "MessageStop",
    "MultiSink",
    "Operator",
    "Ping",
    "Pipeline",
    "PipelineError",
    "ProtocolError",
    "ProtocolEvent",
    "ProviderData",
    "ProviderError",
    "Publisher",
    "RichOutput",
    "Run",
    "SSESink",
    "Sink",
    "StopReason",
    "Text",
    "TextStreamer",
    "Thinking",
    "ThinkingStreamer",
    "TokenUsage",
    "ToolCall",
    "ToolCallDelta",
    "ToolProgress",
    "ToolResult",
    "Turn",
    "anthropic_messages",
    "bedrock_converse",
    "block_operator",
    "blocks",
    "coalesce",
    "custom_block",
    "decode_sse",
    "encode_sse",
    "file_block",
    "from_chunks",
    "gemini",
    "gemini_interactions",
    "langchain_messages",
    "line_block",
    "message",
    "ollama_chat",
    "openai_chat",
    "openai_responses",
    "reassemble",
    "rewrite",
    "smooth",
    "stop_at",
    "stop_on",
    "text_block",
    "think_tags",
    "thinking_block",
    "to_sink",
    "to_turn",
    "tool_call",
]

_old_pickles.alias_moved_modules()
