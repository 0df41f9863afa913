import asyncio

import httpx2
import pytest
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, ToolMessage, message_to_dict
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from essessey_rx import *
from tests.formats.providers.items import (
    LANGCHAIN_RUN,
    ai_chunk,
    chat,
    fails_with,
    framed,
    said,
    stop_reason_of,
    turn_of,
    turn_of_async,
)
from tests.helpers import contents
from tests.recordings import RECORDINGS, each_of

OPENAI = [each for each in RECORDINGS if "/openai-" in each.name and "error" not in each.expected]
OPENAI = [each for each in OPENAI if each.name != "openai-chat/openai-refusal"]  # whose text ChatOpenAI drops
ASKED = {"messages": [HumanMessage("Is it cold?")]}


def model_at(local, **settings):
    # Left to itself, it shares its clients, and their connections outlive a test's event loop.
    http = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0))
    return ChatOpenAI(model="m", **local.settings, http_async_client=http, **{"use_responses_api": False} | settings)


@each_of(OPENAI, "openai-chat", "openai-responses")
@pytest.mark.parametrize("version", ["v0", "v1"])
async def test_a_models_stream_adds_up_as_the_recording_does(local, recording, version):
    model = model_at(local, use_responses_api=recording.format == "openai-responses", output_version=version)
    local.gives(recording.sse).gives(recording.sse)
    raw = turn_of(recording.sse | decode_sse(), recording.operator)
    turns = [turn_of(model.stream("hi"), langchain_messages())]
    turns.append(await turn_of_async(model.astream("hi"), langchain_messages(rich=True)))
    for turn in turns:
        recording.check(turn)
        assert (turn.usage.input_tokens, turn.model) == (raw.usage.input_tokens, raw.model)


def answer(*deltas, reason="stop"):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    items = [chat({"role": "assistant", **delta}) for delta in deltas]
    return framed([*items, chat({}, reason, model="m"), {"choices": [], "usage": usage}, b"[DONE]"])


def call(index, city):
    function = {"name": "weather", "arguments": f'{{"city":"{city}"}}'}
    return {"tool_calls": [{"index": index, "id": city, "type": "function", "function": function}]}


@tool
def weather(city: str) -> str:
    """The weather."""
    return {"Oslo": "4 C"}[city]


def agent(local):
    local.gives(
        answer({"content": "Let me "}, {"content": "look."}, call(0, "Oslo"), call(1, "Mu"), reason="tool_calls")
    )
    local.gives(answer({"content": "It is "}, {"content": "cold."}))
    model, graph = model_at(local), StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode([weather], handle_tool_errors="No such city."))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile()


@pytest.mark.parametrize(
    "how",
    [
        {"stream_mode": "messages"},
        {"stream_mode": "messages", "subgraphs": True},
        {"stream_mode": ["updates", "messages"]},
        {"stream_mode": ["messages", "values"], "subgraphs": True},
        {"stream_mode": ["messages", "updates"], "version": "v2"},
    ],
)
async def test_a_graphs_run_is_one_turn_with_its_tool_results(local, how):
    turns = [turn_of(agent(local).stream(ASKED, **how), langchain_messages())]
    turns.append(await turn_of_async(agent(local).astream(ASKED, **how), langchain_messages()))
    for turn in turns:
        assert [(block.text, block.id, block.is_error) for block in turn.blocks] == [
            ("Let me look.", "", False),
            ('{"city":"Oslo"}', "Oslo", False),
            ('{"city":"Mu"}', "Mu", False),
            ("4 C", "Oslo", False),
            ("No such city.", "Mu", True),
            ("It is cold.", "", False),
        ]
        assert (turn.stop_reason, turn.output_tokens, turn.usages) == (
            "end_turn",
            10,
            [TokenUsage(10, 5, model="m")] * 2,
        )


async def test_models_that_a_graph_runs_at_once_do_not_mix():
    def speaks(text):
        async def node(state):
            async for _ in GenericFakeChatModel(messages=iter([text])).astream("hi"):
                await asyncio.sleep(0.001)

        return node

    graph = StateGraph(MessagesState)
    for name in "a a a a a", "b b b b b":
        graph.add_node(name, speaks(name)).add_edge(START, name)
    turn = await turn_of_async(graph.compile().astream(ASKED, stream_mode="messages"), langchain_messages())
    assert sorted(contents(turn)) == [("text", "a a a a a"), ("text", "b b b b b")]


def in_graph(id, content, **more):
    return AIMessageChunk(content, id=id, **more), {"langgraph_checkpoint_ns": "node"}


def test_a_message_that_never_finishes_fails_the_turn_and_what_waits_is_limited():
    items = [in_graph("1", "Hel"), in_graph("2", "Hello", chunk_position="last")]
    assert "never finished" in fails_with(items, langchain_messages())
    assert "max_held" in fails_with([*items, *items[1:] * 9], langchain_messages(max_held=5000), LimitError)


def test_a_dropped_connection_does_not_look_whole(local):
    local.gives(answer({"content": "Hel"})[:1])
    source = model_at(local, require_finish_signal=True).stream("hi")
    turn = turn_of(source, langchain_messages(), raises=IncompleteStreamError)
    assert (turn.text, turn.stop_reason) == ("Hel", None)


@pytest.mark.parametrize(
    ("about", "reason"),
    [
        ({"finish_reason": "length"}, "max_tokens"),
        ({"finish_reason": "SAFETY"}, "refusal"),
        ({"stop_reason": "max_tokens"}, "max_tokens"),
        ({"stopReason": "guardrail_intervened"}, "refusal"),
        ({"done_reason": "stop"}, "end_turn"),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, "max_tokens"),
        ({"finish_reason": "MALFORMED_FUNCTION_CALL"}, None),
    ],
)
def test_each_integrations_stop_reason(about, reason):
    assert stop_reason_of([AIMessageChunk("a", response_metadata=about)], langchain_messages()) == reason


def test_whole_messages_are_read_as_objects_and_as_dicts():
    calls = [{"id": "a", "name": "f", "args": {"x": 1}}]
    asks = AIMessage("Hi", additional_kwargs={"reasoning_content": "hm"}, tool_calls=calls)
    messages = [HumanMessage("hi"), asks, ToolMessage([{"type": "text", "text": "A"}], tool_call_id="a")]
    blocks = [("thinking", "hm"), ("text", "Hi"), ("tool_use", '{"x":1}'), ("tool_result", "A")]
    for items in messages, [each.model_dump() for each in messages], list(map(message_to_dict, messages)):
        assert said(items, langchain_messages()) == blocks
    assert turn_of(asks, langchain_messages()).stop_reason == "tool_use"


def test_a_providers_own_blocks_are_read_through_langchains_translation():
    page = {"type": "web_search_result_location", "url": "https://example.com", "title": "T", "cited_text": "q"}
    blocks = [
        {"type": "thinking", "thinking": "hm", "index": 0},
        {"type": "thinking", "signature": "s", "index": 0},
        {"type": "server_tool_use", "id": "r", "name": "web_search", "input": {}, "index": 1},
        *({"type": "input_json_delta", "partial_json": piece, "index": 1} for piece in ('{"q":', "1}")),
        {"type": "web_search_tool_result", "tool_use_id": "r", "content": [], "index": 2},
        {"type": "text", "text": "Hi", "citations": [page], "index": 3},
    ]
    items = [AIMessageChunk([block], response_metadata={"model_provider": "anthropic"}) for block in blocks]
    items.append(AIMessageChunk([], chunk_position="last"))
    assert said(items, langchain_messages()) == [("thinking", "hm"), ("text", "Hi")]
    turn = turn_of(items, langchain_messages(rich=True))
    assert [(block.text, block.id) for block in turn.blocks] == [("hm", ""), ('{"q":1}', "r"), ("", "r"), ("Hi", "")]
    assert Citation("https://example.com", "T", "q") in turn.parts
    assert (ProviderData("signature", "s") in turn.parts, turn.tool_calls) == (True, [])


def test_rich_gives_each_kind_of_block():
    kinds = ["thinking", "server_tool_use", "server_tool_result", "text", "file", "tool_use", "tool_result", "text"]
    turn = turn_of(LANGCHAIN_RUN, langchain_messages(rich=True))
    assert ([block.type for block in turn.blocks], turn.stop_reason) == ([*kinds, "tool_use"], "tool_use")


def test_an_unknown_block_stands_between_the_texts_around_it():
    unknown = {"type": "chart", "points": [1]}
    content = [{"type": "text", "text": "A"}, unknown, {"type": "text", "text": "B"}]
    turn = turn_of([ai_chunk(content, response_metadata={"finish_reason": "stop"})], langchain_messages())
    assert [block.text for block in turn.blocks] == ["A", "B"]
    assert [(data.data, data.block) for data in turn.provider_data] == [(unknown, None)]


def test_a_gateways_native_reason_and_the_stop_sequence_are_read():
    failed = AIMessage("", response_metadata={"finish_reason": "stop", "native_finish_reason": "network_error"})
    with pytest.raises(ProviderError, match="network_error"):
        turn_of([failed], langchain_messages())
    stopped = AIMessage("a", response_metadata={"stop_reason": "stop_sequence", "stop_sequence": "END"})
    assert turn_of([stopped], langchain_messages()).provider_data == [ProviderData("stop_sequence", "END")]
