"""Draws the manual's diagrams from the real operators. `make diagrams` runs it, and a test checks them."""

import asyncio
from pathlib import Path

import essessey_rx as rx
from essessey_rx import Finish, Thinking, ToolCall, ToolCallDelta, ToolResult
from essessey_rx.aio import fallback, idle_timeout, merge_chunks, paced, partial_object, race, recover
from essessey_rx.notebook import diagram


class Shout:
    def write(self, text):
        return text.upper()

    def flush(self):
        return "!"


async def goes_quiet():
    yield "Hel"
    yield "lo"
    await asyncio.Event().wait()


class Censor:
    held = ""

    def write(self, text):
        ready, space, self.held = (self.held + text).rpartition(" ")
        return (ready + space).replace("darn", "***")

    def flush(self):
        return self.held.replace("darn", "***")


def spoken(*items):
    """A source in which a number is a pause."""

    async def source():
        for item in items:
            if isinstance(item, Exception):
                raise item
            if isinstance(item, int | float):
                await asyncio.sleep(item)
            else:
                yield item

    return source()


def pipelines():
    turn = [Thinking("Hm."), "Let me ", "look.", ToolCall("a", "look", "{}")]
    calls = [ToolCallDelta(0, '{"x":', "a", "f"), ToolCallDelta(1, "{}", "b", "g"), ToolCallDelta(0, "1}")]
    chat = [{"delta": {"reasoning": "Hm."}}, {"delta": {"content": "Hi"}}, {"delta": {}, "finish_reason": "stop"}]
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}
    parts = [{"text": "Hm.", "thought": True}, {"text": "Hi"}]
    return {
        "pipeline": turn | rx.thinking_block() | rx.text_block() | rx.tool_call(),
        "thinking_block": [Thinking("Let "), Thinking("me see"), "Yes.", Thinking("Or?")] | rx.thinking_block(),
        "text_block": ["", "Hel", "lo", Thinking("Hm."), "Bye"] | rx.text_block(),
        "line_block": ["one\ntw", "o", "\nthree"] | rx.line_block(str.upper),
        "block_operator": ["Hel", "lo"] | rx.block_operator(Shout),
        "tool_call": [*calls, ToolResult("b", "B"), ToolResult("a", "A")] | rx.tool_call(),
        "file_block": ["Look:", rx.Attachment("image/png", url="https://example.com/a.png")] | rx.file_block(),
        "custom_block": [rx.CustomBlock("sql", "SELECT "), rx.CustomBlock("sql", "1"), "Done"] | rx.custom_block(),
        "blocks": [Thinking("Hm."), "Hi", Thinking("So.")] | rx.blocks(),
        "message": ["Hi", Finish("max_tokens", 1)] | rx.text_block() | rx.message("m"),
        "think_tags": ["<th", "ink>Hm.", "</think", ">Hi"] | rx.think_tags(),
        "partial_object": ["[1", "2,", "3]"] | partial_object(list[int], "n"),
        "coalesce": ["a", "b", "c", Thinking("d")] | rx.text_block() | rx.coalesce(60),
        "decode_sse": [b"data: 1", b"\n\ndata: 2\n\n"] | rx.decode_sse(),
        "encode_sse": ["Hel", "lo"] | rx.text_block() | rx.encode_sse(),
        "openai_chat": [{"choices": [choice]} for choice in chat] | rx.openai_chat(),
        "openai_responses": [
            {"type": "response.output_text.delta", "delta": "Hi"},
            {"type": "response.completed", "response": {}},
        ]
        | rx.openai_responses(),
        "anthropic_messages": [block, delta, {"type": "message_stop"}] | rx.anthropic_messages(),
        "gemini": [{"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}] | rx.gemini(),
        "gemini_interactions": [
            {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
            {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": "Hi"}},
            {"event_type": "interaction.completed", "interaction": {"status": "completed"}},
        ]
        | rx.gemini_interactions(),
        "bedrock_converse": [
            {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Hi"}}},
            {"messageStop": {"stopReason": "end_turn"}},
        ]
        | rx.bedrock_converse(),
        "ollama_chat": [{"message": {"content": "Hi"}, "done": False}, {"message": {}, "done": True}]
        | rx.ollama_chat(),
        "langchain_messages": [
            {"type": "AIMessageChunk", "content": "Hi"},
            {"type": "AIMessageChunk", "content": "", "chunk_position": "last"},
        ]
        | rx.langchain_messages(),
        "idle_timeout": goes_quiet() | idle_timeout(0.05),
        "paced": ["a", "b", "c"] | paced(0.001),
        "rewrite": ["Oh da", "rn ", "it", Thinking("Hm.")] | rx.rewrite(Censor),
        "stop_at": ["Yes. E", "ND more", "never read"] | rx.stop_at("END"),
        "stop_on": spoken("Once ", 0.1, "upon ", 9, "a time") | rx.stop_on(asyncio.sleep(0.3)),
        "smooth": spoken("It is very ", 0.5, "warm today.") | rx.smooth(0.1),
        "fallback": fallback(spoken(Finish(input_tokens=9), 0.1, ConnectionError()), spoken(0.1, "Hel", 0.1, "lo")),
        "recover": spoken("It is ", 0.1, "wa", 0.1, ConnectionError())
        | recover(lambda *_: spoken(0.1, "rm", 0.1, ".")),
        "race": race(spoken(Finish(input_tokens=9), 9, "Late"), spoken(0.1, "Hel", 0.1, "lo")),
        "merge_chunks": merge_chunks(spoken("One ", 0.2, "two"), spoken(0.1, "Un ", 0.2, "deux")),
    }


async def draw(folder):
    for name, pipeline in pipelines().items():
        diagram(pipeline, virtual=True).save(folder / f"{name}.svg")


if __name__ == "__main__":
    asyncio.run(draw(Path(__file__).parent))
