import pytest
from reactivex import operators as ops
from reactivex.testing.marbles import marbles_testing

from essessey_rx import *
from essessey_rx.testing import assert_marbles

WORDS = {
    "chat": {"choices": [{"delta": {"content": "a"}}]},
    "chat_end": {"choices": [{"delta": {}, "finish_reason": "stop"}]},
    "resp": {"type": "response.output_text.delta", "delta": "a"},
    "resp_end": {"type": "response.completed", "response": {}},
    "anth": {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "a"}},
    "anth_end": {"type": "message_stop"},
    "gem": {"candidates": [{"content": {"parts": [{"text": "a"}]}}]},
    "gem_end": {"candidates": [{"finishReason": "STOP"}]},
    "ping": b'event: ping\ndata: {"type":"ping"}\n\n',
    "event": Event("ping", b'{"type":"ping"}'),
    "error": b'event: error\ndata: {"type":"error","error":{"type":"api_error",'
    b'"message":"The response could not be completed."}}\n\n',
}


class Shout:
    def write(self, text):
        return text.upper()

    def flush(self):
        yield "!"


# The operator; two items; what each gives; what is added on completion; what is added on an error.
LIFE_CYCLES = [
    (text_block(), "a b", "(0<text 0:a) 0:b", "0>", "0>"),
    (thinking_block(), "~a ~b", "(0<thinking 0:a) 0:b", "0>", "0>"),
    (line_block(str.upper), r"'a\n' b", r"(0<text 0:'A\n') -", "0:B 0>", "0:B 0>"),
    (block_operator(Shout), "a b", "(0<text 0:A) 0:B", "0:'!' 0>", "0:'!' 0>"),
    (tool_call(), "+0::a:f -", "0<tool_use:a:f -", "0:'{}' 0>", "0>"),
    (blocks(), "~a b", "(0<thinking 0:a) (0> 1<text 1:b)", "1>", "1>"),
    (message("m"), "0<text 0:a", "(<<:m * 0<text) 0:a", "0> >>:end_turn >>", "0> >>#"),
    (think_tags(), "'<think>a' '</th'", "~a -", "~'</th'", "~'</th'"),
    (coalesce(9), "0:a 0:b", "- -", "0:ab", "0:ab"),
    (decode_sse(), "ping ping", "event event", "", ""),
    (encode_sse(), "* *", "ping ping", "", "error"),
    (openai_chat(), "chat chat_end", "a -", "$end_turn", ""),
    (openai_responses(), "resp resp_end", "a -", "$end_turn", ""),
    (anthropic_messages(), "anth anth_end", "a -", "$end_turn", ""),
    (gemini(), "gem gem_end", "a -", "$end_turn", ""),
]


@pytest.mark.parametrize(("operator", "source", "output", "completing", "failing"), LIFE_CYCLES, ids=repr)
class TestLifeCycle:
    def test_completion(self, operator, source, output, completing, failing):
        assert_marbles(operator, f"{source} - |", f"{output} - ({completing} |)", "^ - - !", values=WORDS)

    def test_error(self, operator, source, output, completing, failing):
        assert_marbles(operator, f"{source} - #", f"{output} - ({failing} #)", "^ - - !", values=WORDS)

    def test_unsubscription(self, operator, source, output, completing, failing):
        assert_marbles(operator, f"{source} - {source} |", output, "^ - !", values=WORDS)


def test_only_content_closes_a_block():
    assert_marbles(
        text_block(),
        "''  a             ~''  $:3  &sig:x  b    ~hm       c             |",
        "-   (0<text 0:a)  ~''  $:3  &sig:x  0:b  (0> ~hm)  (1<text 1:c)  (1> |)",
    )


def test_blocks_from_upstream_are_renumbered():
    assert_marbles(
        text_block(),
        "a             0<thinking       0:b  0>  c             |",
        "(0<text 0:a)  (0> 1<thinking)  1:b  1>  (2<text 2:c)  (2> |)",
    )


def test_a_transform_that_fails_sends_no_more_and_lets_the_source_go():
    assert_marbles(
        line_block(lambda line: str(int(line))),
        r"'1\nx'             '\n2\n'  '3\n'",
        r"(0<text 0:'1\n')   (0> #)",
        r"^                  !",
        raises=ValueError,
    )


def test_interleaved_calls_and_text_wait_behind_unfinished_json():
    assert_marbles(
        tool_call(),
        "+0:'{':a:f              +1:'{':b:g  hi  +0:'}'                            +1:'}'         |",
        "(0<tool_use:a:f 0:'{')  -           -   (0:'}' 0> 1<tool_use:b:g 1:'{')   (1:'}' 1> hi)  |",
    )


def test_braces_in_strings_do_not_end_a_call():
    assert_marbles(
        tool_call(),
        r"""+0:'{"}\\':a:f               hi  +0:'"}'  +0:'":1}'""",
        r"""(0<tool_use:a:f 0:'{"}\\')   -   0:'"}'   (0:'":1}' 0> hi)""",
    )


def test_results_go_out_in_call_order():
    assert_marbles(
        tool_call(),
        "@a:f                        @b:g                        =b:y  =a:x",
        "(0<tool_use:a:f 0:'{}' 0>)  (1<tool_use:b:g 1:'{}' 1>)  -     (2<tool_result:a 2:x 2> 3<tool_result:b 3:y 3>)",
    )


def test_a_stop_reason_ends_calls_and_usage_does_not():
    assert_marbles(
        tool_call(),
        "+0:'{':a:f              hi  $:4  $max_tokens",
        "(0<tool_use:a:f 0:'{')  -   $:4  (0> hi $max_tokens)",
    )


def test_a_repeated_id_is_made_unique_and_its_result_follows():
    assert_marbles(
        tool_call(),
        "@a:f                        @a:f                         =a:x                     =a:y",
        "(0<tool_use:a:f 0:'{}' 0>)  (1<tool_use:a_2:f 1:'{}' 1>) (2<tool_result:a 2:x 2>) (3<tool_result:a_2 3:y 3>)",
    )


def test_the_preamble_goes_out_before_the_first_item():
    assert_marbles(
        message("m", "s", "gpt"),
        "-               -  $stop_sequence:3:9  $:5  |",
        "(<<:m:s:gpt *)  -  -                   -    (>>:stop_sequence:5:9 >> |)",
    )


def test_coalesce_waits_no_longer_than_told_and_never_crosses_an_edge():
    assert_marbles(
        coalesce(2),
        "0<text  0:a  0:b  -     0:c  (0> 1<text 1:d)  -  -    e  ~f  -  -",
        "0<text  -    -    0:ab  -    (0:c 0> 1<text)  -  1:d  -  e   -  ~f",
    )


def test_think_tags_may_start_in_thinking():
    operator = think_tags("t", start_in_thinking=True)
    assert_marbles(operator, "a  '</t> b<'  c    |", "~a  ' b'  '<c'  |")
    assert_marbles(operator, "' <t>a'  |", "(~' ' ~a)  |")
    assert_marbles(operator, "'<'  't>a</'  $:1  't>b'  |", "-  ~a  $:1  b  |")


def test_timed_stock_operators_get_the_scheduler():
    assert_marbles(
        thinking_block() | ops.delay(2) | text_block(),
        "~a  b  |",
        "-   -  (0<thinking 0:a)  (0> 1<text 1:b)  (1> |)",
    )


@pytest.mark.parametrize("operator", [text_block(), line_block(), blocks(), think_tags() | blocks() | coalesce(99)])
def test_stock_marbles_work_too(operator):
    events = {"s": ContentBlockStart(0, "text"), "d": ContentBlockDelta(0, "text", "a\n"), "e": ContentBlockStop(0)}
    with marbles_testing(timespan=1.0) as (start, cold, _, exp):
        results = start(cold("-a------|", {"a": "a\n"}, None).pipe(operator))
        held = "coalesce" in repr(operator)
        assert results == exp("-s------(d,e,|)" if held else "-(s,d)--(e,|)", events, None)
