import pytest
import reactivex as rx
from reactivex import operators as ops

from essessey_rx import *
from essessey_rx._marbles.notation import format_item, parse_row
from essessey_rx.testing import assert_marbles

RICH = [
    ("?'https://a.example':Atlas", Citation("https://a.example", "Atlas")),
    ("/'image/png':abc::map", Attachment("image/png", b"abc", name="map")),
    ("%step:1", DataPart("step", 1)),
    ("%step:done:a:!", DataPart("step", "done", "a", transient=True)),
    ("%step:'\"1\"'", DataPart("step", "1")),
    ("%%'{\"a\":null}'", MessageMetadata({"a": None})),
    ("..a:true", ToolProgress("a", True)),
    ("[chart:xy:sales", CustomBlock("chart", "xy", "sales")),
    (";", EndBlock()),
    ("@a:f::!", ToolCall("a", "f", provider_executed=True)),
    ("0<file::map::'image/png'", ContentBlockStart(0, "file", name="map", media_type="image/png")),
    ("0>!", ContentBlockStop(0, incomplete=True)),
]


@pytest.mark.parametrize(("marble", "item"), RICH)
def test_notes_files_and_custom_blocks_have_marbles(marble, item):
    assert parse_row(marble, {}, Exception) == [[item]]


def test_a_field_that_does_not_compare_is_not_written():
    assert format_item(Finish("end_turn", usage=TokenUsage(1, 2)), {}) == "$end_turn"


def test_a_failure_shows_aligned_rows_with_the_first_difference_marked():
    with pytest.raises(AssertionError) as caught:
        assert_marbles(text_block(), "a b |", "(0<text 0:a) 0:'c d' |")
    assert str(caught.value).splitlines()[:5] == [
        "The output differs at tick 1.",
        "source    a             b        |",
        "expected  (0<text 0:a)  0:'c d'  |",
        "actual    (0<text 0:a)  0:b      (0> |)",
        "                        ^^^^^^^",
    ]


def test_errors_compare_by_type():
    explode = ops.map(lambda _: {}["any text"])
    assert_marbles(explode, "a", "#", raises=KeyError)
    with pytest.raises(AssertionError, match="#KeyError"):
        assert_marbles(explode, "a", "#", raises=ValueError)


def test_a_subscription_that_is_never_let_go_is_caught():
    def leaky(source):
        return rx.create(lambda observer, _: source.subscribe(observer) and rx.disposable.Disposable())

    with pytest.raises(AssertionError, match="subscription differs at tick 1"):
        assert_marbles(leaky, "a -", "a", "^ !")


def test_what_comes_long_after_the_rows_is_caught():
    with pytest.raises(AssertionError, match="tick 900"):
        assert_marbles(ops.delay(900), "a", "-")


def test_a_late_subscriber_misses_what_came_before():
    assert_marbles(ops.map(lambda n: n * 2), "one -- one |", "--- two |", "- ^ - - !", values={"one": 1, "two": 2})


@pytest.mark.parametrize(
    "marble",
    [
        r"a",
        r"'1'",
        r"''",
        r"'it\'s'",
        r"~'a:b'",
        r"@a:f:'{}'",
        r"+0::a:f",
        r"+k:x",
        r"=a:no:!",
        r"$:4",
        r"$end_turn:1:2",
        r"&sig:x",
        r"0<text",
        r"0<tool_result:a::!",
        r"7:'\n'",
        r"7>",
        r"<<:m",
        r"*",
        r">>:end_turn:3",
        r">>",
        r">>#",
        r">>#:gone:!",
        *(marble for marble, _ in RICH),
    ],
)
def test_each_marble_is_written_as_it_is_read(marble):
    [[item]] = parse_row(marble, {}, Exception)
    assert format_item(item, {}) == marble


@pytest.mark.parametrize(
    "row", ["(a", "a)", "((a))", "(a - b)", "'a", "a-b", "0<", "0>x", "@a", "=a:b:c", r"'\x'", "^"]
)
def test_a_bad_row_is_refused(row):
    with pytest.raises(PipelineError):
        assert_marbles(text_block(), row, "-")
