"""What a pipeline is made of. The rest of the package reads it with `plan_of`; users never see it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from .stage import MakeStage


class LoopUse(IntEnum):
    """Whether reading takes an event loop. A pipeline's is the greatest of its parts'."""

    NEVER = 0
    IF_RUNNING = 1
    ALWAYS = 2


class Step:
    """One named link: either a stage to fuse with its neighbours, or a function from source to source."""

    __slots__ = ("make", "name", "wrap")

    def __init__(self, name: str, make: MakeStage | None = None, wrap: Callable[[Any], Any] | None = None) -> None:
        self.name, self.make, self.wrap = name, make, wrap


@dataclass(slots=True, eq=False)
class Plan:
    """`origin` and `steps` are what the user wrote. `source` is what the last wrapping step gave, or else the origin,
    and `stages` are those after it."""

    origin: Any
    steps: tuple[Step, ...]
    source: Any
    stages: tuple[MakeStage, ...]
    loop_use: LoopUse
    max_backlog: int

    @property
    def needs_loop(self) -> bool:
        return self.loop_use is LoopUse.ALWAYS


class Planned:
    """A Pipeline, for the modules that it is built on."""

    _plan: Plan


def plan_of(pipeline: Planned) -> Plan:
    return pipeline._plan


# Set while a diagram is drawn, so that it can tap the pipelines that a stock operator reads.
WATCHER: ContextVar[Callable[[Plan], Plan] | None] = ContextVar("watcher", default=None)


def watched(plan: Plan) -> Plan:
    return watch(plan) if (watch := WATCHER.get()) else plan
