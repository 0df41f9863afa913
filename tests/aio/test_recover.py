"""`recover`, on chunks. test_recover_recordings.py has it with real SDKs and clients."""

import asyncio

import pytest

from essessey_rx import *
from essessey_rx.aio import fallback, recover, tool_rounds
from essessey_rx.chat import User, to_messages
from essessey_rx.extend import Provider
from essessey_rx.testing import assert_marbles, cold
from tests.aio.test_transient import limited
from tests.chat.answers import Answer, chat, chat_call, claude, sealed, use
from tests.chat.models import MODELS, chunks_of
from tests.chat.raw import issued_in
from tests.chat.rules import RULES
from tests.engine.test_endings import in_asyncio_timeout
from tests.helpers import GatedSink, SdkStream, contents, failing, until

CUT = ConnectionResetError()


def check(first, second, output, subscription=None, error=CUT, **settings):
    def operator(first, second):
        return first | recover(lambda *_: second, **settings)

    sources = {"first": cold(first, error=error), "second": second if not isinstance(second, str) else cold(second)}
    assert_marbles(operator, sources, output, subscription, error=error)


def run(source):
    return source | blocks() | message() | to_turn()


def test_an_answer_that_does_not_fail_passes_unchanged():
    check("~hm 'a ' @a:f:'{}' $tool_use:3 |", cold("x |", "-"), "~hm 'a ' @a:f:'{}' $tool_use:3 |")


def test_the_next_source_goes_on_where_the_first_broke_off():
    check("a b #", cold("- c |", "-- ^ - !"), "a b - c |")


def test_it_gives_up_after_its_attempts():
    check("a #", cold("- b #", "- ^ - (! ^) - !", error=CUT), "a - b - b #")
    check("a #", cold("b |", "-"), "a #", attempts=0)


def test_a_failure_that_would_come_again_is_passed_on():
    check("a #", cold("b |", "-"), "a #", error=KeyError())
    check("a #", "- b |", "a - b |", error=KeyError(), when=None)


def test_it_waits_as_long_as_the_provider_asks_unless_that_is_over_a_minute():
    check("a #", cold("b |", "---- ^ !"), "a --- b |", error=limited("3"))
    check("a #", cold("b |", "-"), "a #", error=limited("61"))


def test_a_stop_during_the_wait_asks_nobody():
    check("a #", cold("b |", "-"), "a", "^ - !", error=limited("3"))


def test_a_cut_call_is_called_off():
    off = ToolCallDelta(0, id="a", incomplete=True)
    sources = {"first": cold("+0:'{':a:f #", error=CUT), "second": cold("- +0:'{}':b:f |")}
    assert_marbles(
        lambda first, second: first | recover(lambda *_: second),
        sources,
        "+0:'{':a:f off +0:'{}':b:f |",
        values={"off": off},
    )


def test_a_whole_call_ends_the_response_so_that_it_is_not_made_twice():
    check("@a:f:'{}' #", cold("@b:f:'{}' |", "-"), "@a:f:'{}' ($tool_use |)")


def test_cut_thinking_ends_its_block():
    check("~a #", "- ~b |", "~a ; ~b |")


def test_a_failure_after_a_finish_is_passed_on_since_more_may_have_been_due():
    check("a $end_turn #", cold("b |", "-"), "a $end_turn #")


@pytest.mark.parametrize(
    ("said", "rest", "text"),
    [
        ("One ", [" two"], "One two"),
        ("One ", ["two"], "One two"),
        ("One", [" two"], "One two"),
        ("One\n\n", ["\n", "\ntwo"], "One\n\ntwo"),
        ("One\n", ["\n\ntwo"], "One\n\ntwo"),
        ("One\n\n", ["\ntwo"], "One\n\n\ntwo"),
        ("One  ", [" "], "One   "),
    ],
)
async def test_white_space_that_a_prefill_lost_is_not_doubled(said, rest, text):
    assert contents(await run(failing([said], CUT) | recover(lambda *_: rest))) == [("text", text)]


async def test_nor_is_it_if_the_break_came_in_later_thinking():
    assert (await run(failing(["One\n", Thinking("So")], CUT) | recover(lambda *_: ["\ntwo"]))).text == "One\ntwo"


async def test_again_gets_all_that_was_said_and_may_be_async(logs):
    asked, errors = [], [ConnectionError("SECRET"), BrokenPipeError()]

    async def again(turn, error):
        asked.append((turn.thinking, turn.text, turn.stop_reason, error))
        return failing(["b"], errors[1]) if len(asked) == 1 else ["c"]

    turn = await run(failing([Thinking("hm"), "a"], errors[0]) | recover(again))
    assert asked == [("hm", "a", None, errors[0]), ("hm", "ab", None, errors[1])]
    assert (contents(turn), turn.error, turn.stop_reason) == ([("thinking", "hm"), ("text", "abc")], None, "end_turn")
    assert [line["error_type"] for line in logs if line["log_level"] == "warning"] == [
        "ConnectionError",
        "BrokenPipeError",
    ]
    assert "SECRET" not in repr(logs)


async def test_a_mistake_in_again_fails_the_message_and_keeps_what_was_said():
    running = run(failing(["a"], CUT) | recover(lambda turn, _: {}[turn.text]))
    with pytest.raises(KeyError) as caught:
        await running
    assert caught.value.__notes__ == ["Earlier tries failed with ConnectionResetError."]
    assert (running.turn.text, running.turn.error) == ("a", "The response could not be completed.")


def broken(format, answer, items):
    return failing(MODELS[format][0](answer)[:items], CUT) | MODELS[format][1](rich=True)


async def test_each_response_has_its_usage():
    first = failing(["a", Finish(None, 1, 9, usage=TokenUsage(9, 1, model="one", partial=True))], CUT)
    second = ["b", Finish("end_turn", 5, 12, usage=TokenUsage(12, 5, model="two"))]
    turn = await run(first | recover(lambda *_: second))
    assert turn.usages == [TokenUsage(9, 1, model="one", partial=True), TokenUsage(12, 5, model="two")]
    assert (turn.input_tokens, turn.output_tokens, turn.model, turn.usage.partial) == (21, 6, "two", True)


async def test_counts_with_no_usage_are_summed():
    first, second = failing(["a", Finish(None, 1, 9)], CUT), ["b", Finish("max_tokens", 5, 12)]
    turn = await run(first | recover(lambda *_: second))
    assert (turn.input_tokens, turn.output_tokens, turn.stop_reason) == (21, 6, "max_tokens")


async def test_braces_that_only_open_a_call_do_not_run_it():
    ran = []
    first = failing([ToolCallDelta(0, "{}", "a", "f")], CUT) | recover(lambda *_: [ToolCall("b", "f", {"n": 1})])
    await run(tool_rounds(lambda rounds: ["Done."] if rounds else first, {"f": lambda n=0: ran.append(n)}))
    assert ran == [1]


async def test_around_tool_rounds_a_call_that_nothing_will_answer_fails_the_message():
    def ask(_):
        return failing([ToolCall("a", "f", {"n": 1})], CUT)

    with pytest.raises(ConnectionResetError):
        await run(tool_rounds(ask, {"f": list}) | recover(lambda *_: ["Never."]))


@pytest.mark.parametrize(("items", "kept"), [(1, ["sealed"]), (3, ["sealed"]), (7, ["first"])])
async def test_claudes_next_thinking_is_sent_back_only_if_it_will_follow_what_it_followed(items, kept):
    first = broken("anthropic", [("thinking", "Hm.", "first"), ("text", "One")], items)
    second = chunks_of("anthropic", [("thinking", "So.", "sealed"), ("text", " two")])
    turn = await run(first | recover(lambda *_: second))
    _, answer = to_messages([User("Hi"), turn], "anthropic")
    assert [block["signature"] for block in answer["content"] if block["type"] == "thinking"] == kept


async def test_a_timeout_in_the_source_is_recovered_from_though_it_falls_during_a_send():
    expire, sink = [], GatedSink(free=3)
    running = (
        in_asyncio_timeout(expire.append) | recover(lambda *_: ["!"]) | blocks() | message() | to_sink(Publisher(sink))
    )
    await until(lambda: len(sink.events) >= 3)
    expire[0]()
    await asyncio.sleep(0.01)
    sink.gate.set()
    assert (await running).text.endswith("!")


@pytest.mark.parametrize("format", MODELS)
async def test_a_response_that_has_given_its_stop_reason_is_whole(format):
    turn = await run(broken(format, [("text", "Done.")], None) | recover(lambda *_: [" More."]))
    assert (turn.text, turn.stop_reason) == ("Done.", "end_turn")


@pytest.mark.parametrize(
    ("items", "operator"),
    [
        (claude("No.", use("a"), reason="refusal"), anthropic_messages()),
        (chat({"refusal": "No."}, chat_call(0, "a")), openai_chat()),
    ],
)
async def test_a_refusal_stays_one_and_its_call_is_not_run(items, operator):
    ran, source = [], failing(items, CUT) | operator | recover(lambda *_: [" More."])
    turn = await run(tool_rounds(lambda _: source, {"weather": lambda **_: ran.append(1)}))
    assert (turn.text, turn.stop_reason, ran) == ("No.", "refusal", [])


async def test_a_reader_with_no_sign_of_finishing_is_not_believed_to_have_finished():
    class Words(Provider):
        name, stop_reason, recognises = "endless words", "end_turn", classmethod(lambda *_: True)

        def on_item(self, item):
            self.send(Text(item["word"]))

    assert (await run(failing([{"word": "a"}], CUT) | Words.operator() | recover(lambda *_: ["b"]))).text == "ab"


@pytest.mark.parametrize("format", MODELS)
async def test_thinking_does_not_split_a_text_that_goes_on(format):
    answer = [("thinking", "Go on.", sealed("s")), ("text", "34."), ("call", "a", "f", "{}")]
    second = chunks_of(format, answer)
    turn = await run(failing(["Key 12"], CUT) | recover(lambda *_: second))
    assert contents(turn) == [("text", "Key 1234."), ("tool_use", "{}")]
    issued = issued_in([Answer("", format, [MODELS[format][0](answer)])])
    messages = to_messages([User("Hi"), turn, User("And?")], format)
    assert [name for name, holds in RULES.get(format, {}).items() if not holds(messages, issued)] == []


async def test_a_request_that_again_makes_itself_may_fail_too():
    results = [ConnectionRefusedError(), ["b"]]

    async def again(*_):
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    assert (await run(failing(["a"], CUT) | recover(again))).text == "ab"


async def test_the_model_of_a_stopped_turn_is_the_one_that_spoke_last():
    second = SdkStream([chat({"content": " END"})[0] | {"model": "gpt"}]) | openai_chat()
    turn = await run(broken("anthropic", [("text", "One")], 3) | recover(lambda *_: second) | stop_at("END"))
    assert [usage.model for usage in turn.usages][-1] == turn.model == "gpt"


async def test_it_follows_fallback():
    first = fallback(failing([], CUT), failing(["a"], CUT))
    assert (await run(first | recover(lambda *_: fallback(failing([], CUT), ["b"])))).text == "ab"


async def test_a_stop_closes_the_source_that_goes_on():
    second = SdkStream(["b"])
    running = run(failing(["a"], CUT) | recover(lambda *_: second))
    await until(lambda: running.turn.text == "ab")
    running.dispose()
    await until(lambda: second.closed)
    await until(lambda: asyncio.all_tasks() == {asyncio.current_task()})


async def test_mistakes_are_named():
    for arguments, words in [({"again": []}, "again"), ({"attempts": -1}, "attempts"), ({"when": OSError}, "when")]:
        with pytest.raises(PipelineError, match=words):
            recover(**{"again": print} | arguments)
    for source in ["a"] | blocks() | recover(print), failing([], CUT) | recover(lambda *_: [{"choices": []}]):
        with pytest.raises(PipelineError, match="after your provider's operator and before blocks"):
            await (source | to_turn())
