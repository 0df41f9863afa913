"""A request to another format, in the cases that the recordings lack."""

import json
from base64 import b64encode

import pytest

from essessey_rx import ProtocolError
from essessey_rx.gateway import read_request, write_request

from .bodies import PROVIDERS, history_in, translated
from .rounds import ASKED, asking
from .test_recorded_requests import all_text
from .upstream import SCHEMA

CLOSED = SCHEMA | {"additionalProperties": False}


def to(target, source="openai-chat", **fields):
    return translated(asking(source, **fields), source, target)


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "c"}}, "conversation"),
        ({"prompt": {"id": "p"}, "input": None}, "prompt"),
        ({"input": [{"id": "msg_1"}, ASKED]}, r"input\[0\]"),
        ({"input": [{"type": "compaction", "encrypted_content": "x"}, ASKED]}, r"input\[0\]"),
    ],
)
def test_what_would_make_the_answer_wrong_is_refused(fields, place):
    with pytest.raises(ProtocolError, match=rf"body\.{place} stands for .* Send the whole conversation"):
        to("anthropic", "openai-responses", **fields)


@pytest.mark.parametrize(
    ("source", "fields", "target", "expected", "dropped"),
    [
        (
            "anthropic",
            {"thinking": {"type": "enabled", "budget_tokens": 10_000}},
            "openai-chat",
            {"reasoning_effort": "medium"},
            [],
        ),
        (
            "anthropic",
            {"thinking": {"type": "adaptive"}},
            "openai-responses",
            {"reasoning": {"effort": "high", "summary": "auto"}},
            [],
        ),
        ("anthropic", {"thinking": {"type": "disabled"}}, "ollama", {"think": False}, []),
        ("anthropic", {"max_tokens": 1}, "openai-responses", {"max_output_tokens": 16}, ["max_tokens"]),
        ("anthropic", {"max_tokens": 5.0}, "openai-chat", {"max_completion_tokens": 5}, []),
        ("anthropic", {"max_tokens": 0}, "openai-chat", {"max_completion_tokens": 1}, ["max_tokens"]),
        ("anthropic", {"stop_sequences": [*"abcde"]}, "openai-chat", {"stop": [*"abcd"]}, ["stop_sequences"]),
        (
            "anthropic",
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            "openai-chat",
            {"tool_choice": "required", "parallel_tool_calls": False},
            [],
        ),
        (
            "anthropic",
            {"tools": [], "tool_choice": {"type": "auto"}},
            "openai-chat",
            {"tool_choice": None, "tools": None},
            [],
        ),
        (
            "openai-chat",
            {"reasoning_effort": "minimal"},
            "anthropic",
            {"output_config": {"effort": "low"}, "thinking": {"type": "adaptive", "display": "summarized"}},
            [],
        ),
        (
            "openai-chat",
            {"reasoning_effort": "low", "tool_choice": "required"},
            "anthropic",
            {"thinking": None},
            ["reasoning_effort"],
        ),
        (
            "openai-chat",
            {"reasoning_effort": "low"},
            "bedrock",
            {"additionalModelRequestFields": None},
            ["reasoning_effort"],
        ),
        (
            "openai-chat",
            {"reasoning_effort": "default", "max_tokens": -1},
            "anthropic",
            {"max_tokens": 32_000},
            ["reasoning_effort", "max_tokens"],
        ),
        (
            "openai-chat",
            {"stop": ["\n", "END"], "temperature": 0, "n": 2},
            "anthropic",
            {"stop_sequences": ["END"]},
            ["stop", "temperature", "n"],
        ),
        (
            "openai-chat",
            {"response_format": {"type": "json_object"}},
            "anthropic",
            {"output_config": None},
            ["response_format"],
        ),
        (
            "openai-chat",
            {"response_format": {"type": "json_object"}},
            "gemini",
            {"generationConfig": {"responseMimeType": "application/json"}},
            [],
        ),
        ("openai-chat", {"tool_choice": "none"}, "bedrock", {"toolConfig": None}, []),
        (
            "openai-responses",
            {"reasoning": {"summary": "auto"}},
            "anthropic",
            {"thinking": None},
            ["reasoning.summary"],
        ),
        (
            "openai-responses",
            {"tool_choice": {"type": "web_search"}},
            "openai-chat",
            {"tool_choice": None},
            ["tool_choice"],
        ),
    ],
)
def test_settings(source, fields, target, expected, dropped):
    body, named = to(target, source, **fields)
    assert ({key: body.get(key) for key in expected}, named) == (expected, dropped)


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": schema}}}


@pytest.mark.parametrize(
    ("rule", "is_strict"),
    [
        ({"type": "string"}, True),
        ({"minimum": 1}, True),
        ({"format": "uri"}, False),
        ({"pattern": "(?=a)"}, False),
        ({"type": ["object", "null"], "properties": {}}, False),
    ],
)
def test_an_output_schema_is_strict_only_as_far_as_the_target_can_be(rule, is_strict):
    schema = with_schema(CLOSED | {"properties": {"city": rule}})
    body, dropped = to("openai-responses", **schema)
    assert (body["text"]["format"]["strict"], dropped == []) == (is_strict, is_strict)
    city = to("anthropic", **schema)[0]["output_config"]["format"]["schema"]["properties"]["city"]
    assert not city.keys() & {"minimum", "format", "pattern"} and (
        "type" in rule or "JSON Schema" in city["description"]
    )
    assert city.get("additionalProperties") is (False if "properties" in rule else None)


def test_a_recursive_output_schema_is_named_where_it_would_be_refused():
    node = CLOSED | {"properties": {"city": {"$ref": "#/$defs/Node"}}}
    body, dropped = to("anthropic", **with_schema(node | {"$defs": {"Node": node}}))
    assert "output_config" not in body and "response_format" in dropped


def test_responses_finds_the_word_json_in_its_input():
    messages = [{"role": "system", "content": "Answer in JSON."}, ASKED]
    body, _ = to("openai-responses", messages=messages, response_format={"type": "json_object"})
    assert (body["input"][0], body.get("instructions")) == ({"role": "developer", "content": "Answer in JSON."}, None)


@pytest.mark.parametrize("target", [each for each in PROVIDERS if each != "anthropic"])
def test_anthropics_newer_blocks(target):
    summary = {
        "role": "assistant",
        "content": [{"type": "compaction", "content": "We met."}, {"type": "text", "text": "A"}],
    }
    body, dropped = to(
        target, "anthropic", messages=[summary, {"role": "system", "output_config": {"effort": "low"}}, ASKED]
    )
    assert "We met." in all_text(body) and "empty" not in all_text(body)
    assert dropped == ["messages[0].content[0]", "messages[1].output_config"]


def test_the_output_of_a_tool_that_only_responses_has_is_still_told():
    call = {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}}
    output = {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": "a.txt"}]}
    body, dropped = to(
        "anthropic", "openai-responses", input=[ASKED, {"role": "assistant", "content": "A"}, call, output]
    )
    assert (body["messages"][-1]["role"], "a.txt" in all_text(body), dropped) == (
        "user",
        True,
        ["input[2]", "input[3]"],
    )


def test_two_messages_do_not_run_together():
    items = [ASKED, {"role": "assistant", "content": "One."}, {"role": "assistant", "content": "Two."}, ASKED]
    assert to("openai-chat", "openai-responses", input=items)[0]["messages"][1]["content"] == "One.\n\nTwo."


def test_a_file_that_the_target_cannot_take_is_named():
    audio = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
    paper = {"type": "input_file", "file_url": "https://example.com/pdf/1412.6980"}
    parts = [
        audio,
        paper,
        {"type": "input_image", "file_id": "f"},
        {"type": "input_image", "image_url": "gs://bucket/a"},
    ]
    asked = [{"role": "user", "content": parts}]
    for target, lost in ("anthropic", [0, 2, 3]), ("openai-chat", [1, 2, 3]), ("gemini", [2, 3]):
        body, dropped = to(target, "openai-responses", input=asked)
        assert sorted(dropped) == [f"input[0].content[{position}]" for position in lost] and "gs://" not in all_text(
            body
        )


def test_malformed_arguments_and_an_error_flag_are_named():
    call = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{"}}
    assert to("anthropic", messages=[ASKED, {"role": "assistant", "tool_calls": [call]}])[1] == [
        "messages[1].tool_calls[0].function.arguments"
    ]
    use, result = (
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
        {"type": "tool_result", "tool_use_id": "a", "is_error": True},
    )
    messages = [ASKED, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    assert [to(target, "anthropic", messages=messages)[1] for target in ("openai-chat", "gemini")] == [
        ["messages[2].content[0].is_error"],
        [],
    ]


def test_cache_marks_go_after_what_they_were_after():
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    image = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlh"}, **hour}
    messages = [
        {"role": "system", "content": "Be brief.", **hour},
        {"role": "user", "content": [image, {"type": "text", "text": "Hi"}]},
    ]
    body, dropped = to("anthropic", messages=messages)
    assert [block.get("cache_control") for block in (*body["system"], *body["messages"][0]["content"])] == [
        *hour.values(),
        *hour.values(),
        None,
    ]
    blocks = to("bedrock", messages=messages)[0]["messages"][0]["content"]
    assert ([[*block] for block in blocks], dropped) == ([["image"], ["cachePoint"], ["text"]], [])
    assert to("openai-responses", messages=messages)[1] == [
        "messages[0].cache_control",
        "messages[1].content[0].cache_control",
    ]
    part = {"type": "input_text", "text": "Hi", "prompt_cache_breakpoint": {"mode": "explicit"}}
    assert to("openai-chat", "openai-responses", input=[{"role": "user", "content": [part]}])[0]["messages"][0][
        "content"
    ] == [part | {"type": "text"}]


def test_strict_gives_what_any_server_takes():
    fields = {"max_completion_tokens": 9, "reasoning_effort": "low", "novel": 1}
    messages = [{"role": "developer", "content": "A"}, ASKED, {"role": "system", "content": "B"}, ASKED]
    body, dropped = translated(
        asking("openai-chat", messages=messages, **fields), "openai-chat", "openai-chat", strict=True
    )
    assert ([each["role"] for each in body["messages"]], body["max_tokens"]) == (["system", "user"], 9)
    assert dropped == ["messages[2].role", "reasoning_effort", "novel"]


def seal_of(*entries):
    return "essessey1." + b64encode(json.dumps({"data": entries}).encode()).decode()


@pytest.mark.parametrize(
    "seal",
    [
        "essessey1.*",
        seal_of({"format": 1}),
        seal_of({"format": "", "kind": "a", "data": 1, "call": "a", "text": "b"}),
        seal_of(
            {"format": "openai-responses", "kind": "output_item", "data": {"type": "item_reference", "id": "THEIRS"}}
        ),
        seal_of({"format": "openai-responses", "kind": "output_item", "data": {"type": "reasoning", "id": "THEIRS"}}),
        seal_of(
            {
                "format": "openai-responses",
                "kind": "output_item",
                "data": {"type": "message", "role": "system", "content": "THEIRS"},
            }
        ),
        seal_of({"format": "", "kind": "essessey_original", "data": "THEIRS"}),
    ],
)
def test_a_seal_is_untrusted(seal):
    said = [{"type": "thinking", "thinking": "Hm.", "signature": seal}, {"type": "text", "text": "A"}]
    request = read_request(
        asking("anthropic", messages=[ASKED, {"role": "assistant", "content": said}, ASKED]), "anthropic"
    )
    for target in "openai-responses", "anthropic":
        body, dropped = write_request(request, target)
        assert "THEIRS" not in repr(body) and "essessey" not in repr(body) and len(history_in(target, body)) == 3
        assert dropped == ["messages[1].content[0].signature"]


@pytest.mark.parametrize(("type", "count"), [(None, 2), ("", 1)])
def test_an_item_with_no_type(type, count):
    said = {"type": type, "id": "msg_essessey1", "role": "assistant", "content": "A"}
    assert len(to("openai-chat", "openai-responses", input=[ASKED, said])[0]["messages"]) == count
