import json
import re
from base64 import b64encode
from copy import deepcopy
from dataclasses import replace

import pytest

from essessey_rx import ProtocolError
from essessey_rx.chat import User
from essessey_rx.gateway import read_request, write_request

from .bodies import CLIENTS, PROVIDERS, accepted, check_body, history_in, recorded, translated

STORED = re.compile(r"body\.(previous_response_id|conversation|input\[\d+\]) stands for")
CONTENT_KEYS = {"text", "content", "output", "instructions", "system", "input", "data", "url", "arguments", "thinking"}
CONTENT_KEYS |= {"file_data", "file_url", "image_url", "document_url", "file_id", "reasoning", "reasoning_content"}


def as_streamed(body, format):
    usage = {"stream_options": (body.get("stream_options") or {}) | {"include_usage": True}}
    return body | {"stream": True} | (usage if format == "openai-chat" else {})


@pytest.mark.parametrize("format", CLIENTS)
def test_each_goes_to_its_own_format_unchanged(format):
    for body in [row["request"] for row in recorded(format)]:
        before = deepcopy(body)
        request = read_request(body, format)
        assert write_request(request, format) == (as_streamed(body, format), [])
        assert write_request(replace(request, model="other"), format)[0] == as_streamed(body, format) | {
            "model": "other"
        }
        assert (body, request) == (before, read_request(json.dumps(body), format))


@pytest.mark.parametrize("format", CLIENTS)
def test_a_new_message_and_new_words_change_nothing_else(format):
    for body in accepted(format):
        request, before = read_request(body, format), history_in(format, body)
        for item in (item for item in request.history if isinstance(item, User)):
            item.parts = [re.sub(r"^(\w)", r"§\1", part) if isinstance(part, str) else part for part in item.parts]
        request.history.append(User("More"))
        written, dropped = write_request(request, format)
        *kept, added = history_in(format, json.loads(json.dumps(written, ensure_ascii=False).replace("§", "")))
        assert kept == ([{"role": "user", "content": before}] if isinstance(before, str) else before)
        assert (added["role"], dropped) == ("user", [])


def contents(value, place="", key=""):
    """Each text, argument and file in a body, with its place."""
    if isinstance(value, dict):
        for name, each in value.items():
            yield from contents(
                each,
                f"{place}.{name}".removeprefix("."),
                key if key in ("input", "arguments") and "[" in place.rpartition(".")[0] else name,
            )
    elif isinstance(value, list):
        for position, each in enumerate(value):
            yield from contents(each, f"{place}[{position}]", key)
    elif isinstance(value, str) and key == "arguments" and value.startswith("{"):
        yield from ((place, text) for _, text in contents(json.loads(value), "a[0].a", "arguments"))
    elif isinstance(value, str) and key in CONTENT_KEYS and value.strip():
        yield place, value.rpartition(";base64,")[2].strip()


def all_text(value):
    if isinstance(value, dict | list):
        return "\n".join(map(all_text, value.values() if isinstance(value, dict) else value))
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return f"{value}\n{all_text(json.loads(value))}" if re.fullmatch(r'(?s)\{\s*"\w+":.*\}', str(value)) else str(value)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("target", PROVIDERS)
@pytest.mark.parametrize("source", CLIENTS)
def test_each_goes_to_every_format_whole_or_with_its_loss_named(source, target, strict):
    written_count = 0
    for body in accepted(source) if strict or source != target else []:
        try:
            written, dropped = translated(body, source, target, strict=strict)
        except ProtocolError as error:
            assert STORED.match(str(error))
            continue
        said, written_count = all_text(written), written_count + 1
        posted = {key: body[key] for key in ("messages", "input", "system", "instructions") if key in body}
        lost = [place for place, text in contents(posted) if text not in said]
        assert [
            place
            for place in lost
            if not any(
                re.match(rf"{re.escape(name)}\b|{re.escape(name)}[.\[]|{re.escape(name)}$", place) for name in dropped
            )
        ] == []
    assert written_count >= 35 or (source == target and not strict)


@pytest.mark.parametrize("target", PROVIDERS)
@pytest.mark.parametrize("source", CLIENTS)
def test_a_longer_history_only_adds_to_the_body(source, target):
    for body in accepted(source):
        request = read_request(
            json.loads(re.sub('"(cache_control|prompt_cache_breakpoint)"', '"x"', json.dumps(body))), source
        )
        if any(key in json.dumps(body) for key in ('"previous_response_id"', '"conversation"', '"compaction"')):
            continue
        whole = flat(target, write_request(request, target)[0])
        for length in range(1, len(request.history)):
            if isinstance(request.history[length - 1], User) or request.history[length - 1].tool_calls:
                shorter = flat(target, write_request(replace(request, history=request.history[:length]), target)[0])
                assert whole[: len(shorter)] == shorter


def flat(format, body):
    messages = history_in(format, body)
    messages = [] if isinstance(messages, str) else messages
    return [
        (m.get("role"), each)
        for m in messages
        for each in (m["content"] if isinstance(m.get("content"), list) else [m])
    ]


def test_the_checks_can_fail():
    body, _ = translated(accepted("anthropic")[0], "anthropic", "openai-chat")
    with pytest.raises(AssertionError):
        check_body("openai-chat", body | {"top_k": 1})
    assert dict(contents({"input": [{"arguments": '{"a":"b"}', "id": "c"}]})) == {"input[0].arguments": "b"}
