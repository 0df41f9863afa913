"""Tools whose parameters are of each kind that a provider may refuse."""

from enum import Enum
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from essessey_rx.aio import Tool


class Seat(Enum):
    WINDOW, AISLE = "window", "aisle"


class Stop(BaseModel):
    city: str
    nights: int | None = None


class Route(BaseModel):
    stop: Stop
    branches: list["Route"] = []


def book(
    route: Route,
    seat: Seat,
    back: Seat | None = None,
    note: Annotated[str | None, Field(description="For the crew")] = None,
    meal: Literal["fish", "none"] = "none",
    position: tuple[float, float] = (0, 0),
):
    """Book a trip."""


def now(): ...


EITHER = {"oneOf": [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "email")]}
TOOLS = {
    "book": Tool.typed(book),
    "now": Tool.typed(now),
    "find": Tool(client=True, description="Find a user.", parameters=EITHER),
    "route": Tool(client=True, parameters=Route.model_json_schema()),
}
