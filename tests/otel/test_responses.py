"""What is reported of a response."""

import asyncio

import pytest
from anthropic import Anthropic, AsyncAnthropic
from openai import AsyncOpenAI
from opentelemetry.trace import SpanKind

from essessey_rx import *
from essessey_rx.aio import fallback, idle_timeout, merge_chunks, race, recover
from essessey_rx.extend import Provider
from tests.formats.providers.items import chat
from tests.helpers import SdkStream, send, stream
from tests.recordings import each_recording
from tests.scripted_provider import make_app
from tests.servers import serving

from .helpers import OVERLOADED, events

INFERENCE = "gen_ai.client.inference"
LABELS = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "anthropic", "gen_ai.response.model": "claude"}
PROVIDERS = {"anthropic": "anthropic", "gemini": "gcp.gen_ai", "openai-chat": "openai", "openai-responses": "openai"}
SECONDS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92)


def cached_response():
    items = events()
    items[0]["message"]["usage"] |= {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    return items | anthropic_messages()


def test_a_response_has_a_span(otel):
    assert list(cached_response() | otel.traced)[-1].stop_reason == "end_turn"
    [span] = otel.spans
    attributes = dict(span.attributes)
    assert (span.name, span.kind, span.status.is_unset) == ("chat claude", SpanKind.CLIENT, True)
    assert attributes.pop("gen_ai.response.time_to_first_chunk") > 0
    assert attributes == LABELS | {
        "gen_ai.request.stream": True,
        "gen_ai.response.finish_reasons": ("end_turn",),
        "gen_ai.usage.input_tokens": 129,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "gen_ai.usage.cache_write.input_tokens": 20,
    }


def test_a_response_has_its_metrics(otel):
    list(cached_response() | otel.traced)
    metrics = {name.removeprefix(f"{INFERENCE}."): each for name, each in otel.metrics().items()}
    points = {name: metric.data.data_points[0] for name, metric in metrics.items()}
    for name in "duration", "time_to_first_chunk":
        point = points.pop(name)
        assert (metrics[name].unit, point.count, point.attributes, point.explicit_bounds) == ("s", 1, LABELS, SECONDS)
    assert {metrics[name].unit for name in points} == {"{token}"}
    for name, total in ("operation.input_tokens", 129), ("operation.output_tokens", 5):
        point = points.pop(name)
        assert (point.sum, point.attributes, point.explicit_bounds[::13]) == (total, LABELS, (1, 67108864))
    assert all(point.attributes == LABELS | {"gen_ai.token.modality": "unknown"} for point in points.values())
    assert {name: point.value for name, point in points.items()} == {
        "usage.input_tokens": 129,
        "usage.output_tokens": 5,
        "usage.cache_read.input_tokens": 100,
        "usage.cache_write.input_tokens": 20,
    }


@each_recording
def test_a_real_response_is_reported_as_its_turn_has_it(otel, recording):
    source = recording.sse | decode_sse() | recording.operator | otel.traced
    turn, _ = send(source | blocks() | message(), raises=recording.raises)
    recording.check(turn)
    [span], [(_, reason, error_type)] = otel.spans, otel.endings()
    assert (reason, bool(error_type)) == (recording.expected["stop_reason"], bool(turn.error))
    assert span.attributes.get("gen_ai.response.model") == turn.usage.model
    assert span.attributes.get("gen_ai.usage.input_tokens") == turn.usage.input_tokens
    assert otel.tokens("output_tokens") == (turn.usage.output_tokens or 0)
    assert otel.tokens("reasoning.output_tokens") == (turn.usage.reasoning_tokens or 0)
    assert span.attributes["gen_ai.provider.name"] == PROVIDERS[recording.format]


async def test_an_sdks_request_is_a_child_of_the_response(otel):
    options = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}

    async def on_request(request):
        otel.mark("POST")

    with serving(make_app([])) as url, Anthropic(base_url=url, api_key="none") as blocking:
        claude, gpt = AsyncAnthropic(base_url=url, api_key="none"), AsyncOpenAI(base_url=f"{url}/v1", api_key="none")
        async with claude, gpt:
            blocking._client.event_hooks["request"].append(lambda request: otel.mark("POST"))
            for client in claude, gpt:
                client._client.event_hooks["request"].append(on_request)
            for source in (
                claude.messages.stream(**options) | anthropic_messages(),
                blocking.messages.stream(**options) | anthropic_messages(),
                gpt.chat.completions.create(**options, stream=True) | openai_chat(),
            ):
                await (fallback(source) | otel.traced | blocks() | to_turn())
    assert otel.tree() == [("chat", ["POST"])] * 3
    assert [span.attributes.get("gen_ai.provider.name") for span in otel.spans[::2]] == [*["anthropic"] * 2, "openai"]


def test_a_format_of_the_users_goes_by_its_name_and_langchain_by_none(otel):
    class Acme(Provider):
        name = "acme-traced"
        recognises = classmethod(lambda cls, item: True)

        def on_item(self, item):
            self.stop_reason = "end_turn"

    list([{}] | Acme.operator() | otel.traced)
    with pytest.raises(ProviderError):
        list([] | langchain_messages() | otel.traced)
    list(["Hi"] | otel.traced)
    assert [span.attributes.get("gen_ai.provider.name") for span in otel.spans] == ["acme-traced", None, None]


def test_what_is_unknown_is_not_reported(otel):
    list([RichOutput(), "", EndBlock(), Finish(usage=TokenUsage(model="m"), response="a")] | otel.traced)
    assert set(otel.spans[0].attributes) == {"gen_ai.operation.name", "gen_ai.request.stream", "gen_ai.response.model"}
    assert list(otel.metrics()) == [f"{INFERENCE}.duration"]


def test_the_tokens_of_two_models_are_counted_apart(otel):
    list(
        [Finish(usage=TokenUsage(count, model=model), response=model) for count, model in [(1, "a"), (2, "b")]]
        | otel.traced
    )
    points = otel.points(f"{INFERENCE}.usage.input_tokens")
    assert {point.attributes["gen_ai.response.model"]: point.value for point in points} == {"a": 1, "b": 2}
    assert otel.spans[0].attributes["gen_ai.usage.input_tokens"] == 3


@pytest.mark.parametrize("between", [[], [smooth(0.001)], [think_tags()]])
async def test_each_try_of_a_fallback_has_a_span(otel, between):
    tries = iter([[OSError("secret")], [events()[0], OVERLOADED], events()])

    async def request():
        otel.mark("POST")
        return stream(next(tries))

    source = fallback(request | anthropic_messages(), retries=3)
    for operator in between:
        source |= operator
    with otel.span("request"):
        assert (await (source | otel.traced | blocks() | to_turn())).text == "Hi"
    assert otel.tree() == [("request", [("chat", ["POST"]), *[("chat claude", ["POST"])] * 2])]
    assert [each[1:] for each in otel.endings()[1::2]] == [("error", "OSError"), ("error", "529"), ("end_turn", None)]
    assert [point.attributes.get("error.type") for point in otel.points(f"{INFERENCE}.duration")] == [
        "OSError",
        "529",
        None,
    ]
    assert otel.tokens("input_tokens") == 18
    assert "secret" not in otel.exported_text()


@pytest.mark.parametrize("places", ["after", "before and inside", "before and after", "inside and after", "everywhere"])
@pytest.mark.parametrize("around", [from_chunks, fallback])
async def test_each_response_of_a_recovery_has_a_span_and_is_counted_once(otel, places, around):
    def at(place, source):
        return source | otel.traced if place in places or places == "everywhere" else source

    second = around([{"model": "gpt", "usage": {"prompt_tokens": 20}} | chat({"content": "!"}, "stop")] | openai_chat())
    source = at("before", around(stream([*events()[:3], OVERLOADED]) | anthropic_messages()))
    source = at("after", source | recover(lambda *_: at("inside", second)))
    assert (await (source | blocks() | to_turn())).text == "Hi!"
    assert otel.endings() == [("chat claude", "error", "529"), ("chat gpt", "end_turn", None)]
    assert [span.attributes["gen_ai.provider.name"] for span in otel.spans] == ["anthropic", "openai"]
    assert otel.tokens("input_tokens") == 29


async def test_the_loser_of_a_race_is_stopped_and_not_failed(otel):
    slow, fast = SdkStream(events(model="slow")[:1]), stream(events(model="fast"))
    await (race(slow | anthropic_messages(), fast | anthropic_messages()) | otel.traced | blocks() | to_turn())
    assert otel.endings() == [("chat slow", "cancelled", None), ("chat fast", "end_turn", None)]
    assert otel.tokens("input_tokens") == 18


async def test_a_timeout_over_several_sources_fails_one_span_for_them_all(otel):
    with pytest.raises(TimeoutError):
        await (fallback(SdkStream(["Hi"])) | idle_timeout(0.01) | otel.traced | blocks() | to_turn())
    assert otel.endings() == [("chat", "error", "TimeoutError")]


@pytest.mark.parametrize(
    ("twice", "spans"),
    [
        (lambda source, traced: source | traced | traced, 1),
        (lambda source, traced: source | traced | smooth(0.001) | traced, 1),
        (lambda source, traced: merge_chunks(fallback(source | traced)) | traced, 1),
        (lambda source, traced: fallback(source) | traced | idle_timeout(60) | traced, 1),
        (lambda source, traced: (lambda: source | traced) | traced, 2),
    ],
)
async def test_a_response_that_is_traced_twice_is_counted_once(otel, twice, spans):
    await (twice(stream(events()) | anthropic_messages(), otel.traced) | blocks() | to_turn())
    [duration] = otel.points(f"{INFERENCE}.duration")
    assert (len(otel.spans), duration.count, otel.tokens("input_tokens")) == (spans, 1, 9)


async def test_runs_at_the_same_time_keep_their_own_parents(otel):
    async def request(name):
        async def source():
            for word in "ab":
                await asyncio.sleep(0)
                otel.mark(name)
                yield word

        with otel.span(name):
            await (source | otel.traced | blocks() | to_turn())

    await asyncio.gather(request("x"), request("y"))
    assert otel.tree() == [(name, [("chat", [name, name])]) for name in "xy"]


def test_a_model_or_reason_that_reads_like_prose_is_not_recorded(otel):
    list(["secret", Finish("it said: secret", usage=TokenUsage(1, model="secret\nwords"))] | otel.traced)
    assert otel.endings() == [("chat _OTHER", "_OTHER", None)]
    assert "secret" not in otel.exported_text()
