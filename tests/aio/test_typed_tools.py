from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial, update_wrapper
from itertools import count
from socket import socket
from typing import Annotated, Any

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, validate_call

from essessey_rx import *
from essessey_rx.aio import Tool
from essessey_rx.chat import User, read_chat, to_messages
from tests.aio.agents import PNG, agent, call, run


class Unit(Enum):
    CELSIUS = "C"


class Trip(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    unit: Unit = Unit.CELSIUS


def wipe_tool(make):
    wiped = []

    def wipe(dry_run: bool):
        wiped.extend([] if dry_run else ["the disk"])

    return make(wipe, approval=lambda dry_run: not dry_run), wiped


@pytest.mark.parametrize("false", [False, "false", "no", 0])
async def test_approval_sees_false_however_the_model_spells_it(false):
    tool, wiped = wipe_tool(Tool.typed)
    outcome = await call(tool, {"dry_run": false})
    assert (wiped, len(outcome.approvals), outcome.turn.stop_reason) == ([], 1, "tool_use")


async def test_the_approval_of_a_plain_tool_still_sees_the_arguments_as_they_were_written():
    tool, wiped = wipe_tool(lambda function, approval: Tool(validate_call(function), approval=approval))
    assert ((await call(tool, {"dry_run": "false"})).approvals, wiped) == ([], ["the disk"])


async def test_an_approved_call_runs_with_converted_arguments():
    tool, wiped = wipe_tool(Tool.typed)
    asked = await call(tool, {"dry_run": "false"})
    messages = to_messages([User("Hi"), asked.turn], "vercel")
    part = messages[1]["parts"][1]
    part.update(state="approval-responded", approval=part["approval"] | {"approved": True})
    await run(agent({"f": tool}, resume=read_chat({"messages": messages}, "vercel")))
    assert wiped == ["the disk"]


async def test_approval_and_the_tool_get_the_same_values():
    numbers, seen = count(), []

    def book(trip: Trip, ticket: Annotated[int, Field(default_factory=lambda: next(numbers))], seats: int = 1):
        seen.append((trip, ticket, seats))

    tool = Tool.typed(book, approval=lambda trip, ticket, seats: seen.append((trip, ticket, seats)))
    await call(tool, {"trip": {"day": "2027-01-02", "unit": "C"}})
    assert seen == [(Trip(day=date(2027, 1, 2)), 0, 1)] * 2


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"amount": "lots"}, "amount: Input should be a valid number"),
        ({"amount": "nan"}, "amount: Input should be a finite number"),
        ({}, "amount: Missing required"),
        ({"amount": 1, "force": True}, "force: Unexpected keyword"),
        ({"amount": 1, "trips": [{"day": "soon"}]}, "trips.0.day: Input should be a valid date"),
    ],
)
async def test_bad_arguments_name_the_field_and_the_user_is_not_asked(arguments, named):
    def refund(amount: float, trips: list[Trip] | None = None):
        raise AssertionError

    outcome = await call(Tool.typed(refund, approval=True), arguments)
    assert outcome.told.is_error and outcome.told.content.startswith(f"Invalid arguments: {named}")
    assert (outcome.approvals, outcome.turn.text) == ([], "Done")


async def test_a_validator_that_crashes_is_a_failure_of_the_tool():
    def crash(value):
        raise TypeError("secret")

    def look(key: Annotated[str, AfterValidator(crash)]): ...

    outcome = await call(Tool.typed(look), {"key": "a"})
    assert (outcome.told.content, outcome.shown[0].text) == ("TypeError: secret", "The tool failed with TypeError.")


def test_the_schema_and_description_come_from_the_function():
    def weather(city: "Annotated[str, Field(description='In English')]", json: bool = False, *, it: ToolCall):
        """The weather now.

        Not a forecast.
        """

    tool = Tool.typed(weather)
    assert tool.description == "The weather now.\n\nNot a forecast."
    assert tool.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "In English"},
            "json": {"type": "boolean", "default": False},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


async def test_the_model_cannot_set_what_is_bound_or_is_the_call():
    def orders(user: socket, it: ToolCall, **filters: int):
        """The user's orders."""
        return [user, it.id, filters]

    tool = Tool.typed(partial(orders, user="ann"))
    assert (tool.description, tool.parameters["properties"]) == ("The user's orders.", {})
    assert (await call(tool, {"user": "bob", "it": 1, "year": "2"})).told.content == '["ann","a",{"year":2}]'


class Shop:
    """Looks up a price."""

    async def price(self, day: "date"):
        return day.year

    async def __call__(self, day: "date"):
        return day.year


@pytest.mark.parametrize("function", [Shop().price, Shop(), validate_call(Shop().price), partial(Shop().price)])
async def test_any_callable_can_be_typed(function):
    assert (await call(Tool.typed(function), {"day": "2027-01-02"})).told.content == "2027"


def untyped(ok: int, bad): ...
def opaque(ok: int, bad: socket): ...
def a_function(bad: Callable[[], int]): ...
def unknown(bad: "Missing"): ...
def positional(bad: int, /): ...
def variadic(*bad: int): ...


@pytest.mark.parametrize("function", [untyped, opaque, a_function, unknown, positional, variadic])
def test_a_parameter_with_no_schema_is_refused_by_name(function):
    with pytest.raises(PipelineError, match=f"The parameter 'bad' of {function.__name__}"):
        Tool.typed(function)


async def test_the_return_annotation_need_not_resolve():
    def echo(value: Any) -> "Missing":
        return value

    assert (await call(Tool.typed(echo), {"value": [1]})).told.content == "[1]"


@dataclass
class Bill:
    total: Decimal
    tags: frozenset[str]


BILL, DUMPED = Bill(Decimal("1.50"), frozenset("a")), '{"total":"1.50","tags":["a"]}'


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (BILL, DUMPED),
        (Trip(day=date(2027, 1, 2)), '{"day":"2027-01-02","unit":"C"}'),
        (ToolResult("", BILL), DUMPED),
        ([BILL, PNG], [DUMPED, PNG]),
        ("plain", "plain"),
        (None, "null"),
    ],
)
async def test_a_result_is_anything_that_pydantic_can_dump(value, content):
    def gives():
        return value

    def yields():
        yield BILL
        yield value

    assert (await call(Tool.typed(gives))).told.content == content
    outcome = await call(Tool.typed(yields))
    assert (outcome.told.content, outcome.progress[0]) == (content, {"total": "1.50", "tags": ["a"]})


async def test_a_clients_tool_is_left_to_it_only_with_valid_arguments():
    def locate(accuracy: int):
        raise AssertionError

    tool = Tool.typed(locate, client=True)
    assert (await call(tool, {"accuracy": 1})).turn.stop_reason == "tool_use"
    assert (await call(tool, {"accuracy": "fine"})).told.content.startswith("Invalid arguments: accuracy")


async def test_a_copy_with_other_settings_still_validates():
    tool, wiped = wipe_tool(Tool.typed)
    await call(replace(tool, approval=False, description="Mine"), {"dry_run": "false"})
    assert wiped == ["the disk"]


def test_a_tool_without_the_new_fields_prints_and_hashes_as_it_did():
    assert repr(Tool(client=True)) == "Tool(function=None, approval=False, client=True, timeout=None)"
    assert len({Tool(client=True), Tool(client=True), Tool(client=True, parameters={})}) == 2


def orders(user: str, limit: int = 5):
    return f"{limit} of {user}'s"


@pytest.mark.parametrize("approval", [lambda user: user == "guest", lambda args: "limit" not in args])
async def test_an_approval_that_names_what_it_cannot_get_runs_nothing(approval):
    assert (await call(Tool.typed(partial(orders, "guest"), approval=approval))).told.is_error
    assert (await call(Tool.typed(partial(orders, "guest"), approval=lambda arguments: arguments["limit"]))).approvals


@pytest.mark.parametrize("bound", [partial(orders, user="ann"), partial(orders, "ann")])
async def test_a_partial_that_looks_like_its_function_still_binds(bound):
    tool = Tool.typed(update_wrapper(bound, orders))
    assert list(tool.parameters["properties"]) == ["limit"] and (await call(tool)).told.content == "5 of ann's"
    assert "bob" not in (await call(tool, {"user": "bob"})).told.content


async def test_kwargs_are_no_way_round_an_alias():
    def pay(amount: Annotated[int, Field(alias="sum", le=100)], **notes: Any):
        return [amount, notes]

    assert (await call(Tool.typed(pay), {"sum": 1, "amount": 9999, "to": "Bo"})).told.content == '[1,{"to":"Bo"}]'


def test_an_iterable_is_refused_since_approval_would_use_it_up():
    def wipe(paths: Iterable[str]): ...

    with pytest.raises(PipelineError, match=r"'paths' of wipe.*a list in place of an Iterable"):
        Tool.typed(wipe)


async def test_a_file_inside_a_value_is_not_turned_into_text():
    told = (await call(Tool.typed(lambda: {"shots": [Attachment("image/png", b"abc")]}))).told
    assert told.is_error and "in a list beside" in told.content
