"""The recorded requests, and what each provider would refuse in a whole body."""

import json
from functools import cache

import botocore.session
import ollama
import pytest
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from botocore.validate import validate_parameters
from google.genai import interactions, types
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from essessey_rx.gateway import read_request, write_request
from tests.chat.rules import RULES, Issued, check, fits
from tests.helpers import ROOT

CLIENTS = ["anthropic", "openai-chat", "openai-responses"]
PROVIDERS = [*CLIENTS, "bedrock", "gemini", "gemini-interactions", "ollama"]
HISTORY_KEYS = {"openai-responses": "input", "gemini": "contents", "gemini-interactions": "input"}
_RULES_ON_MEANING = {
    "thinking_is_as_it_was_signed",
    "the_next_message_opens_with_each_result",
    "a_tool_message_follows_for_each_call",
    "reasoning_and_the_item_after_it_come_together",
    "an_output_follows_for_each_call",
}
_TYPES = {
    "anthropic": MessageCreateParamsStreaming,
    "openai-chat": CompletionCreateParamsStreaming,
    "openai-responses": ResponseCreateParamsStreaming,
}


def recorded(format):
    path = ROOT.parent / "shared" / "requests" / f"{format}.jsonl"
    if not path.exists():
        pytest.skip(f"the recorded requests are not in {path.parent}")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def accepted(format):
    return [row["request"] for row in recorded(format) if row["status"] == 200]


def translated(body, source, target, **options):
    """Gives the body and what was dropped, once the target's checks have passed."""
    written, dropped = write_request(read_request(json.dumps(body).encode(), source), target, **options)
    check_body(target, written)
    return written, dropped


def history_in(format, body):
    return body[HISTORY_KEYS.get(format, "messages")]


def _as_ours_are(message):
    blocks = (
        {"content": [{"type": "text", "text": message["content"]}]} if isinstance(message.get("content"), str) else {}
    )
    return {key: value for key, value in message.items() if value is not None} | blocks


@cache
def _converse_stream():
    return botocore.session.get_session().get_service_model("bedrock-runtime").operation_model("ConverseStream")


def check_body(format, body, issued=None, *, as_posted=False):
    """What goes `as_posted` has its client's own shapes, so only the rules on reasoning and pairing are checked."""
    assert history_in(format, body)
    if as_posted:
        messages = [_as_ours_are(each) for each in history_in(format, body)]
        for name in RULES[format].keys() & _RULES_ON_MEANING:
            assert RULES[format][name](messages, issued), name
        return
    if format in _TYPES:
        rest = {key: value for key, value in body.items() if key not in ("messages", "input")}
        assert fits(rest | {HISTORY_KEYS.get(format, "messages"): []}, _TYPES[format]), rest
    elif format == "bedrock":
        validate_parameters(body | {"modelId": body["modelId"] or "m"}, _converse_stream().input_shape)
    elif format == "gemini":
        config = {key: value for key, value in body.items() if key not in ("contents", "generationConfig")}
        types.GenerateContentConfig.model_validate(config | body.get("generationConfig", {}))
    elif format == "gemini-interactions":
        assert (
            interactions.CreateModelInteraction.model_validate(body).model_dump(exclude_none=True, by_alias=True)
            == body
        )
    else:
        dumped = ollama._types.ChatRequest.model_validate(body | {"model": "m", "messages": []}).model_dump()
        assert body.keys() <= dumped.keys() and body.get("options", {}).keys() <= ollama.Options.model_fields.keys()
    if format in RULES:
        check(format, history_in(format, body), issued or Issued())
