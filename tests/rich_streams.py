"""Responses with what the recordings lack, each built from its SDK's own types."""

from base64 import b64encode

from anthropic.types import beta
from google.genai import types as google
from openai.types import responses
from openai.types.chat import ChatCompletionChunk
from openai.types.responses.response_output_item import ImageGenerationCall, McpCall

from essessey_rx import anthropic_messages, gemini, openai_chat, openai_responses

PICTURE = b"\x89PNG\xfb\xff\xfe"  # its base64 differs between the two alphabets
PICTURE_URL = f"data:image/png;base64,{b64encode(PICTURE).decode()}"
PAGE, OTHER_PAGE = "https://example.com/a", "https://example.com/b"


def anthropic_events(*blocks, reason="end_turn", **usage):
    usage = beta.BetaUsage(**{"input_tokens": 5, "output_tokens": 1} | usage)
    opening = beta.BetaMessage(id="m", type="message", role="assistant", model="claude", content=[], usage=usage)
    events = [beta.BetaRawMessageStartEvent(type="message_start", message=opening)]
    for index, block in enumerate(blocks):
        start = {"type": "content_block_start", "index": index, "content_block": block}
        events += [beta.BetaRawContentBlockStartEvent(**start)]
        events += [beta.BetaRawContentBlockStopEvent(type="content_block_stop", index=index)]
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}}
    return [*events, beta.BetaRawMessageDeltaEvent(**ending), beta.BetaRawMessageStopEvent(type="message_stop")]


def anthropic_tools():
    source = {"type": "text", "media_type": "text/plain", "data": "Cold."}
    page = {"type": "web_fetch_result", "url": PAGE, "retrieved_at": None}
    page["content"] = {"type": "document", "title": "A", "source": source}
    output = {"type": "bash_code_execution_result", "stdout": "2", "stderr": "", "return_code": 0, "content": []}
    quoted = {"type": "char_location", "cited_text": "Cold.", "document_index": 0, "document_title": "A"}
    quoted |= {"start_char_index": 0, "end_char_index": 5}
    return anthropic_events(
        {"type": "thinking", "thinking": "", "signature": "omitted"},
        {"type": "server_tool_use", "id": "s1", "name": "web_fetch", "input": {"url": PAGE}},
        {"type": "server_tool_use", "id": "s2", "name": "bash_code_execution", "input": {"command": "expr 1 + 1"}},
        {"type": "web_fetch_tool_result", "tool_use_id": "s1", "content": page},
        {"type": "bash_code_execution_tool_result", "tool_use_id": "s2", "content": output},
        {"type": "mcp_tool_use", "id": "s3", "name": "look", "server_name": "wiki", "input": {"q": 1}},
        {"type": "mcp_tool_result", "tool_use_id": "s3", "is_error": True, "content": "down"},
        {"type": "text", "text": "Cold.", "citations": [quoted]},
        cache_read_input_tokens=100,
        cache_creation_input_tokens=10,
    )


def responses_events(*items):
    done = {"type": "response.output_item.done", "sequence_number": 0}
    events = [responses.ResponseOutputItemDoneEvent(**done, output_index=n, item=item) for n, item in enumerate(items)]
    return [*events, {"type": "response.completed", "response": {"model": "gpt", "output": list(items)}}]


def said(text, *annotations, **more):
    content = [{"type": "output_text", "text": text, "annotations": list(annotations)}]
    return responses.ResponseOutputMessage(
        id="m", type="message", role="assistant", status="completed", content=content, **more
    )


def responses_tools():
    done = {"status": "completed"}
    return responses_events(
        responses.ResponseReasoningItem(id="r", type="reasoning", summary=[], encrypted_content="sealed"),
        responses.ResponseFileSearchToolCall(id="s1", type="file_search_call", queries=["cold"], **done),
        responses.ResponseCodeInterpreterToolCall(
            id="s2",
            type="code_interpreter_call",
            container_id="c",
            code="1+1",
            outputs=[{"type": "logs", "logs": "2"}],
            **done,
        ),
        McpCall(id="s3", type="mcp_call", name="look", server_label="wiki", arguments='{"q":1}', output="found"),
        ImageGenerationCall(id="s4", type="image_generation_call", result=b64encode(PICTURE).decode(), **done),
        said(
            "Cold.",
            {"type": "file_citation", "file_id": "f", "filename": "a.pdf", "index": 0},
            {"type": "url_citation", "url": PAGE, "title": "A", "start_index": 0, "end_index": 5},
        ),
    )


def chat_chunks(*deltas):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "gpt"}
    choices = [*({"index": 0, "delta": delta} for delta in deltas), {"index": 0, "delta": {}, "finish_reason": "stop"}]
    return [ChatCompletionChunk(**head, choices=[choice]) for choice in choices]


def chat_media():
    cited = {"type": "url_citation", "url_citation": {"url": PAGE, "title": "A", "start_index": 0, "end_index": 5}}
    search = {"index": 0, "type": "search", "arguments": '{"query":"cold"}'}
    return chat_chunks(
        {"executed_tools": [search]},
        {"executed_tools": [search | {"output": "found", "search_results": {"results": [{"url": OTHER_PAGE}]}}]},
        {"content": "Cold."},
        {"annotations": [cited]},
        {"images": [{"type": "image_url", "image_url": {"url": PICTURE_URL}}]},
        {"audio": {"id": "a", "data": b64encode(b"12").decode(), "transcript": "Brr"}},
        {"audio": {"data": b64encode(b"34").decode()}},
    )


def gemini_media():
    def response(*parts, **more):
        candidate = google.Candidate(content=google.Content(role="model", parts=list(parts)), **more)
        return google.GenerateContentResponse(candidates=[candidate], model_version="gemini")

    pages = [google.GroundingChunk(web=google.GroundingChunkWeb(uri=url, title="A")) for url in (PAGE, OTHER_PAGE)]
    picture = google.Part(inline_data=google.Blob(mime_type="image/png", data=PICTURE), thought_signature=PICTURE)
    return [
        response(google.Part(text="Cold."), grounding_metadata=google.GroundingMetadata(grounding_chunks=pages[:1])),
        response(picture),
        response(grounding_metadata=google.GroundingMetadata(grounding_chunks=pages), finish_reason="STOP"),
    ]


# Each with its operator, the URLs that it cites, and how many calls the provider ran.
RICH_STREAMS = {
    "anthropic-tools": (anthropic_tools, anthropic_messages, [], 3),
    "responses-tools": (responses_tools, openai_responses, [PAGE], 4),
    "chat-media": (chat_media, openai_chat, [OTHER_PAGE, PAGE], 1),
    "gemini-media": (gemini_media, gemini, [PAGE, OTHER_PAGE], 0),
}
