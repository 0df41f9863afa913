"""The recipes, as the guides have them, on input that is cut at every place."""

import ast
import json
from random import Random
from types import SimpleNamespace

import anthropic
import httpx
import httpx2
import nbformat
import openai
import pytest

from essessey_rx import *
from essessey_rx.aio import tool_rounds
from essessey_rx.gateway import read_request
from essessey_rx.testing import assert_marbles
from tests.docs.test_manual import EXAMPLE
from tests.formats.providers.items import chat
from tests.helpers import ROOT, SdkStream, contents, cut, failing, send
from tests.scripted_provider import sse


def definitions(code):
    """Its imports, constants, functions and classes."""
    return [
        node
        for node in ast.parse(code).body
        if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        or (isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).isupper())
    ]


def code_of(page):
    return "\n".join(code for _, code, _ in EXAMPLE.findall((ROOT / "docs/guides" / page).read_text()))


NAMES = {}
for page in "recipes.md", "recovery.md":
    exec(compile(ast.Module(definitions(code_of(page)), []), page, "exec"), NAMES)
recipes = SimpleNamespace(**NAMES)


def cuts(whole):
    yield list(whole)
    yield from ([whole[:at], whole[at:]] for at in range(len(whole) + 1))
    yield from (cut(whole, Random(seed)) for seed in range(20))


async def turn_of(pipeline):
    turns = []
    try:
        await (pipeline | blocks() | message() | to_turn(on_turn=turns.append))
    except Exception as error:
        assert turns[0].exception is error
    return turns[0]


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("Use sk-proj-a_1 or sk-2, asks sk", "Use *** or ***, asks sk"),
        ("鍵はsk-12です。ssk-sk-3\nsk-4", "鍵は***です。s***\n***"),
        ("sk- is a prefix\n", "sk- is a prefix\n"),
    ],
)
def test_a_key_is_redacted_wherever_it_is_cut(text, redacted):
    for pieces in cuts(text):
        assert "".join(chunk.text for chunk in pieces | rewrite(recipes.Redactor)) == redacted


def test_the_redactor_holds_back_only_what_may_be_a_key():
    assert_marbles(rewrite(recipes.Redactor), "今日は 晴れ s un 'sk-1' #", "今日は 晴れ - sun - ('***' #)")


def test_the_manual_and_the_notebook_have_this_same_redactor():
    def redactor(code):
        return [text for node in definitions(code) if "KEY" in (text := ast.unparse(node))]

    cells = nbformat.read(ROOT / "notebooks/3-your-own-operator.ipynb", as_version=4).cells
    notebook = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    assert redactor(code_of("testing.md")) == redactor(notebook) == redactor(code_of("recipes.md")) != []


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mr. Ito paid 3.50 at a.example. ", 'He said "Why?!" ', "Well... ", "A list:\n", "no end"],
        ["「本当？！」", "と聞いた。", "はい。"],  # noqa: RUF001
    ],
)
def test_sentences_are_the_same_wherever_they_are_cut(sentences):
    for pieces in cuts("".join(sentences)):
        assert [chunk.text for chunk in pieces | rewrite(recipes.Sentences)] == sentences


def test_a_sentence_goes_out_as_soon_as_it_is_whole():
    assert_marbles(rewrite(recipes.Sentences), "'Hi.' ' Go' ~hm |", "- 'Hi. ' (Go ~hm) |")


async def test_a_flagged_sentence_is_never_sent_and_the_source_is_closed(monkeypatch):
    async def is_flagged(text):
        return "forbidden" in text

    monkeypatch.setitem(NAMES, "is_flagged", is_flagged)
    for pieces in cuts("Fine. A forbidden word. More"):
        turn = await turn_of((source := SdkStream(pieces)) | rewrite(recipes.Sentences) | recipes.moderated)
        assert (turn.text, turn.stop_reason, source.closed) == ("Fine. ", "refusal", 1)


def test_the_last_sentence_is_checked_too_and_each_waits_for_its_check():
    moderate = rewrite(recipes.Sentences) | recipes.moderated
    assert_marbles(moderate, "'Hi. forb' - idden |", "- 'Hi. ' - - ($refusal |)", tick=0.01, exact=True)


async def test_a_check_that_fails_lets_nothing_through(monkeypatch):
    async def is_flagged(text):
        raise ConnectionError

    monkeypatch.setitem(NAMES, "is_flagged", is_flagged)
    turn = await turn_of(["Anything. "] | rewrite(recipes.Sentences) | recipes.moderated)
    assert (turn.text, type(turn.exception)) == ("", ConnectionError)


async def drafts_of(chunks):
    events = chunks | blocks() | recipes.with_drafts | message()
    return [(event.id, event.value) async for event in events if isinstance(event, DataPart)]


async def test_drafts_grow_to_the_arguments_wherever_they_are_cut():
    arguments = {"to": 'é "😀" \\', "count": -12.5, "tags": [True, {"a": None}]}
    for pieces in cuts(" " + json.dumps(arguments)):
        drafts = await drafts_of([ToolCallDelta(0, piece, "a", "f") for piece in pieces])
        assert drafts[-1][0] == "a" and drafts[-1][1]["to"] == arguments["to"]
        assert all(arguments["to"].startswith(draft.get("to", "")) for _, draft in drafts)


async def test_the_drafts_of_a_long_call_are_thinned():
    drafts = await drafts_of([ToolCallDelta(0, piece, "a", "f") for piece in ['{"x": "', *["word"] * 3000, '"}']])
    assert 12_000 < sum(len(draft["x"]) for _, draft in drafts) < 18 * 12_000


async def test_drafts_of_interleaved_calls_stay_apart_and_other_blocks_have_none():
    calls = [ToolCallDelta(0, '{"x": "1', "a", "f"), ToolCallDelta(1, '{"y": 2}', "b", "g"), ToolCallDelta(0, '"}')]
    assert dict(await drafts_of(["{}", *calls, ToolResult("a", "{}")])) == {"a": {"x": "1"}, "b": {"y": 2}}


CALL = '<tool_call>\n{"name": "f", "arguments": {"x": "a<b"}}\n</tool_call>'


def test_tagged_calls_are_found_wherever_they_are_cut():
    for pieces in cuts(f"1 < 2 <tool <{CALL}{CALL}after <to"):
        turn, _ = send([*pieces, Finish("end_turn")] | rewrite(recipes.ToolTags) | blocks() | message())
        call = ("tool_use", '{"x":"a<b"}')
        assert contents(turn) == [("text", "1 < 2 <tool <"), call, call, ("text", "after <to")]
        assert (len({call.id for call in turn.tool_calls}), turn.stop_reason) == (2, "tool_use")


@pytest.mark.parametrize(
    "text", [CALL[:-1], "</tool_call>", *(f"<tool_call>{each}</tool_call>" for each in ["{", "[]", "{}", '{"name":1}'])]
)
def test_a_malformed_call_stays_text(text):
    for pieces in cuts(text):
        assert contents(send(pieces | rewrite(recipes.ToolTags) | blocks())[0]) == [("text", text)]


def test_a_call_that_a_failure_cut_off_is_not_made():
    turn, _ = send(failing([CALL[:-3]], OSError()) | rewrite(recipes.ToolTags) | blocks() | message(), raises=OSError)
    assert turn.error and not turn.tool_calls


async def test_tool_rounds_runs_a_tagged_call():
    def ask(rounds):
        return [rounds[0].results[0].content if rounds else CALL, Finish("end_turn")] | rewrite(recipes.ToolTags)

    assert (await turn_of(tool_rounds(ask, {"f": lambda x: x.upper()}))).text == "A<B"


@pytest.mark.parametrize("is_in_call", [False, True])
async def test_the_gateway_goes_on_with_a_text_but_not_after_a_cut_call(is_in_call):
    first = {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{"}}]}
    answers, asked = [[chat(first if is_in_call else {"content": "One"})], [chat({"content": " two"}, "stop")]], []

    def provider(request):
        asked.append([message["role"] for message in json.loads(request.content)["messages"]])
        return httpx.Response(200, content=sse(answers.pop(0)).body)

    async def app(scope, receive, send):
        body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
        async with httpx.AsyncClient(transport=httpx.MockTransport(provider), base_url="http://127.0.0.1") as upstream:
            await (await recipes.serve(read_request(body, "openai-chat"), upstream))(scope, receive, send)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        body = (await client.post("http://127.0.0.1/")).content
    turn = await turn_of(body | decode_sse() | openai_chat())
    if is_in_call:
        assert (asked, type(turn.exception)) == ([["user"]], ProviderError)
    else:
        assert (asked, turn.text, turn.error) == ([["user"], ["user", "assistant", "user"]], "One two", None)


START = {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 9, "output_tokens": 1}}}
SPEAKS = [
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Half"}},
]
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


@pytest.mark.parametrize(
    ("status", "events", "text", "asked"),
    [
        (529, [], "Spare", ["claude"] * 3 + ["gpt"]),
        (200, [START, OVERLOADED], "Spare", ["claude"] * 3 + ["gpt"]),
        (200, [START], "Spare", ["claude"] * 3 + ["gpt"]),
        (200, [START, *SPEAKS, OVERLOADED], "Half", ["claude"]),
        (400, [], "", ["claude"]),
    ],
    ids=["refused", "fails in the stream", "dropped", "fails after content", "bad request"],
)
async def test_falling_back_between_the_real_sdks(status, events, text, asked, monkeypatch):
    requests = []
    monkeypatch.setattr("random.uniform", lambda *_: 0)  # no wait between tries

    def client(sdk, name, status, events):
        def respond(_):
            requests.append(name)
            return httpx2.Response(status, headers={"content-type": "text/event-stream"}, content=sse(events).body)

        http = httpx2.AsyncClient(transport=httpx2.MockTransport(respond))
        monkeypatch.setitem(NAMES, name, sdk(api_key="k", base_url="http://127.0.0.1", http_client=http, max_retries=0))

    client(anthropic.AsyncAnthropic, "claude", status, events)
    client(openai.AsyncOpenAI, "gpt", 200, [{"choices": [{"delta": {"content": "Spare"}, "finish_reason": "stop"}]}])
    turn = await turn_of(recipes.answer([recipes.User("Hi")]))
    assert (turn.text, requests, turn.error is None) == (text, asked, text == "Spare")
