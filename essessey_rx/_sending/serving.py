"""Starts and finishes a job whose output another task takes from an Outbox: an HTTP response, or a resumable stream."""

from inspect import isawaitable
from typing import Any

from .._engine.pipeline import Source, as_pipeline
from .._formats._base.dialect import Dialect
from .._formats._base.reply_dialect import ReplyDialect
from .channel import Channel
from .outbox import Outbox
from .run import Job
from .sinks import Sink
from .store_errors import ShuttingDownError
from .writer import OnTurn


def start_job(
    source: Source, sink: Sink, outbox: Outbox[Any], dialect: str | type[Dialect] | ReplyDialect, caller: str
) -> Job:
    """`sink` is to put its output in `outbox`. `caller` is the public name that error messages give."""
    job = Job(as_pipeline(source), Channel(sink, dialect, None), caller, owns_stream=True)
    job.when_done(outbox.wake)
    job.start()
    return job


async def finish_job(job: Job, on_turn: OnTurn) -> None:
    """Stop the job if it still runs, wait for its source to close, and give its Turn to `on_turn`."""
    job.stop()
    await job.wait()
    if not isinstance(job.error, ShuttingDownError):
        job.log_failure()
    if on_turn and isawaitable(result := on_turn(job.turn)):
        await result
