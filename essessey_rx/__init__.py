"""Stream a model's answer as numbered content blocks.

source | thinking_block() | text_block() | tool_call() | to_sink(pub)
"""

from ._chunks import (
    Attachment,
    Citation,
    CustomBlock,
    DataPart,
    EndBlock,
    Finish,
    MessageMetadata,
    ProviderData,
    StopReason,
    Text,
    Thinking,
    TokenUsage,
    ToolCall,
    ToolCallDelta,
    ToolProgress,
    ToolResult,
)
from ._chunks import Chunk as AnyChunk
from ._engine.pipeline import Operator, Pipeline, from_chunks
from ._errors import EssesseyError, LimitError, PipelineError, ProtocolError, ProviderError
from ._events import (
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
from ._operators.blocks import block_operator, line_block, text_block, thinking_block
from ._operators.coalesce import coalesce
from ._operators.files import custom_block, file_block
from ._operators.message import message
from ._operators.rewrite import rewrite
from ._operators.smooth import smooth
from ._operators.sse import decode_sse, encode_sse
from ._operators.stop_at import stop_at
from ._operators.stop_on import stop_on
from ._operators.think_tags import think_tags
from ._operators.tools import blocks, tool_call
from ._providers.anthropic import anthropic_messages
from ._providers.bedrock import bedrock_converse
from ._providers.gemini import gemini
from ._providers.gemini_interactions import gemini_interactions
from ._providers.langchain import langchain_messages
from ._providers.ollama import ollama_chat
from ._providers.openai_chat import openai_chat
from ._providers.openai_responses import openai_responses
from ._publisher import Publisher
from ._reassemble import reassemble
from ._runs.run import Run, to_sink, to_turn
from ._sinks import MemorySink, MultiSink, Sink, SSESink
from ._streamers import LineStreamer, TextStreamer, ThinkingStreamer
from ._turn import Turn

__all__ = [
    "AnyChunk",
    "Attachment",
    "Block",
    "Citation",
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
