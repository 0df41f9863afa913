"""A tool that ran is on the Turn, whatever operators follow and however the run ends."""

import asyncio
import json
from contextlib import aclosing, suppress
from dataclasses import replace

import pytest
import reactivex as rx
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx._marbles.clock import run_virtually
from essessey_rx.aio import Tool, fallback, merge_chunks, paced, race, tool_rounds
from essessey_rx.chat import User, to_messages
from essessey_rx.web import SSEResponse
from tests.chat.models import MODELS, chunks_of
from tests.formats.providers.items import gem
from tests.helpers import SdkStream, contents, stream, until

PAY = ToolCall("a", "pay", '{"amount":5}')
PAID = [("tool_use", "a", PAY.arguments), ("tool_result", "a", "paid")]


class Slow:
    async def write(self, text):
        await asyncio.sleep(0.01)
        return text

    def flush(self):
        return ""


async def passing(chunks):
    async for chunk in chunks:
        yield chunk


def paying(*calls, result="paid", then=SdkStream, before="word " * 300):
    """The second round hangs, unless `then` gives another."""

    async def ask(rounds):
        return ([] if then is None else then([])) if rounds else [before, *(calls or [PAY])]

    async def pay(amount):
        await asyncio.sleep(60 * (amount > 100))
        return result if amount else 1 / 0

    return tool_rounds(ask, {"pay": pay})


def tools_of(turn):
    assert [block.index for block in turn.blocks] == list(range(turn.next_index))
    assert Turn.from_dict(json.loads(json.dumps(turn.to_dict()))) == turn
    return [(block.type, block.id, block.text) for block in turn.blocks if block.id]


def ended(source, ending="stop_on"):
    """The Turn of a run that ends after half a second."""

    async def fail():
        await asyncio.sleep(0.5)
        raise OSError

    async def main(_):
        turns = []
        stopper = {
            "stop_on": lambda: stop_on(rx.timer(0.5), "mine"),
            "take_until": lambda: ops.take_until(rx.timer(0.5)),
            "failure": lambda: stop_on(fail()),
        }.get(ending, lambda: ops.map(lambda chunk: chunk))
        pipeline = source | stopper() | blocks() | message()
        with suppress(OSError):  # TimeoutError is one
            async with asyncio.timeout(0.75):
                if ending != "frames":
                    return await (pipeline | to_turn(on_turn=turns.append))
                async with aclosing(aiter(pipeline | encode_sse(on_turn=turns.append))) as frames:
                    async for _ in frames:
                        pass
        return turns[0]

    return run_virtually(main)


BUFFERS = {
    "smooth": smooth(),
    "merge_chunks": lambda source: merge_chunks(SdkStream(["First."]), source),
    "delay": lambda source: source | ops.delay(9),
    "many": lambda source: race(fallback(passing(source))) | smooth() | coalesce(9) | rewrite(Slow) | paced(),
}


@pytest.mark.parametrize("buffer", BUFFERS.values(), ids=BUFFERS)
@pytest.mark.parametrize("ending", ["stop_on", "take_until", "failure", "cancel", "frames"])
def test_a_call_and_its_result_that_were_still_buffered(buffer, ending):
    assert tools_of(ended(buffer(paying()), ending)) == PAID


@pytest.mark.parametrize("ending", ["stop_on", "take_until", "failure", "cancel"])
def test_though_the_rounds_were_over(ending):
    assert tools_of(ended(paying(then=None) | smooth(), ending)) == PAID


def test_behind_a_stop_sequence():
    turn = ended(paying(before="a b END " + "word " * 300, then=None) | smooth() | stop_at("END"))
    assert (turn.text, turn.stop_reason, tools_of(turn)) == ("a b ", "stop_sequence", PAID)


@pytest.mark.parametrize("ending", ["stop_on", "failure", "cancel"])
def test_a_quick_result_that_waits_behind_a_slow_one(ending):
    turn = ended(paying(ToolCall("slow", "pay", '{"amount":500}'), PAY), ending)
    assert tools_of(turn) == [("tool_use", "slow", '{"amount":500}'), *PAID]
    results = [each["content"] for each in to_messages([turn, User("And?")], "openai-chat") if each["role"] == "tool"]
    assert results == ["This call has no result. It may not have run.", "paid"]


@pytest.mark.parametrize("pause", [0.11, 0.13, 0.2, 0.3])
def test_a_call_that_the_ending_cuts_is_made_whole_and_is_there_once(pause):
    turn = ended(paying(before="Hi") | smooth() | paced(pause))
    assert (tools_of(turn), turn.tool_calls) == (PAID, [PAY])


@pytest.mark.parametrize("late", [0, 1])
def test_merged_calls_with_one_id_keep_their_own_results(late):
    loops = [paying(result="first", before=""), paying(result="second", before="")]
    loops[late] = loops[late] | ops.delay(0.1)
    results = [(id, text) for type, id, text in tools_of(ended(merge_chunks(*loops))) if type == "tool_result"]
    assert results == list(zip(["a", "a_2"], ["second", "first"][:: 1 if late == 0 else -1], strict=True))


def test_the_model_is_told_of_a_failure_again_and_the_client_is_not():
    turn = ended(paying(ToolCall("a", "pay", {"amount": 0})) | smooth())
    assert "division by zero" in json.dumps(to_messages([turn], "openai-chat"))
    assert "division by zero" not in json.dumps(to_messages([turn], "vercel"))


def test_a_call_that_an_operator_renamed_is_there_once():
    rename = ops.map(lambda chunk: replace(chunk, id="mine") if getattr(chunk, "id", None) else chunk)
    assert [type for type, _, _ in tools_of(ended(paying() | rename))] == ["tool_use", "tool_result"]


def test_what_an_operator_changed_stays_changed_and_what_it_dropped_from_a_whole_answer_stays_out():
    redact = ops.map(lambda chunk: replace(chunk, content="***") if isinstance(chunk, ToolResult) else chunk)
    assert tools_of(ended(paying() | redact))[1:] == [("tool_result", "a", "***")]
    only_text = ops.filter(lambda chunk: isinstance(chunk, str))
    assert contents(ended(paying(before="Hi", then=None) | only_text)) == [("text", "Hi")]


@pytest.mark.parametrize("format", MODELS)
def test_a_call_that_was_still_buffered_keeps_its_servers_id(format):
    id = "functions.pay:0"

    def ask(rounds):
        return SdkStream([]) if rounds else chunks_of(format, [("text", "word " * 300), ("call", id, "pay", "{}")])

    turn = ended(tool_rounds(ask, {"pay": lambda: "paid"}) | smooth())
    request = json.dumps(to_messages([User("Go"), turn], format))
    assert id in request and "fc_" not in request  # Responses refuses an item's id without its reasoning


def test_and_its_signature():
    parts = [{"text": "word " * 300}, {"functionCall": {"name": "pay", "args": {}}, "thoughtSignature": "U0lH"}]

    def ask(rounds):
        return SdkStream([]) if rounds else [gem(*parts, reason="STOP")] | gemini()

    turn = ended(tool_rounds(ask, {"pay": lambda: "paid"}) | smooth())
    assert to_messages([turn], "gemini")[0]["parts"][-1] == parts[-1]


@pytest.mark.parametrize("dialect", ["openai-chat", "anthropic"])
@pytest.mark.parametrize("reason", ["max_tokens", "refusal", None])
async def test_a_client_is_not_handed_a_call_that_the_server_has_not_run(dialect, reason):
    tools = {"pay": lambda amount: "paid", "locate": Tool(client=True)}
    source = tool_rounds(lambda _: [RichOutput(), PAY, ToolCall("b", "locate", "{}"), "END", Finish(reason)], tools)
    source = source if reason else source | ops.take_while(lambda chunk: "END" not in str(chunk))
    await (source | blocks() | message() | to_sink(Publisher(sink := MemorySink(), dialect=dialect)))
    to_run = [each.data for each in sink.events if b'"tool_calls":' in each.data or each.event == "content_block_start"]
    assert (sum(b'"pay"' in data for data in to_run), sum(b'"locate"' in data for data in to_run)) == (0, 1)


def test_the_rounds_inside_a_tool_are_not_on_it():
    async def delegate():
        async for _ in paying():
            pass

    async def ask(rounds):
        return [ToolCall("d", "delegate")]

    assert tools_of(ended(tool_rounds(ask, {"delegate": delegate}))) == [("tool_use", "d", "{}")]


async def test_a_client_that_hangs_up():
    asked_again, turns, sent = [], [], []

    async def receive():
        await until(lambda: asked_again)
        return {"type": "http.disconnect"}

    async def send(event):
        sent.append(event)

    source = paying(then=lambda _: asked_again.append(1) or stream(["late"], 60)) | smooth() | blocks() | message()
    await SSEResponse(source, on_turn=turns.append)({"type": "http", "method": "POST"}, receive, send)
    assert tools_of(turns[0]) == PAID
    assert "paid" not in repr(sent)
