import asyncio
from functools import partial

import pytest

from essessey_rx import *
from essessey_rx.testing import assert_marbles, cold
from tests.helpers import GatedSink, SdkStream, contents, send, types, until


class Words:
    """Holds the last word back."""

    held = ""

    def write(self, text):
        ready, space, self.held = (self.held + text).rpartition(" ")
        return (ready + space).upper()

    def flush(self):
        return self.held.upper()


class Awaited(Words):
    async def write(self, text):
        return super().write(text)


class Yielded(Words):
    async def write(self, text):
        yield super().write(text)

    async def flush(self):
        yield super().flush()


every_kind = pytest.mark.parametrize("rewriter", [Words, Awaited, Yielded, partial(Awaited), lambda: Awaited()])
NOTES = {"cite": Citation("u"), "data": DataPart("n", 1), "end": EndBlock()}


@every_kind
def test_other_content_ends_the_text_and_a_failure_lets_it_out(rewriter):
    assert_marbles(rewrite(rewriter), "'a b' c ~hm d end e #", "'A ' - (BC ~hm) - (D end) - (E #)", values=NOTES)


@every_kind
def test_a_citation_stays_behind_its_text_and_other_notes_wait_for_nothing(rewriter):
    source = "a cite data $:3 ' b' 'c ' cite d &k:v |"
    assert_marbles(rewrite(rewriter), source, "- - data $:3 ('A ' cite) 'BC ' cite - - (D &k:v |)", values=NOTES)


@every_kind
def test_each_signature_follows_all_of_its_own_thinking(rewriter):
    operator = rewrite(rewriter, takes=Thinking)
    assert_marbles(operator, "~a &signature:1 ~b &signature:2 c |", "- (~A &signature:1) - (~B &signature:2) c |")


def test_rewriters_chain_and_may_give_any_chunk():
    class Calls:
        def write(self, text):
            yield from (ToolCall("a", "f") if word == "CALL" else word for word in text.split())

        def flush(self):
            return Finish("max_tokens")

    turn, _ = send(["go ca", "ll on"] | rewrite(Words) | rewrite(Calls) | blocks() | message())
    assert (contents(turn), turn.stop_reason) == ([("text", "GO"), ("tool_use", "{}"), ("text", "ON")], "max_tokens")


def test_a_rewriter_never_sees_half_a_character():
    assert list(["\ud83d", "\ude80 ", "\ud83d"] | rewrite(Words)) == [Text("🚀 "), Text("\ufffd")]


def test_notes_wait_only_up_to_a_limit():
    items = iter(["a b", *[Citation("u")] * 1025, "c"] | rewrite(Words))
    assert (next(items), next(items)) == (Text("A "), Citation("u"))


def test_a_citation_waits_for_the_blocks_end_once_the_rewriter_has_added_text():
    class Doubles(Words):
        def write(self, text):
            return super().write(text) * 2

    assert_marbles(rewrite(Doubles), "'a b' cite |", "'A A ' - (B cite |)", values=NOTES)


def test_a_citation_goes_before_other_content_that_the_rewriter_gives():
    class Calls(Words):
        def flush(self):
            return [super().flush(), ToolCall("a", "f")]

    assert_marbles(rewrite(Calls), "a cite |", "- - (A cite @a:f |)", values=NOTES)


def test_the_signature_of_thinking_that_is_dropped_joins_no_other_block():
    class Drops(Words):
        def flush(self):
            return ""

    source = ["a", Thinking("hm"), ProviderData("signature", "s"), "b"]
    turn, _ = send(source | rewrite(Drops, takes=Thinking) | blocks())
    assert (contents(turn), turn.provider_data[0].block) == ([("text", "a"), ("text", "b")], None)


@pytest.mark.parametrize("base", [Words, Awaited])
async def test_a_rewriters_stop_reason_outlasts_the_providers(base):
    class Refuses(base):
        def flush(self):
            return Finish("refusal")

    source = ["a", ToolCall("a", "f"), Finish("tool_use", 7)]
    turn = await (source | rewrite(Refuses) | blocks() | message() | to_sink(Publisher(MemorySink())))
    assert (turn.stop_reason, turn.output_tokens) == ("refusal", 7)


def test_a_rewriters_stop_reason_does_not_hide_a_cut_off():
    assert_marbles(rewrite(giving(lambda: Finish("tool_use"))), "a $max_tokens |", "$tool_use $max_tokens |")


def test_an_async_rewriter_keeps_the_order_and_sends_each_piece_as_it_is_made():
    class Slow:
        async def write(self, text):
            yield text
            await asyncio.sleep(2 if text == "a" else 1)
            yield text.upper()

        def flush(self):
            return ""

    assert_marbles(rewrite(Slow), "(a b ~c |)", "a - (A b) (B ~c |)")


@pytest.mark.parametrize("base", [Words, Awaited, Yielded])
def test_once_a_rewriter_fails_nothing_that_it_holds_gets_out(base):
    class Fails(base):
        def __setattr__(self, name, held):
            super().__setattr__(name, held)
            if held == "ab":
                raise KeyError

    assert_marbles(rewrite(Fails), cold("a b c", "^ !"), "- #", raises=KeyError)


@pytest.mark.parametrize("operator", [rewrite(Awaited) | blocks(), line_block(partial(asyncio.sleep, 0))])
async def test_a_stuck_sink_stops_the_pulling(operator):
    run = (source := SdkStream(["a \n"] * 99)) | operator | to_sink(Publisher(sink := GatedSink(free=3)))
    await until(lambda: len(sink.events) == 3)
    await asyncio.sleep(0.01)
    run.dispose()
    await run
    assert (source.pulled, source.closed) == (2, 1)


async def slowly_upper(line):
    await asyncio.sleep(1)
    return line.upper()


def test_line_block_awaits_its_transform_a_line_at_a_time():
    source = r"'a\nb\nc' - - ~hm - |"
    assert_marbles(line_block(slowly_upper), source, r"- (0<text 0:'A\n') 0:'B\n' - (0:C 0> ~hm) |")


async def test_an_async_line_block_has_the_same_limit_and_checks():
    with pytest.raises(LimitError, match="max_line=3"):
        await (["long"] | line_block(slowly_upper, max_line=3) | to_sink(Publisher(MemorySink())))

    async def forgets(line):
        pass

    with pytest.raises(PipelineError, match="returned NoneType"):
        await (["a\n"] | line_block(forgets) | to_sink(Publisher(MemorySink())))


def giving(result):
    return type("Gives", (Words,), {"write": lambda *_: result()})


@pytest.mark.parametrize(
    ("operator", "says"),
    [
        (rewrite(giving(lambda: None)), "not NoneType"),
        (rewrite(giving(lambda: [7])), "not int"),
        (rewrite(giving(lambda: slowly_upper(""))), "async def"),
        (line_block(lambda line: slowly_upper(line)), "async def"),
        (block_operator(Awaited), r"rewrite\(\)"),
        (blocks() | rewrite(Words), r"before blocks\(\)"),
    ],
)
def test_misuse_names_the_fix_and_ends_the_message(operator, says):
    turn, events = send(["a"] | operator | blocks() | message(), raises=PipelineError)
    with pytest.raises(PipelineError, match=says):
        raise turn.exception
    assert types(events)[-1] == "error"


def test_an_instance_is_refused():
    with pytest.raises(PipelineError, match="not an instance"):
        rewrite(Words())


PRIVATE, PUBLIC = "https://example.com/private", "https://example.com/public"


def without_private(text):
    return text.replace(PRIVATE, "[link]")


class LinkRedactor:
    def __init__(self):
        self.text = ""

    def write(self, text):
        self.text += text
        return ""

    def flush(self):
        return without_private(self.text)


@pytest.mark.parametrize(
    "operator", [rewrite(LinkRedactor), block_operator(LinkRedactor), line_block(without_private)], ids=repr
)
@pytest.mark.parametrize("between", [[], [EndBlock()], [ToolCall("a", "f", "{}")]], ids=["in", "after", "later"])
def test_a_url_that_is_redacted_does_not_go_out_in_a_citation(operator, between):
    natives = [{"url": PRIVATE}, {"source": PRIVATE}, {"url_citation": {"url": PRIVATE}}, PRIVATE]
    dropped = [Citation(PRIVATE), Citation(PUBLIC, PRIVATE), Citation(quote=f"It is at ({PRIVATE}).")]
    dropped += [ProviderData("citation", native, format="anthropic") for native in natives]
    kept = [Citation(PUBLIC, quote=f"At {PUBLIC}."), Citation("https://example.org/not-in-the-text")]
    source = [RichOutput(), "First\n", f"See {PUBLIC} and {PRIVATE[:9]}", PRIVATE[9:], *between, *dropped, *kept]
    turn, events = send(source | operator | blocks() | message())
    assert sorted((part for part in turn.parts if not isinstance(part, Block)), key=repr) == kept
    assert not any(b"private" in event.data for event in events)
