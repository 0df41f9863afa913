"""The twelve kinds of fault that recur in public gateways."""

import json
from base64 import b64encode
from dataclasses import replace
from itertools import pairwise

import pytest

from essessey_rx import *
from essessey_rx.gateway import read_request, write_request
from tests.chat.answers import PNG, chat, chat_call, google, sealed
from tests.chat.models import CLAUDE_FORMATS, chunks_of

from .bodies import CLIENTS, PROVIDERS, history_in, translated
from .rounds import ASKED, answered, asking, following, second_body
from .test_recorded_requests import all_text
from .upstream import ANSWERS, SCHEMA

each_client = pytest.mark.parametrize("client", CLIENTS)
each_provider = pytest.mark.parametrize("provider", PROVIDERS)
IMAGE = b64encode(PNG).decode()
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}


def written(body, client, provider):
    return write_request(read_request(body, client), provider)


@each_client
@pytest.mark.parametrize(
    ("field", "thinking"), [("reasoning_content", "Hm."), ("reasoning_content", ""), ("reasoning", "Hm.")]
)
async def test_reasoning_content_is_sent_back(client, field, thinking):
    source = chat({field: thinking}, chat_call(0, "a")) | openai_chat(rich=True)
    body, dropped = written(await second_body(asking(client), client, source), client, "openai-chat")
    assert ({key: value for key, value in body["messages"][1].items() if "reason" in key}, dropped) == (
        {field: thinking},
        [],
    )


@each_client
@pytest.mark.parametrize("provider", CLAUDE_FORMATS)
async def test_signed_thinking_is_kept(client, provider):
    body, dropped = written(
        await second_body(asking(client), client, chunks_of(provider, ANSWERS[0])), client, provider
    )
    said = json.dumps(body["messages"][1])
    assert sealed("one") in said and said.count("Two cities.") == 1 and dropped == []


@each_client
async def test_geminis_signature_is_kept(client):
    calls = [{"functionCall": {"name": "weather", "args": {"city": city}}} for city in ("Oslo", "Rome")]
    parts = [calls[0] | {"thoughtSignature": sealed("g")}, calls[1]]
    body, _ = written(await second_body(asking(client), client, google(*parts) | gemini(rich=True)), client, "gemini")
    assert body["contents"][1]["parts"] == parts


@each_provider
def test_calls_and_results_are_paired(provider):
    def calls(*ids):
        return [{"id": id, "type": "function", "function": {"name": "weather", "arguments": "{}"}} for id in ids]

    def result(id):
        return {"role": "tool", "tool_call_id": id, "content": f"Result {id}"}

    messages = [result("gone"), ASKED, {"role": "assistant", "tool_calls": calls("a", "b", "c")}, result("b")]
    messages += [{"role": "user", "content": "Hurry"}, result("a"), {"role": "assistant", "tool_calls": calls("a")}]
    body, _ = translated(
        asking("openai-chat", messages=messages), "openai-chat", provider, strict=provider == "openai-chat"
    )
    said = all_text(body)
    assert said.index("Result gone") < said.index("Result a") < said.index("Result b") < said.index("Hurry")
    assert said.count("This call has no result") == 2


@each_provider
def test_unknown_fields_go_only_to_their_own_format(provider):
    block = {"type": "text", "text": "Hi", "novel": 1}
    body = asking(
        "anthropic",
        novel=1,
        output_config={"novel": 1},
        messages=[{"role": "user", "content": [block, {"type": "novel"}], "novel": 1}],
    )
    body["tools"][0]["novel"] = body["some text\n"] = 1
    new, dropped = written(body, "anthropic", provider)
    places = {"novel", "output_config.novel", "tools[0].novel", "messages[0].novel", "*"}
    places |= {"messages[0].content[0].novel", "messages[0].content[1]"}
    assert (all_text(repr(new)).count("novel"), {*dropped}) == ((6, set()) if provider == "anthropic" else (0, places))


@pytest.mark.parametrize("provider", [each for each in PROVIDERS if each != "anthropic"])
def test_an_image_in_a_result_stays_an_image(provider):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "The page:"}, image]}
    messages = [ASKED, {"role": "assistant", "content": [USE]}, {"role": "user", "content": [result]}]
    body, dropped = translated(asking("anthropic", messages=messages), "anthropic", provider)
    assert any(line.endswith(IMAGE) for line in all_text(body).splitlines()) and "left out" not in all_text(body)
    assert dropped == []


@pytest.mark.parametrize("provider", [each for each in PROVIDERS if each != "openai-responses"])
def test_system_and_developer_messages_keep_their_places(provider):
    roles = ["developer", "system", "user", "assistant", "developer", "user"]
    items = [{"role": role, "content": f"Text {number}"} for number, role in enumerate(roles)]
    body, dropped = translated({"instructions": "First", "input": items}, "openai-responses", provider)
    history = history_in(provider, body)
    rest = history[1:] if provider in ("openai-chat", "ollama") else history
    assert [f"Text {number}" in all_text(rest) for number in range(6)] == [False, False, True, True, True, True]
    assert all_text(rest).index("Text 3") < all_text(rest).index("Text 4") and "First" in all_text(body)
    has_its_role = provider == "openai-chat"
    assert (any(each.get("role") == "system" for each in rest), dropped) == (
        has_its_role,
        [] if has_its_role else ["input[4].role"],
    )


@each_provider
async def test_codexs_custom_and_namespaced_tools(provider):
    patch = {
        "type": "custom",
        "name": "apply_patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
    }
    find = {"type": "function", "name": "find", "parameters": SCHEMA}
    spaces = [{"type": "namespace", "name": name, "tools": [find]} for name in ("mcp__a", "mcp__b")]
    first = asking("openai-responses", tools=[patch, *spaces])
    name = "mcp__b.find" if provider.startswith(("gemini", "ollama", "openai-responses")) else "mcp__b_find"
    assert "start: X" in all_text(sent := written(first, "openai-responses", provider)[0])
    assert name in all_text(sent) or provider == "openai-responses"
    calls = [ToolCall("a", "apply_patch", {"input": '*** "Begin"\n'}), ToolCall("b", name, {"city": "Oslo"})]
    reply = (await answered(first, "openai-responses", calls)).json()
    assert [{key: value for key, value in item.items() if key not in ("id", "status")} for item in reply["output"]] == [
        {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": '*** "Begin"\n'},
        {
            "type": "function_call",
            "call_id": "b",
            "name": "find",
            "namespace": "mcp__b",
            "arguments": '{"city":"Oslo"}',
        },
    ]
    body, dropped = written(following(first, "openai-responses", reply), "openai-responses", provider)
    said = all_text(history_in(provider, body)).splitlines()
    assert {'*** "Begin"', *(["find", "mcp__b"] if provider == "openai-responses" else [name])} <= {
        *said
    } and not dropped


@pytest.mark.parametrize("provider", [each for each in PROVIDERS if each != "anthropic"])
def test_no_schema_keyword_is_refused(provider):
    properties = {"n": {"type": ["integer", "null"], "exclusiveMinimum": 0}, "list": {"type": "array"}}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "anyOf": [{"properties": properties}],
        "propertyNames": {},
    }
    body, _ = translated(asking("anthropic", tools=[{"name": "f", "input_schema": schema}]), "anthropic", provider)
    said = json.dumps(body)
    assert '"exclusiveMinimum": 0' in said and '"items": {}' in said and '"anyOf": ' not in said
    assert ('"parametersJsonSchema"' in said) == (provider == "gemini")  # its `parameters` refuses all three


@pytest.mark.parametrize(
    ("max_tokens", "budget", "fitted"),
    [(None, 8000, 8000), (4000, 8000, 2000), (1500, 1500, 1024), (4000, 10, 1024), (1024, 8000, None)],
)
def test_max_tokens_is_above_the_thinking_budget(max_tokens, budget, fitted):
    posted = {
        "model": "anthropic.claude",
        "messages": [ASKED],
        "max_tokens": max_tokens,
        "reasoning": {"max_tokens": budget},
    }
    claude, dropped = translated(posted, "openai-chat", "anthropic")
    bedrock, _ = translated(posted, "openai-chat", "bedrock")
    assert (claude.get("thinking", {}).get("budget_tokens"), claude["max_tokens"]) == (fitted, max_tokens or 32_000)
    assert dropped == ([] if fitted == budget else ["reasoning.max_tokens"])
    assert bedrock.get("additionalModelRequestFields", {}).get("thinking") == claude.get("thinking")
    assert bedrock["inferenceConfig"]["maxTokens"] == claude["max_tokens"]


def test_a_limit_of_the_gateways_own_lowers_the_budget_too():
    request = read_request(asking("anthropic", thinking={"type": "enabled", "budget_tokens": 3000}), "anthropic")
    body, dropped = write_request(replace(request, settings=request.settings | {"max_tokens": 2400}), "anthropic")
    assert (body["max_tokens"], body["thinking"], dropped) == (
        2400,
        {"type": "enabled", "budget_tokens": 1200},
        ["thinking"],
    )


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "bedrock"])
async def test_long_names_and_ids_are_mapped_and_the_client_gets_its_own(provider):
    names = ["mcp__" + "x" * 80 + ending for ending in "ab"]
    first = asking("anthropic", names, tool_choice={"type": "tool", "name": names[1]})
    said = all_text(translated(first, "anthropic", provider)[0]).splitlines()
    one, two = dict.fromkeys(line for line in said if line.startswith("mcp__"))
    assert max(len(one), len(two)) <= 64 and said.count(two) == 2
    reply = (await answered(first, "anthropic", [ToolCall("id." * 50, two, "{}")])).json()
    assert [(block["name"], block["id"]) for block in reply["content"]] == [(names[1], "id." * 50)]
    said = all_text(history_in(provider, translated(following(first, "anthropic", reply), "anthropic", provider)[0]))
    assert two in said and "id.id" not in said


@each_provider
async def test_the_prompt_cache_is_not_defeated(provider):
    mark, bodies = {"cache_control": {"type": "ephemeral"}}, []
    body = asking("anthropic", messages=[{"role": "user", "content": [{"type": "text", "text": "Hi"}]}])
    for number, answer in enumerate(ANSWERS[:3]):
        posted = json.loads(json.dumps(body))
        posted["system"] = [
            {"type": "text", "text": f"x-anthropic-billing-header: cch={number};"},
            {"type": "text", "text": "Be brief.", **mark},
        ]
        posted["messages"][-1]["content"][-1] |= mark
        bodies.append(written(posted, "anthropic", provider)[0])
        body = await second_body(body, "anthropic", chunks_of(provider, answer))
    marks = [repr(each).count("cache_control") + repr(each).count("cachePoint") for each in bodies]
    assert marks == [2 if provider in ("anthropic", "bedrock") else 0] * 3
    assert ("billing" in repr(bodies)) == (provider == "anthropic")
    texts = [
        [line for line in all_text(history_in(provider, each)).splitlines() if line not in ("ephemeral", "default")]
        for each in bodies
    ]
    assert all(longer[: len(shorter)] == shorter for shorter, longer in pairwise(texts))
