"""Scripted models, and a run that gives both the Turn and what a client was sent."""

from types import SimpleNamespace

from essessey_rx import *
from essessey_rx.aio import tool_rounds
from tests.helpers import payloads

PNG = Attachment("image/png", b"\x89PNG\r\n\x1a\n", name="page.png")


def agent(tools, *responses, seen=None, **options):
    """It gives these responses in turn, and then "Done". `seen` collects the rounds of its last request."""

    async def ask(rounds):
        if seen is not None:
            seen[:] = rounds
        return responses[len(rounds)] if len(rounds) < len(responses) else ["Done"]

    return tool_rounds(ask, tools, **{"secret": "s"} | options)


async def run(source, dialect="essessey"):
    sink = MemorySink()
    turn = await (source | blocks() | message() | to_sink(Publisher(sink, dialect=dialect)))
    sent = payloads(sink.events)
    return SimpleNamespace(
        turn=turn,
        sent=sent,
        size=sum(len(event.data) for event in sink.events),
        progress=[each["value"] for each in sent if each["type"] == "tool_progress"],
        shown=[block for block in turn.blocks if block.type == "tool_result"],
        approvals=[part for part in turn.parts if isinstance(part, Approval)],
    )


async def call(tool, arguments="{}", name="f", **options):
    """Calls one tool. `told` is the result as the model gets it."""
    seen, tools = [], tool if isinstance(tool, dict) else {name: tool}
    outcome = await run(agent(tools, [ToolCall("a", name, arguments)], seen=seen, **options))
    outcome.told = seen[0].results[0] if seen else None
    return outcome


def used(input_tokens, output_tokens, model=None):
    usage = TokenUsage(input_tokens, output_tokens, model=model)
    return Finish(None, output_tokens, input_tokens, usage=usage, response=object())
