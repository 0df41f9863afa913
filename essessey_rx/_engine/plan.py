"""The data behind a pipeline: its source and its steps. Users never see it; the package reads it with `plan_of`.

A plan is never changed, since `|` makes a new one, and it holds no state of any run.
"""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from .stage import MakeStage


class LoopUse(IntEnum):
    """Whether reading a source takes an event loop. A pipeline's value is the greatest of its parts'."""

    NEVER = 0
    IF_RUNNING = 1
    ALWAYS = 2


class Step:
    """One operator in a plan. Either `make` builds its stage, or `wrap` turns the pipeline so far into a new source.

    One that `is_external` is not ours, so it may do anything to a chunk. `close_unrun` frees what the operator holds,
    if its pipeline is closed and has never run.
    """

    __slots__ = ("close_unrun", "is_external", "make", "name", "wrap")

    def __init__(
        self,
        name: str,
        make: MakeStage | None = None,
        wrap: Callable[[Any], Any] | None = None,
        *,
        is_external: bool = False,
        close_unrun: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.name, self.make, self.wrap = name, make, wrap
        self.is_external, self.close_unrun = is_external, close_unrun


@dataclass(slots=True, eq=False)
class Plan:
    origin: Any  # the source that the user wrote
    steps: tuple[Step, ...]  # every step after the origin
    source: Any  # what a run reads: the result of the last `wrap` step, or else the origin
    stages: tuple[MakeStage, ...]  # the steps after `source`
    loop_use: LoopUse
    max_backlog: int

    @property
    def needs_loop(self) -> bool:
        return self.loop_use is LoopUse.ALWAYS


class HasPlan:
    """The base of Pipeline, so that the modules below `pipeline` can recognise one without importing it."""

    _plan: Plan


def plan_of(pipeline: HasPlan) -> Plan:
    return pipeline._plan


class CompositeSource:
    """The base of a source that reads other sources. Closing it unread closes them."""

    name: str
    sources: tuple[Any, ...]


# Set while a diagram is drawn, so that it can tap the pipelines that a reactivex operator reads.
WATCHER: ContextVar[Callable[[Plan], Plan] | None] = ContextVar("watcher", default=None)


def apply_watcher(plan: Plan) -> Plan:
    return watcher(plan) if (watcher := WATCHER.get()) else plan
