"""A changed request, to its own format: the change reaches the body, and all else stays as it came."""

import json
from dataclasses import replace

import pytest

from essessey_rx import *
from essessey_rx.chat import User
from essessey_rx.gateway import ModelRequest, read_request, write_request

from .bodies import CLIENTS, PROVIDERS, check_body, history_in
from .rounds import ASKED, asking
from .test_recorded_requests import as_streamed
from .upstream import SCHEMA

MARK = {"cache_control": {"type": "ephemeral"}}
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
each_client = pytest.mark.parametrize("client", CLIENTS)


def edited(body, format, edit=None, **changes):
    request = read_request(body, format)
    if edit:
        edit(request)
    settings = {
        key: value for key, value in (request.settings | changes.pop("settings", {})).items() if value is not None
    }
    return write_request(replace(request, settings=settings, **changes), format)


def redact(request):
    """It makes new Users, and changes Turns in place."""
    for position, item in enumerate(request.history):
        if isinstance(item, User):
            request.history[position] = User(
                *(p.replace("SECRET", "#") if isinstance(p, str) else p for p in item.parts)
            )
        for block in getattr(item, "blocks", ()):
            block.text = block.text.replace("SECRET", "#")
    request.system = request.system.replace("SECRET", "#")


def test_new_texts_go_in_their_places():
    stored = {"type": "image", "source": {"type": "file", "file_id": "f"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "SECRET", **MARK}]}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    messages = [{"role": "user", "content": [stored, {"type": "text", "text": "SECRET", "novel": 1}]}]
    messages += [{"role": "assistant", "content": [thought, {"type": "text", "text": "SECRET"}, USE]}]
    messages += [{"role": "user", "content": [result, {"type": "text", "text": "A SECRET"}]}]
    body = asking("anthropic", messages=messages, system=[{"type": "text", "text": "SECRET", **MARK}])
    assert edited(body, "anthropic", redact) == (
        json.loads(json.dumps(body | {"stream": True}).replace("SECRET", "#")),
        [],
    )


@pytest.mark.parametrize(
    ("format", "said"),
    [
        (
            "anthropic",
            [
                {
                    "role": "assistant",
                    "content": [
                        {"type": "thinking", "thinking": "SECRET", "signature": "SIGNED"},
                        {"type": "text", "text": "A"},
                    ],
                }
            ],
        ),
        ("anthropic", [{"role": "assistant", "content": [USE | {"input": {"city": "SECRET"}}]}]),
        (
            "openai-chat",
            [
                {
                    "role": "assistant",
                    "content": "A",
                    "reasoning": "SECRET",
                    "reasoning_details": [{"text": "SECRET", "signature": "SIGNED"}],
                }
            ],
        ),
        ("openai-chat", [{"role": "assistant", "content": '"SECRET"', "parsed": "SECRET"}]),
        (
            "openai-responses",
            [
                {"type": "reasoning", "id": "rs_SIGNED", "summary": [{"text": "SECRET"}]},
                {"role": "assistant", "id": "msg_SIGNED", "content": "A"},
            ],
        ),
        (
            "openai-responses",
            [
                {
                    "type": "function_call",
                    "call_id": "a",
                    "name": "f",
                    "arguments": '{"a":"SECRET"}',
                    "parsed_arguments": {"a": "SECRET"},
                }
            ],
        ),
    ],
)
def test_a_redaction_leaves_no_copy_and_no_signature_that_would_fail(format, said):
    key = "input" if format == "openai-responses" else "messages"
    for target in format, "ollama":
        redact(request := read_request(asking(format, **{key: [ASKED, *said, ASKED]}), format))
        written = json.dumps(write_request(request, target)[0])
        assert "SECRET" not in written and "SIGNED" not in written


def test_an_item_that_is_written_anew_keeps_its_mark_and_names_its_losses():
    first = {"role": "user", "content": [{"type": "text", "text": "Hi", "novel": 1, **MARK}]}
    body, dropped = edited(
        asking("anthropic", messages=[first]), "anthropic", lambda r: r.history[0].parts.append("Too")
    )
    assert body["messages"][0]["content"] == [{"type": "text", "text": "Hi", **MARK}, {"type": "text", "text": "Too"}]
    assert dropped == ["messages[0].content[0].novel"]


def test_a_history_may_be_cut():
    loaded = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [{"type": "function", "name": "late", "parameters": SCHEMA}],
    }
    items = [
        {"role": "developer", "content": "Be brief."},
        ASKED,
        loaded,
        {"role": "assistant", "content": "A"},
        ASKED | {"id": "u"},
    ]
    body, _ = edited(asking("openai-responses", input=items), "openai-responses", lambda r: r.history.pop(0))
    assert (body["input"], [tool["name"] for tool in body["tools"]]) == ([items[0], *items[3:]], ["weather", "late"])


@pytest.mark.parametrize(
    ("format", "fields", "expected"),
    [
        ("anthropic", {}, {"system": [{"type": "text", "text": "New"}]}),
        (
            "anthropic",
            {"system": [{"type": "text", "text": "A"}, {"type": "text", "text": "B", **MARK}]},
            {"system": [{"type": "text", "text": "New", **MARK}]},
        ),
        ("openai-chat", {}, {"messages": [{"role": "system", "content": "New"}, ASKED]}),
        (
            "openai-chat",
            {"messages": [{"role": "developer", "content": "A"}, ASKED]},
            {"messages": [{"role": "developer", "content": "New"}, ASKED]},
        ),
        (
            "openai-responses",
            {"instructions": "A", "input": [{"role": "system", "content": "B"}, ASKED]},
            {"instructions": "New", "input": [ASKED]},
        ),
    ],
)
def test_a_new_system_text_replaces_all_of_the_old(format, fields, expected):
    assert edited(asking(format, **fields), format, system="New") == (
        as_streamed(asking(format, **expected), format),
        [],
    )


@pytest.mark.parametrize(
    ("format", "fields", "settings", "expected"),
    [
        ("anthropic", {"top_k": 1, "temperature": 1}, {"top_k": None, "temperature": 0}, {"temperature": 0}),
        (
            "anthropic",
            {
                "output_config": {"effort": "high", "novel": 1},
                "thinking": {"type": "adaptive"},
                "tool_choice": {"type": "any"},
            },
            {"reasoning_effort": "low"},
            {
                "output_config": {"effort": "low", "novel": 1},
                "thinking": {"type": "adaptive"},
                "tool_choice": {"type": "any"},
            },
        ),
        (
            "anthropic",
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
            {"show_reasoning": False},
            {"thinking": {"type": "enabled", "budget_tokens": 2000, "display": "omitted"}},
        ),
        (
            "openai-chat",
            {"max_tokens": 9, "stop": [*"abcde"]},
            {"max_tokens": 5},
            {"max_tokens": 5, "stop": [*"abcde"]},
        ),
        (
            "openai-chat",
            {"reasoning": {"max_tokens": 2000}},
            {"reasoning_budget": 30_000},
            {"reasoning": {"max_tokens": 30_000}},
        ),
        ("openai-chat", {}, {"max_tokens": 5}, {"max_completion_tokens": 5}),
        (
            "openai-responses",
            {"reasoning": {"effort": "high", "summary": "detailed"}},
            {"reasoning_effort": "low"},
            {"reasoning": {"effort": "low", "summary": "detailed"}},
        ),
    ],
)
def test_a_changed_setting_is_changed_where_it_was(format, fields, settings, expected):
    assert edited(asking(format, **fields), format, settings=settings) == (
        as_streamed(asking(format, **expected), format),
        [],
    )


def test_extra_fields_may_be_changed():
    body = asking("openai-responses", text={"verbosity": "low", "format": {"type": "text"}}, user="ann", store=True)
    written, _ = edited(body, "openai-responses", extra={"text": {"verbosity": "high"}, "store": False})
    assert written == asking(
        "openai-responses", text={"verbosity": "high", "format": {"type": "text"}}, store=False, stream=True
    )


def names_in(body):
    return [tool.get("function", tool).get("name") for tool in body.get("tools", ())]


@each_client
def test_tools_may_be_changed_removed_and_added(client):
    def edit(request):
        request.tools = [request.tools[1] | {"description": "New"}, {"name": "mine", "parameters": SCHEMA}]

    body = asking(client, ["gone", "kept"])
    body["tools"][1]["novel"] = 1
    written, dropped = edited(body, client, edit)
    assert (names_in(written), written["tools"][0]["novel"], dropped) == (["kept", "mine"], 1, [])
    assert '"description": "New"' in json.dumps(written["tools"][0])


@each_client
def test_a_choice_of_tools_is_enforced_and_none_leaves_no_trace(client):
    written, _ = edited(asking(client, ["a", "rm"]), client, tool_choice={"mode": "required", "names": ["a"]})
    assert names_in(written) == ["a"] and written["tool_choice"] in ("required", {"type": "any"})
    serial = (
        {"tool_choice": {"type": "tool", "name": "a"}}
        if client == "anthropic"
        else {"tool_choice": {"type": "function", "name": "a"}, "parallel_tool_calls": False}
    )
    assert edited(asking(client, ["a"], **serial), client, tools=[])[0].keys() & {"tools", *serial} == set()


def test_hosted_custom_and_namespaced_tools_may_be_edited():
    custom, find = {"type": "custom", "name": "patch", "description": "Old"}, {"type": "function", "name": "find"}
    tools = [{"type": "web_search"}, custom, {"type": "namespace", "name": "n", "description": "", "tools": [find]}]
    body = asking("openai-responses", tools=tools)
    _, patch, _ = read_request(body, "openai-responses").tools
    assert edited(body, "openai-responses", tools=[patch | {"description": "New"}])[0]["tools"] == [
        custom | {"description": "New"}
    ]


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_request_may_be_built_by_hand(provider, stream):
    turn = ([ToolCall("a", "weather", "{}"), ToolResult("a", "Dry")] | blocks() | message() | to_turn()).result()
    fields = {
        "system": "Be brief.",
        "history": [User("Hi"), turn],
        "tools": [{"name": "weather", "parameters": SCHEMA}],
    }
    request = ModelRequest(
        model="m", stream=stream, **fields, tool_choice={"name": "weather"}, settings={"max_tokens": 99}
    )
    body, dropped = write_request(request, provider)
    check_body(provider, body)
    assert "Dry" in repr(history_in(provider, body)) and "Be brief." in repr(body) and "99" in repr(body)
    assert dropped == (["tool_choice"] if provider == "ollama" else [])
    assert write_request(replace(request, format=provider, extra={"novel": 1}), provider)[0]["novel"] == 1


def test_the_body_shares_nothing_with_the_request():
    request = read_request(asking("anthropic", metadata={"user_id": "ann"}), "anthropic")
    body, _ = write_request(request, "anthropic")
    body["metadata"].clear(), body["messages"][0].clear(), body["tools"][0]["input_schema"].clear()
    assert write_request(request, "anthropic")[0] == asking("anthropic", metadata={"user_id": "ann"}, stream=True)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: read_request("{}", "gemini"), "Choose one of: anthropic, openai-chat, openai-responses"),
        (lambda: write_request(ModelRequest(), "vercel"), "cannot write 'vercel'"),
        (lambda: write_request({}, "gemini"), "takes a ModelRequest, not dict"),
        (lambda: write_request(ModelRequest(settings={"topk": 1}), "gemini"), "no setting 'topk'"),
        (lambda: write_request(ModelRequest(tools=[print]), "gemini"), "must be a dict of name"),
        (lambda: write_request(ModelRequest(history=["Hi"]), "gemini"), r"Wrap text in User\(\)"),
    ],
)
def test_misuse_is_refused(call, problem):
    with pytest.raises(PipelineError, match=problem):
        call()


@pytest.mark.parametrize(
    ("format", "said"),
    [
        ("openai-responses", {"type": "apply_patch_call_output", "call_id": "a", "output": "A SECRET"}),
        (
            "openai-responses",
            {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": "", "stderr": "A SECRET"}]},
        ),
        (
            "anthropic",
            {
                "role": "assistant",
                "content": [{"type": "compaction", "content": "A SECRET"}, {"type": "text", "text": "B"}],
            },
        ),
    ],
)
def test_what_another_format_is_told_in_words_can_be_redacted(format, said):
    body = asking(format, **{"input" if format == "openai-responses" else "messages": [ASKED, said, ASKED]})
    redact(request := read_request(body, format))
    assert write_request(request, format) == (
        json.loads(json.dumps(body | {"stream": True}).replace("SECRET", "#")),
        [],
    )
    assert "A #" in repr(write_request(request, "gemini")[0])


@pytest.mark.parametrize("fields", [{"max_tokens": -1}, {"max_tokens": 999, "max_completion_tokens": 10}])
def test_a_cap_holds_whichever_limit_the_server_reads(fields):
    body, _ = edited(asking("openai-chat", **fields), "openai-chat", settings={"max_tokens": 5})
    assert (body["max_tokens"], body["max_completion_tokens"]) == (5, 5)


def test_text_around_the_system_text_leaves_its_mark_in_place():
    system = [{"type": "text", "text": "A", **MARK}, {"type": "text", "text": "Today"}]
    body, dropped = edited(asking("anthropic", system=system), "anthropic", system="Ours\n\nA\n\nToday")
    assert (body["system"], dropped) == ([{"type": "text", "text": "Ours"}, *system], [])
    assert edited(asking("anthropic", system=system), "anthropic", system="New")[1] == ["system[0].cache_control"]
