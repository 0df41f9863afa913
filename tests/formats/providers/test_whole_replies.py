"""Real replies that were not streamed. What each should give is read from its body, without the library."""

import json

import pytest
from anthropic.types import Message
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from essessey_rx import *
from tests.formats.providers.items import turn_of
from tests.helpers import PROVIDER_OPERATORS
from tests.recordings import each_reply


def joined(parts, type, field="text"):
    return "".join(part[field] for part in parts if part["type"] == type)


def in_chat(reply):
    choice, usage = reply["choices"][0], reply["usage"]
    message = choice["message"]
    content, thinking = message.get("content") or "", message.get("reasoning_content") or message.get("reasoning") or ""
    if isinstance(content, list):
        thinking = "".join(joined(part["thinking"], "text") for part in content if part["type"] == "thinking")
        content = joined(content, "text")
    calls = [
        (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls") or ()
    ]
    reason = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}[choice["finish_reason"]]
    return content, thinking, calls, reason, usage["prompt_tokens"], usage["completion_tokens"]


def in_responses(reply):
    items, usage = reply["output"], reply["usage"]
    parts = [part for item in items for name in ("summary", "content") for part in item.get(name) or ()]
    thinking = joined(parts, "summary_text") + joined(parts, "reasoning_text")
    calls = [(i["call_id"], i["name"], json.loads(i["arguments"])) for i in items if i["type"] == "function_call"]
    reason = "tool_use" if calls else "end_turn"
    return joined(parts, "output_text"), thinking, calls, reason, usage["input_tokens"], usage["output_tokens"]


def in_anthropic(reply):
    content, usage = reply["content"], reply["usage"]
    calls = [(block["id"], block["name"], block["input"]) for block in content if block["type"] == "tool_use"]
    input = sum(count for name, count in usage.items() if name.endswith("input_tokens"))
    texts = joined(content, "text"), joined(content, "thinking", "thinking")
    return *texts, calls, reply["stop_reason"], input, usage["output_tokens"]


FORMATS = {
    "openai-chat": (in_chat, ChatCompletion),
    "openai-responses": (in_responses, Response),
    "anthropic": (in_anthropic, Message),
}


@each_reply(ok=True)
@pytest.mark.parametrize("rich", [False, True])
def test_a_reply_is_read_from_a_dict_its_bytes_and_the_sdks_object(format, status, reply, rich):
    expected, sdk_class = FORMATS[format]
    for source in [reply], json.dumps(reply, indent=1).encode() | decode_sse(), [sdk_class.construct(**reply)]:
        turn = turn_of(source, PROVIDER_OPERATORS[format](rich=rich))
        calls, usage = [(call.id, call.name, call.input) for call in turn.tool_calls], turn.usage
        texts = ["".join(block.text for block in turn.blocks if block.type == type) for type in ("text", "thinking")]
        assert (*texts, calls, turn.stop_reason, usage.input_tokens, usage.output_tokens) == expected(reply)
        assert turn.model == reply["model"]


@each_reply(ok=False)
def test_an_error_body_gives_its_cause(format, status, reply):
    details = reply.get("error", reply)
    has_status = status in (details.get("code"), reply.get("status"), reply.get("raw_status_code"))
    for source in [reply], json.dumps(reply).encode() | decode_sse():
        error = turn_of(source, PROVIDER_OPERATORS[format](), raises=ProviderError).exception
        assert (details.get("message") or details["detail"]) in str(error)
        assert error.status == status or (error.status is None and not has_status)


@pytest.mark.parametrize(
    ("format", "reply"),
    [
        ("anthropic", {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "4"}]}),
        ("bedrock", {"output": {"message": {"role": "assistant", "content": [{"text": "4"}]}}}),
    ],
)
def test_a_reply_with_no_key_for_its_reason(format, reply):
    turn = turn_of([reply], PROVIDER_OPERATORS[format]())
    assert (turn.text, turn.stop_reason) == ("4", "end_turn")


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (["a", "b"], '["a","b"]'),
        ([{"type": "cat", "legs": 4}], '[{"type":"cat","legs":4}]'),
        ([{"type": "reasoning", "summary": []}], ""),
        ([{"type": "cat"}, {"type": "text", "text": "a"}], "a"),
    ],
)
def test_a_list_is_either_parts_or_an_answer_that_the_server_has_parsed(content, text):
    assert turn_of([{"choices": [{"message": {"content": content}}]}], openai_chat()).text == text


@pytest.mark.parametrize("format", sorted(PROVIDER_OPERATORS.keys() - {"langchain"}))
def test_a_message_beside_fields_that_we_do_not_know_is_the_cause(format):
    with pytest.raises(ProviderError, match="No such model"):
        turn_of([{"message": "No such model", "documentation_url": "/docs"}], PROVIDER_OPERATORS[format]())
