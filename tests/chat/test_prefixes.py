"""Each request begins with the one before it, or has left out the thinking that was bound to what changed."""

import asyncio
import json
import re
from dataclasses import replace
from datetime import date
from itertools import count, pairwise
from random import Random

import pytest
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx.aio import Tool, tool_rounds
from essessey_rx.chat import Chat, User, read_chat, to_messages
from essessey_rx.extend import Dialect

from .answers import claude
from .models import CLAUDE_FORMATS, MODELS, chunks_of
from .pages import DIALECTS, Talk, hold

SEEDS = range(12)
VALUES = [
    {"celsius": 18.0},
    {"2": 1, "1": [1e-7, -0.0, 1e22]},
    {"id": 2**63 + 1},
    {"__proto__": {"a": 1}},
    {"$ref": "#/a", "é": "🚀"},
    json.loads("[" * 207 + "]" * 207),
    {"09": 9, "10": 10, "4294967295": 0, "11": 11},
    date(2026, 1, 2),
    ToolResult("", {"code": 1.0}, True),
    "",
    "plain",
    None,
]
ARGUMENTS = ['{"n": %d}', '{"n":%d,"x":2.0}', '{"n":%d,"7":1,"x":12345678901234567890}', '{"09":1,"10":2,"n":%d}']
IDS = ["call_0", "call_0", "functions.f:{}", "toolu_{}", "call_{}__thought__" + "c2lnbmVk" * 12]
TOLD, SHOWN = "ValueError: no such city", "The tool failed with ValueError."


def fail(**_):
    raise ValueError("no such city")


TOOLS = {
    "value": lambda n, **_: VALUES[n],
    "fail": fail,
    "allowed": Tool(lambda n, **_: VALUES[n], approval=True),
    "allowed_to_fail": Tool(fail, approval=True),
    "denied": Tool(fail, approval=True),
    "locate": Tool(client=True),
}
VERDICTS = {
    "allowed": {"approved": True},
    "allowed_to_fail": {"approved": True},
    "denied": {"approved": False, "reason": "No."},
}


def hide(text):
    return text.replace("!", "?")


class Hider:
    write, flush = staticmethod(hide), staticmethod(str)


REWRITERS = [
    rewrite(Hider),
    block_operator(Hider),
    rewrite(Hider, takes=Thinking),
    ops.map(lambda chunk: Text(hide(chunk.text)) if isinstance(chunk, Text) else chunk),
]


class Conversation:
    """A random script: the user's steps, as clients/talk.js takes them, and the model's answers in order."""

    def __init__(self, format, seed):
        self.format, self._random, self._numbers = format, Random(f"{format} {seed}"), count()
        self.rewriter = self._random.choice([None, None, None, *REWRITERS])
        self.steps, self.answers, self.requests = [], [], []
        self.stop = asyncio.Event()  # for a run with no client
        for _ in range(self._random.randint(2, 3)):
            self._add_turn()
        self.steps.append(("say", "Bye"))
        self.answers.append([("text", "Bye.")])

    def _add_turn(self):
        steps, random = [("say", "Go")], self._random
        for _ in range(random.randrange(4)):
            names = random.choices([*TOOLS], [5, 2, 1, 1, 1, 1], k=random.randint(1, 3))
            style = random.choice(IDS)
            ids = [style.format(next(self._numbers)) if n == 0 or "{" in style else f"call_{n}" for n in range(3)]
            texts = [random.choice(ARGUMENTS) % random.randrange(len(VALUES)) for _ in names]
            self.answers.append(self._words() + [("call", *call) for call in zip(ids, names, texts, strict=False)])
            verdicts = [VERDICTS[name] for name in names if name in VERDICTS]
            if verdicts or "locate" in names:
                steps += [("approve", verdicts), ("answer", {"output": "Oslo"}), ("go",)]
        last = [*self._words()[:1], ("text", "Done.")] if random.random() < 0.7 else None
        if last is None:
            last = [("text", f"Halt{next(self._numbers)}.")]
            steps.insert(-1, ("stopAt", last[0][1]))
        self.answers.append([each for each in last if each[0] == "thinking" or each is last[-1]])
        self.steps += steps

    def _words(self):
        random, signature = self._random, f"sign{next(self._numbers):04}"
        thinking = [("thinking", random.choice(["Hm.", "A thought!", ""]), signature)]
        return thinking * (random.random() < 0.8) + random.choice([[], [("text", "So.")], [("text", "It is secret!")]])

    def answer(self, chat):
        async def ask(rounds):
            self.requests.append(to_messages([*chat.history, *rounds], self.format))
            answer = self.answers[len(self.requests) - 1]
            for chunk in chunks_of(self.format, answer):
                yield chunk
                if isinstance(chunk, Text) and chunk.text.endswith(".") and answer[-1][1].startswith("Halt"):
                    self.stop.set()
                    await asyncio.Event().wait()

        source = tool_rounds(ask, TOOLS, resume=chat, secret="s")
        return source | self.rewriter if self.rewriter else source

    async def hold_on_the_server(self):
        """The server keeps each Turn as JSON."""
        history = []
        for name, *given in self.steps:
            if name == "say":
                history.append(User(*given))
            elif name == "approve":
                asked = [part for part in history[-1].parts if isinstance(part, Approval) and part.approved is None]
                history[-1].parts += [replace(note, **each) for note, each in zip(asked, *given, strict=True)]
            elif name == "answer":
                last = history[-1]
                for call in last.tool_calls:
                    if call.name == "locate":
                        last.blocks.append(Block(1000 + len(last.blocks), "tool_result", "Oslo", call.id))
            if name in ("say", "go"):
                self.stop.clear()
                source = self.answer(Chat(history=history.copy())) | stop_on(self.stop)
                turn = await (source | blocks() | message() | to_turn())
                history.append(Turn.from_dict(json.loads(json.dumps(turn.to_dict()))))


def pieces(request):
    """A provider compares block by block, so a message may grow at its end."""
    for message in request:
        content = message.get("content")
        several = isinstance(content, list) and message.keys() == {"role", "content"}
        yield from ([message["role"], block] for block in content) if several else [message]


def as_text(request):
    return json.dumps([*pieces(request)])[:-1]


def without_changes(request, format):
    """As if the model had always been given what the client was shown, and Claude's thinking never."""
    if format in CLAUDE_FORMATS:
        request = json.loads(json.dumps(request))
        for message in request:
            message.pop("reasoning_details", None)
            if isinstance(message["content"], list):
                message["content"] = [block for block in message["content"] if '"signature"' not in json.dumps(block)]
    return hide(as_text(request)).replace(TOLD, SHOWN)


def check(conversation, *, has_client):
    format, answers, requests = conversation.format, conversation.answers, conversation.requests
    assert len(requests) == len(answers)
    signed = {each[2]: (at, each[1]) for at, answer in enumerate(answers) for each in answer if each[0] == "thinking"}
    if format in CLAUDE_FORMATS:
        for request in map(as_text, requests):
            for signature in re.findall(r"sign\d{4}", request):
                at, thinking = signed[signature]
                assert request.startswith(before := as_text(requests[at]))
                assert thinking in request[len(before) : request.index(signature)]
    for earlier, later in pairwise(requests):
        assert without_changes(later, format).startswith(without_changes(earlier, format))
    was_rewritten = conversation.rewriter and "!" in str(answers)
    if not (was_rewritten or (has_client and TOLD in str(requests))):
        for earlier, later in pairwise(map(as_text, requests)):
            assert later.startswith(earlier)
        assert format == "ollama" or re.findall(r"sign\d{4}", as_text(requests[-1])) == [*signed]


@pytest.mark.parametrize("format", MODELS)
@pytest.mark.parametrize("seed", SEEDS)
async def test_through_to_dict(format, seed):
    await (conversation := Conversation(format, seed)).hold_on_the_server()
    check(conversation, has_client=False)


@pytest.mark.parametrize("client", DIALECTS)
def test_through_a_real_client(client):
    conversations = [Conversation(format, seed) for format in MODELS for seed in SEEDS]
    talks = hold(client, [Talk(each.steps, [each.answer] * len(each.steps)) for each in conversations])
    for conversation, talk in zip(conversations, talks, strict=True):
        check(conversation, has_client=True)
        assert "no such city" not in json.dumps(talk.messages)


async def two_rounds(tool, *operators, format="anthropic"):
    """The turn, and the second request."""
    answers = [
        [("thinking", "Hm.", "sign0001"), ("text", "It is secret!"), ("call", "a", "look", "{}")],
        [("thinking", "So.", "sign0002"), ("text", "Done.")],
    ]
    requests = []

    def ask(rounds):
        requests.append(to_messages([User("Go"), *rounds], format))
        return chunks_of(format, answers[len(rounds)])

    source = tool_rounds(ask, {"look": tool})
    for operator in operators:
        source = source | operator
    return await (source | blocks() | message() | to_turn()), requests[1]


def signatures(history, format="anthropic"):
    return re.findall(r"sign\d{4}", json.dumps(to_messages([User("Go"), *history, User("More")], format)))


def reloaded(turn, dialect):
    return read_chat({"messages": to_messages([turn], dialect)}, dialect).history


@pytest.mark.parametrize("format", [name for name in MODELS if name != "ollama"])
async def test_only_the_thinking_that_is_bound_to_a_change_is_left_out(format):
    turn, _ = await two_rounds(lambda: "ok", rewrite(Hider), format=format)
    assert signatures([turn], format) == ["sign0001", *([] if format in CLAUDE_FORMATS else ["sign0002"])]


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
async def test_what_the_model_was_told_of_an_exception_is_on_the_turn_alone(dialect):
    turn, request = await two_rounds(fail)
    assert to_messages([User("Go"), Turn.from_dict(turn.to_dict())], "anthropic")[:3] == request
    assert TOLD in str(request) and "no such city" not in str(to_messages([turn], dialect))
    assert signatures(reloaded(turn, dialect)) == ["sign0001"]


async def test_nor_does_a_dialect_of_your_own_get_it():
    notes = []
    methods = dict.fromkeys(Dialect.__abstractmethods__, lambda self, event: None)
    dialect = type("Forwarding", (Dialect,), methods | {"name": "forwarding", "on_note": staticmethod(notes.append)})
    source = tool_rounds(lambda rounds: [Citation("u")] if rounds else [ToolCall("a", "f")], {"f": fail})
    await (source | blocks() | message() | to_sink(Publisher(MemorySink(), dialect=dialect)))
    assert notes == [Citation("u")]


async def test_a_turn_that_is_edited_by_hand_loses_the_thinking_after_the_edit():
    turn, _ = await two_rounds(lambda: "ok")
    assert signatures([turn]) == ["sign0001", "sign0002"]
    turn.blocks[3].text = "edited"
    assert signatures([turn]) == ["sign0001"]


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
async def test_rewritten_thinking_goes_back_from_the_server_and_not_from_a_client(dialect):
    class Shouting:
        write, flush = staticmethod(str.upper), staticmethod(str)

    turn, _ = await two_rounds(lambda: "ok", rewrite(Shouting, takes=Thinking))
    assert (signatures([turn]), signatures(reloaded(turn, dialect))) == (["sign0001", "sign0002"], [])


async def test_a_result_that_the_page_has_changed_is_read_as_changed():
    turn, _ = await two_rounds(lambda: {"celsius": 18.0})
    [answer] = to_messages([turn], "vercel")
    [part] = [part for part in answer["parts"] if "output" in part]
    for output, text in ({"celsius": 18}, '{"celsius":18.0}'), ({"celsius": 19}, '{"celsius":19}'):
        part["output"] = output
        assert read_chat({"messages": [answer]}, "vercel").history[0].blocks[3].text == text


@pytest.mark.parametrize("format", CLAUDE_FORMATS)
async def test_text_that_is_put_ahead_of_a_run_changes_the_past_of_its_thinking(format):
    turn, _ = await two_rounds(lambda: "ok", ops.start_with("One moment."), format=format)
    for history in [turn], reloaded(turn, "vercel"), reloaded(turn, "ag-ui"):
        assert signatures(history, format) == []


@pytest.mark.parametrize("format", ["anthropic", "bedrock"])
async def test_thinking_that_is_hidden_from_the_client_goes_back_as_it_was_signed(format):
    turn, request = await two_rounds(lambda: "ok", ops.filter(lambda c: not isinstance(c, Thinking)), format=format)
    assert to_messages([User("Go"), turn], format)[:3] == request


def test_half_a_character_in_arguments_comes_back():
    turn = ([ToolCall("a", "f", r'{"x":"\ud83d"}')] | blocks() | message(rich=True) | to_turn()).result()
    [answer] = to_messages([turn], "vercel")
    answer["parts"][1]["input"] = {"x": "\ud83d"}
    assert read_chat({"messages": [answer]}, "vercel").history[0].tool_calls == turn.tool_calls


def claude_rounds(*answers, after=lambda source: source):
    source = tool_rounds(lambda rounds: answers[len(rounds)] | anthropic_messages(rich=True), {"look": lambda: "ok"})
    return after(source) | blocks() | message() | to_turn()


FIRST, SECOND = ({"type": "thinking", "thinking": "Hm.", "signature": each} for each in ("sign0001", "sign0002"))
LAST = claude(SECOND, "Done.")
SEARCH = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
    {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
]
CHANGES = {
    "none": ops.map(lambda chunk: chunk),
    "a hidden search": ops.filter(lambda chunk: not getattr(chunk, "provider_executed", False)),
    "an added file": ops.flat_map(lambda c: [c, Attachment("image/png", b"a")] if isinstance(c, ToolResult) else [c]),
    "renamed calls": ops.map(lambda c: replace(c, id="mine") if getattr(c, "id", None) == "a" else c),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_a_change_that_is_not_to_text(change):
    first = claude(FIRST, *SEARCH, {"type": "tool_use", "id": "a", "name": "look", "input": {}})
    turn = await claude_rounds(first, LAST, after=CHANGES[change])
    assert signatures([turn]) == ["sign0001", *(["sign0002"] if change == "none" else [])]


@pytest.mark.parametrize(("text", "kept"), [("More.", ["sign0002"]), ("More.\n", [])])
async def test_a_paused_answer_that_was_sent_without_its_last_white_space(text, kept):
    assert signatures([await claude_rounds(claude(*SEARCH, text, reason="pause_turn"), LAST)]) == kept
