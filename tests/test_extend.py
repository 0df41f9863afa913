"""A provider from outside the package. The manual's whole examples run in tests/docs."""

import pytest
from pydantic import BaseModel

from essessey_rx import *
from essessey_rx.chat import User, to_messages
from essessey_rx.extend import Provider
from tests.formats.providers.items import chat, framed, turn_of
from tests.helpers import contents


class Words(Provider):
    name = "words"

    def __init__(self):
        self.words = []

    @classmethod
    def recognises(cls, item):
        return "word" in item

    def on_item(self, item):
        if "word" in item:
            self.hold(len(item["word"]["text"]), "The sentence")
            self.words.append(item["word"]["text"])
        if "tool" in item:
            self.send_call(0, {"rich": self.rich}, "a", item["tool"])
            self.keep("seal", b"\xff", call=0)

    def on_done(self):
        self.stop_reason = "end_turn"

    def on_end(self):
        self.send(Text(" ".join(self.words)))


HI, DONE = {"word": {"text": "Hi"}}, Event("message", b"[DONE]")


def test_each_stream_has_its_own_instance_and_gets_plain_values():
    class Word(BaseModel):
        text: str

    class Item(BaseModel):
        word: Word

    operator = Words.operator()
    for items in [HI, HI, DONE], [Item(**HI), HI, DONE], framed([HI, HI, b"[DONE]"]) | decode_sse():
        assert contents(turn_of(items, operator)) == [("text", "Hi Hi")]


def test_a_call_keeps_its_data_and_makes_the_stop_reason():
    turn = turn_of([HI | {"tool": "f"}, DONE], Words.operator(rich=True))
    [seal] = turn.provider_data
    assert (turn.tool_calls[0].input, turn.stop_reason) == ({"rich": True}, "tool_use")
    assert (seal.data, seal.format, seal.block) == ("/w==", "words", 0)


@pytest.mark.parametrize(
    ("items", "error", "says"),
    [
        ([HI], ProviderError, "cut short"),
        ([chat({}), DONE], ProviderError, "no item in the words format"),
        ([HI, {"error": "busy"}], ProviderError, "busy"),
        ([HI, {"word": 5}], ProviderError, "Item 2 .* shape of the words format"),
        ([HI] * 9, LimitError, r"The sentence went past max_held=9.* Words\.operator\(\)"),
        ([b"data"], PipelineError, r"Words\.operator\(\) cannot read bytes"),
    ],
)
def test_the_base_fails_a_bad_stream(items, error, says):
    with pytest.raises(error, match=says):
        list(items | Words.operator(max_held=9))


def test_a_class_that_is_not_complete_says_what_it_lacks():
    with pytest.raises(PipelineError, match="Give it: on_item, recognises"):
        type("Half", (Provider,), {"name": "half"}).operator()
    with pytest.raises(PipelineError, match="write_messages"):
        to_messages([User("Hi")], "words")


def test_a_users_provider_takes_nothing_from_ours():
    type("Greedy", (Words,), {"name": "anthropic", "recognises": classmethod(lambda cls, item: True)})
    assert to_messages([User("Hi")], "anthropic")[0]["role"] == "user"
    assert turn_of([{"type": "ping"}, {"type": "message_stop"}], anthropic_messages()).stop_reason == "end_turn"


class Scripted(Provider):
    """Each item is a function, which is called with the provider."""

    name = "scripted"
    stop_reason = "end_turn"

    @staticmethod
    def item_to_mapping(item):
        return {"step": item}

    @classmethod
    def recognises(cls, item):
        return True

    def on_item(self, item):
        item["step"](self)


def scripted_turn(*steps, rich=True):
    return (steps | Scripted.operator(rich=rich) | blocks() | message() | to_turn()).result()


def test_a_provider_sends_a_call_that_it_ran_itself():
    turn = scripted_turn(
        lambda p: p.send_server_call(p.server_call_id(1), "search", {"q": "x"}, p.native_data("step", {"n": 1})),
        lambda p: p.send_server_result(p.server_call_id(1), ["hit"], is_error=True),
    )
    call, result = turn.blocks
    assert contents(turn) == [("server_tool_use", '{"q":"x"}'), ("server_tool_result", '["hit"]')]
    assert (result.id, result.is_error, turn.tool_calls, turn.stop_reason) == (call.id, True, [], "end_turn")
    assert [(data.format, data.data, data.block) for data in turn.provider_data] == [("scripted", {"n": 1}, 0)]


@pytest.mark.parametrize(
    ("then", "reason"),
    [
        (lambda p: None, "tool_use"),
        (lambda p: p.forget_calls(), "end_turn"),
        (lambda p: p.send_tool_result("a", "done"), "end_turn"),
    ],
)
def test_only_a_call_that_waits_for_the_client_makes_the_stop_reason(then, reason):
    *_, finish = [lambda p: p.send_call(0, {}, "a", "f"), then] | Scripted.operator()
    assert finish.stop_reason == reason


def test_call_data_goes_to_its_call_whichever_block_is_open():
    turn = scripted_turn(
        lambda p: p.send_call(0, "{", "a", "f"),
        lambda p: p.send_call(1, {}, "b", "g"),
        lambda p: p.send_call_data(1, p.native_data("seal", "s")),
        lambda p: p.send_call(0, "}"),
    )
    assert [turn.blocks[data.block].id for data in turn.provider_data] == ["b"]


@pytest.mark.parametrize("rich", [False, True])
def test_a_provider_sends_files_and_data_always_and_citations_when_rich(rich):
    turn = scripted_turn(
        lambda p: p.send_file("image/png", "/w==", name="a.png"),
        lambda p: p.send_citation({"uri": "https://example.com", "title": "T"}),
        lambda p: p.send_data("safety", {"ok": True}),
        rich=rich,
    )
    assert turn.attachments == [Attachment("image/png", b"\xff", name="a.png")]
    assert (Citation("https://example.com", "T") in turn.parts) is rich
    assert [(data.kind, data.format) for data in turn.provider_data] == [("safety", "")]


def test_a_count_keeps_its_last_value_until_the_next_response():
    turn = scripted_turn(
        lambda p: (p.set_model("one"), p.update_usage(1, 10, cache_read_tokens=4)),
        lambda p: (p.set_model(None), p.update_usage(2, None)),
        lambda p: (p.next_response(), p.set_model("two"), p.update_usage(5, None)),
    )
    assert turn.usages == [TokenUsage(10, 2, 4, model="one"), TokenUsage(None, 5, model="two")]


def test_a_provider_can_cut_its_own_bytes():
    seen = []

    class Lines:
        def feed(self, data):
            yield from data.splitlines()

        def close(self):
            seen.append("closed")

    class Quick(Words):
        name, operator_name = "quick", "quick_words"
        stop_reason = "end_turn"

        @staticmethod
        def make_framing(max_held):
            return Lines()

        def on_item(self, item):
            seen.append("parsed")
            self.send(Text(item["word"]))

    turn = ([b'{"word":"a"}\n{"word":"b"}', b'{"word":"c"}'] | Quick.operator() | blocks() | to_turn()).result()
    assert (turn.text, seen) == ("abc", ["parsed"] * 3 + ["closed"])
    assert "quick_words" in repr(Quick.operator())
