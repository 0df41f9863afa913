"""Each whole answer goes back to its own provider as the raw stream had it, and is fit for every other."""

import json
from ast import literal_eval
from functools import partial

import pytest

from essessey_rx import *
from essessey_rx.aio import tool_rounds
from essessey_rx.chat import User, read_chat, to_messages
from tests.helpers import send

from .answers import CONTAINER, MADE, NAMED, WHOLE
from .histories import Redactor, history_of, turns_of
from .pages import DIALECTS, Talk, hold
from .raw import said_in_request, said_in_stream
from .stand_ins import FORMATS

each_answer = pytest.mark.parametrize("answer", WHOLE, ids=lambda answer: answer.name)
each_made_answer = pytest.mark.parametrize("answer", MADE, ids=lambda answer: answer.name)


def expected(answer, exact):
    said = said_in_stream(answer, exact)
    if answer.name == "openai-chat/deepseek-second-call-truncated":
        said[0]["tool_calls"][1] = (*said[0]["tool_calls"][1][:2], {}, None)
    if answer.name == "openai-chat/kimi-text-between-tools":  # a block of only white space is left out
        said[0]["content"] = said[0]["content"].removesuffix(" ")
    if answer.name == "openai-responses/copilot-rotating-ids":  # its reasoning is only an id, and was not stored
        text = said_in_stream(answer, exact=False)[1]["content"]
        return [{"type": "message", "role": "assistant", "phase": "final_answer", "content": text}]
    return said


def sent_back(ask, answer, history, exact):
    return said_in_request(answer.format, ask(answer.format, to_messages(history, answer.format)), exact)


def redacted(said):
    return literal_eval(repr(said).replace("secret", "***"))


def check_the_others(ask, answer, history):
    """They get the text and each call with its result, and nothing that was sealed."""
    turns = turns_of(answer, rich=False)
    calls = [call for turn in turns for call in turn.tool_calls]
    for format in FORMATS:
        if format != answer.format:
            said = said_in_request(format, ask(format, to_messages(history, format)), exact=False)
            texts = [each.get("text") or each.get("content") or "" for each in said]
            assert "".join(texts).split() == "".join(turn.text for turn in turns).split()
            ours = [each for each in said if {"input", "arguments", "functionCall"} & each.keys()]
            assert len(ours + [call for each in said for call in each.get("tool_calls", ())]) == len(calls)
            assert not any(
                f"'{name}" in str(said) for name in ("signature", "encrypted", "reasoning", "extra_", "thou")
            )


@each_answer
@pytest.mark.parametrize("rich", [False, True])
def test_directly_and_through_to_dict(ask, answer, rich):
    turns = turns_of(answer, rich)
    history = history_of(turns)
    assert sent_back(ask, answer, history, exact=True) == expected(answer, exact=True)
    check_the_others(ask, answer, history)
    stored = history_of([Turn.from_dict(json.loads(json.dumps(turn.to_dict()))) for turn in turns])
    for format in FORMATS:
        assert to_messages(stored, format) == to_messages(history, format)


@each_made_answer
@pytest.mark.parametrize("rich", [False, True])
def test_after_a_rewriter_the_text_is_what_the_client_saw(ask, answer, rich):
    history = history_of(turns_of(answer, rich, rewrite(Redactor)))
    assert sent_back(ask, answer, history, exact=False) == redacted(expected(answer, exact=False))


def test_thinking_goes_back_as_it_was_signed_whatever_a_rewriter_made_of_it(ask):
    class Shouting:
        write, flush = staticmethod(str.upper), staticmethod(str)

    answer = NAMED["anthropic/thinking-twice"]
    [turn] = turns_of(answer, True, rewrite(Shouting, takes=Thinking))
    assert turn.thinking == "ONE.TWO.THREE."
    assert sent_back(ask, answer, history_of([turn]), exact=True) == expected(answer, exact=True)


def rich_source(answer, number, _):
    return answer.source(number, rich=True)


def plain_source(answer, number, _):
    return answer.source(number, rich=False)


def rewritten_source(answer, number, _):
    return answer.source(number, rich=True) | rewrite(Redactor)


def talk_of(answer, source):
    """The client answers the calls, and posts after each response."""
    steps = [("say", "Hi")]
    for number, turn in enumerate(turns := turns_of(answer, rich=False), 1):
        goes_on = turn.tool_calls or number < len(turns)
        steps += [("answer", {"output": "18 C"}), ("go",)] if goes_on else [("say", "Go on")]
    return Talk(steps, [partial(source, answer, number) for number in range(len(turns))])


@pytest.fixture(scope="module", params=DIALECTS)
def posted(request):
    cases = [(answer, source) for source in (rich_source, plain_source) for answer in WHOLE]
    cases += [(answer, rewritten_source) for answer in MADE]
    talks = hold(request.param, [talk_of(*case) for case in cases])
    return DIALECTS[request.param], {(a.name, source): talk for (a, source), talk in zip(cases, talks, strict=True)}


def as_a_client_keeps_it(answer, dialect):
    said = expected(answer, exact=False)
    if dialect == "ag-ui" and answer.name == "gemini/generated-image":  # this client keeps no file
        return [said[0] | {"text": "A secret cat:There."}]
    if dialect == "ag-ui" and answer.name == "openai-responses/generated-image":
        return [{"type": "message", "role": "assistant", "content": "A secret cat."}]
    return said


@each_answer
def test_through_a_real_client(ask, answer, posted):
    dialect, talks = posted
    history = talks[answer.name, rich_source].chats[-1].history
    assert sent_back(ask, answer, history, exact=False) == as_a_client_keeps_it(answer, dialect)
    check_the_others(ask, answer, history)


@each_answer
def test_through_a_real_client_without_rich_the_request_is_still_allowed(ask, answer, posted):
    history = posted[1][answer.name, plain_source].chats[-1].history
    check_the_others(ask, answer, history)
    ask(answer.format, to_messages(history, answer.format))


@each_made_answer
def test_a_client_never_has_the_text_as_it_was_before_a_rewriter(ask, answer, posted):
    dialect, talks = posted
    talk = talks[answer.name, rewritten_source]
    assert b"sec" not in talk.bodies[-1] and "sec" not in json.dumps(talk.messages)
    said = sent_back(ask, answer, talk.chats[-1].history, exact=False)
    assert said == redacted(as_a_client_keeps_it(answer, dialect))


@each_made_answer
@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_nor_is_it_on_the_wire_or_in_the_messages_after_a_reload(answer, dialect):
    for number in range(len(answer.responses)):
        turn, events = send(rewritten_source(answer, number, None) | blocks() | message(), dialect)
        assert not any(b"sec" in event.data for event in events)
        assert "sec" not in json.dumps(to_messages([turn], dialect))


def test_the_container_is_within_reach(posted):
    answer = NAMED["anthropic/caller-and-container"]
    for turn in turns_of(answer, rich=False)[0], posted[1][answer.name, rich_source].chats[1].history[1]:
        assert [data.data for data in turn.provider_data if data.kind == "container"] == [CONTAINER]


@pytest.mark.parametrize("client", DIALECTS)
def test_through_tool_rounds_and_a_real_client(ask, client):
    def source(answer, _):
        def respond(rounds):
            return answer.source(len(rounds), rich=True)

        return tool_rounds(respond, dict.fromkeys(["weather", "mcp.weather"], lambda **_: "18 C"))

    answers = [answer for answer in MADE if len(answer.responses) > 1]
    talks = hold(client, [Talk([("say", "Hi"), ("say", "Go on")], [partial(source, answer)]) for answer in answers])
    for answer, talk in zip(answers, talks, strict=True):
        assert sent_back(ask, answer, talk.chats[-1].history, exact=False) == expected(answer, exact=False)


@pytest.mark.parametrize("client", DIALECTS)
def test_through_a_real_client_after_a_reload(ask, client):
    dialect = DIALECTS[client]
    stored = [to_messages(history_of(turns_of(answer, rich=True)), dialect) for answer in WHOLE]
    talks = hold(client, [Talk([("load", messages), ("say", "More")], []) for messages in stored])
    for answer, talk in zip(WHOLE, talks, strict=True):
        history = talk.chats[0].history
        assert sent_back(ask, answer, history, exact=False) == as_a_client_keeps_it(answer, dialect), answer.name
        assert history[-1] == User("More")
        # Stored and read on every request, it neither grows nor changes.
        again = to_messages(history, dialect)
        assert to_messages(read_chat({"messages": again}, dialect).history, dialect) == again, answer.name
