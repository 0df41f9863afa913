"""The agent loop: ask, run the tools, ask again, all as one stream of chunks."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from io import StringIO
from typing import Any

from aiostream import stream
from aiostream.stream.combine import amap

from .._chunks import CUT_OFF, Finish, ProviderData, Text, Thinking, ToolCall, ToolCallDelta, ToolResult
from .._engine.pipeline import Pipeline, Source
from .._errors import PipelineError, require_positive
from .._events import ContentBlockDelta, ContentBlockStart, ContentBlockStop, MessageEvent
from .._operators.tools import tool_call
from .._turn import Transcript
from .._unicode import mend
from ._toolbox import Outcome, Toolbox, call_off_loop


@dataclass(slots=True, kw_only=True)
class Round:
    """One answer of the model, and what its tools gave. Each call's arguments are JSON text."""

    text: str
    thinking: str
    calls: list[ToolCall]
    results: list[ToolResult]
    provider_data: list[ProviderData]


_Ask = Callable[[list[Round]], Source | Awaitable[Source]]


class _Answer:
    """Gathers one round, and turns the tool blocks that `tool_call()` made of it back into chunks."""

    def __init__(self, earlier: Finish) -> None:
        self.transcript, self.text, self.thinking = Transcript(), StringIO(), StringIO()
        self._earlier, self.total = earlier, earlier

    def chunk_for(self, item: Any) -> Any:
        if isinstance(item, MessageEvent) or (isinstance(item, ContentBlockStart) and item.type != "tool_use"):
            raise PipelineError(
                "ask() must give the model's chunks alone. Put blocks() and message() after the rounds."
            )
        self.transcript.add(item)
        if isinstance(item, ContentBlockStart):
            return ToolCallDelta((self, item.index), "", item.id, item.name)
        if isinstance(item, ContentBlockDelta):
            return ToolCallDelta((self, item.index), item.text)
        if isinstance(item, Finish):
            self.total = Finish(
                None,
                _sum(self._earlier.output_tokens, item.output_tokens, self.total.output_tokens),
                _sum(self._earlier.input_tokens, item.input_tokens, self.total.input_tokens),
            )
            return self.total
        if isinstance(item, str | Text | Thinking) and isinstance(text := getattr(item, "text", item), str):
            (self.thinking if isinstance(item, Thinking) else self.text).write(text)
        return item


def _sum(earlier: int | None, latest: int | None, so_far: int | None) -> int | None:
    return so_far if latest is None else (earlier or 0) + latest


class _Rounds:
    def __init__(self, ask: _Ask, toolbox: Toolbox, max_rounds: int, max_concurrency: int) -> None:
        self._ask, self._toolbox = ask, toolbox
        self._max_rounds, self._max_concurrency = max_rounds, max_concurrency

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        rounds: list[Round] = []
        total = Finish()
        slots = asyncio.Semaphore(self._max_concurrency)

        # Not aiostream's task_limit, under which a finished tool keeps its slot until those before it are done.
        async def run(call: ToolCall, *_: object) -> Outcome:
            async with slots:
                return await self._toolbox.run(call)

        while len(rounds) < self._max_rounds:
            answer = _Answer(total)
            async with aclosing(aiter(tool_call()(await call_off_loop(self._ask, rounds.copy())))) as items:
                async for item in items:
                    chunk = answer.chunk_for(item)
                    if not isinstance(chunk, ContentBlockStop):
                        yield chunk
            turn, total = answer.transcript.turn(), answer.total
            calls, results = turn.tool_calls, []
            if not calls or turn.stop_reason in CUT_OFF:
                yield Finish(turn.stop_reason or "end_turn")
                return
            # Ends the calls now, so that the client need not wait for a result to see the last one close.
            yield Finish("tool_use")
            async with amap(stream.iterate(calls), run).stream() as outcomes:
                async for outcome in outcomes:
                    results.append(outcome.for_model)
                    yield outcome.for_client
            text, thinking = mend(answer.text.getvalue()), mend(answer.thinking.getvalue())
            rounds.append(
                Round(text=text, thinking=thinking, calls=calls, results=results, provider_data=turn.provider_data)
            )
        yield Finish("max_rounds")


def tool_rounds(
    ask: _Ask,
    tools: Mapping[str, Callable[..., Any]],
    *,
    max_rounds: int = 8,
    max_concurrency: int = 8,
    timeout: float | None = None,
    on_error: Callable[[Exception], str] | None = None,
) -> Pipeline[Any]:
    """An async source of chunks that calls `ask(rounds)`, runs the tools it calls, and asks again.

    `ask` gets the finished rounds and gives the next source of chunks. `timeout` is in seconds, for each tool.
    If the model still calls tools in round `max_rounds`, they run and the stop reason is "max_rounds".
    """
    require_positive(max_rounds=max_rounds, max_concurrency=max_concurrency, timeout=timeout)
    return Pipeline(_Rounds(ask, Toolbox(tools, timeout, on_error), max_rounds, max_concurrency))
