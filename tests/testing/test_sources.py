import pytest
import reactivex as rx
from reactivex import operators as ops

from essessey_rx import PipelineError, text_block
from essessey_rx.testing import assert_marbles, cold, hot


@pytest.mark.parametrize(
    ("operator", "output"),
    [
        (ops.catch(rx.empty()), "a b |"),
        (ops.concat(rx.empty()), "a b |"),
        (ops.retry(2), "a b |"),
        (ops.start_with("x"), "(x a) b |"),
        (lambda source: rx.merge(source, source.pipe(ops.catch(rx.empty()))), "(a a) (b b) |"),
    ],
)
def test_an_operator_that_puts_off_subscribing_gets_the_first_marble(operator, output):
    assert_marbles(operator, "a b |", output)
    assert_marbles(operator, "z a b |", f"- {output}", "- ^ - !" if "a a" not in output else "- (^ ^) - (! !)")


def test_a_cold_source_starts_when_it_is_subscribed_and_a_hot_one_does_not_wait():
    assert_marbles(rx.concat, {"a": cold("a - |", "^ - !"), "b": cold("w x y z |", "-- ^ --- !")}, "a - w x y z |")
    assert_marbles(rx.concat, {"a": "a - |", "b": hot("w x y z |", "-- ^ - !")}, "a - - z |")


def test_a_cold_source_plays_again_for_a_retry():
    assert_marbles(ops.retry(2), cold("a #", "^ (! ^) !"), "a a #")


def test_each_source_may_have_its_own_error():
    sources = {"a": cold("- #", error=KeyError()), "b": cold("x #", error=OSError())}
    assert_marbles(rx.merge, sources, "x #", raises=KeyError)
    assert_marbles(rx.catch, sources, "- x #", raises=OSError)


def test_the_test_can_come_late_and_leave_early():
    sources = {"a": cold("a b c", "- ^ - !"), "b": hot("w - - - z", "- ^ - !")}
    assert_marbles(rx.merge, sources, "- a b", "- ^ - !")


def test_sources_can_be_piped():
    assert_marbles(lambda a: a | text_block(), {"a": cold("x |")}, "(0<text 0:x) (0> |)")


def test_a_wrong_subscription_names_its_source_and_shows_where_each_played():
    with pytest.raises(AssertionError) as caught:
        assert_marbles(rx.catch, {"first": cold("a #"), "second one": cold("x |", "-")}, "a x |")
    assert str(caught.value).splitlines()[:6] == [
        "The subscription to second one differs at tick 1.",
        "first       a  #RuntimeError  -",
        "second one  -  x              |",
        "expected    -  -              -",
        "actual      -  ^              !",
        "               ^^^^^^^^^^^^^",
    ]


@pytest.mark.parametrize("source", [["a", "b"], {"a": rx.of(1)}, cold("a !")])
def test_a_bad_source_is_refused(source):
    with pytest.raises(PipelineError):
        assert_marbles(rx.merge, source, "-")
