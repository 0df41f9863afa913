"""Token counts, added up."""

from collections.abc import Hashable, Sequence
from dataclasses import astuple, replace

from .._util.json import without_none
from .chunks import Finish, TokenUsage


def sum_usage(usages: Sequence[TokenUsage]) -> TokenUsage:
    """Each count summed where it is known, and the last model."""
    if not usages:
        return TokenUsage()
    *counts, models = (
        [value for value in column if value is not None] for column in zip(*map(astuple, usages), strict=True)
    )
    return TokenUsage(*(sum(given) if given else None for given in counts), models[-1] if models else None)  # type: ignore[call-arg,arg-type]


def by_model(usages: Sequence[TokenUsage]) -> list[TokenUsage]:
    groups: dict[str | None, list[TokenUsage]] = {}
    for usage in usages:
        groups.setdefault(usage.model, []).append(usage)
    return [sum_usage(group) for group in groups.values()]


def total_tokens(usage: TokenUsage) -> int | None:
    return (
        None if usage.input_tokens is None or usage.output_tokens is None else usage.input_tokens + usage.output_tokens
    )


class Tally:
    """What a stream's `Finish` chunks come to."""

    __slots__ = ("_positions", "input_tokens", "output_tokens", "stop_reason", "usages")

    def __init__(self) -> None:
        self.stop_reason: str | None = None
        self.output_tokens: int | None = None
        self.input_tokens: int | None = None
        self.usages: list[TokenUsage] = []
        self._positions: dict[Hashable, int] = {}  # in `usages`, of the responses that may still report

    def add(self, finish: Finish) -> None:
        self.stop_reason = finish.stop_reason or self.stop_reason
        if finish.output_tokens is not None:
            self.output_tokens = finish.output_tokens
        if finish.input_tokens is not None:
            self.input_tokens = finish.input_tokens
        position = self._positions.get(finish.response)
        if usage := usage_in(finish, None if position is None else self.usages[position]):
            if position is None:
                self._positions[finish.response] = len(self.usages)
                self.usages.append(usage)
            else:
                self.usages[position] = usage
        if finish.stop_reason and finish.response is not None:
            self._positions.pop(finish.response, None)  # so that a replay of it counts as another


def usage_in(finish: Finish, earlier: TokenUsage | None) -> TokenUsage | None:
    """A Finish made by hand has only the two counts, and may give them one at a time."""
    if finish.usage or (finish.input_tokens is None and finish.output_tokens is None):
        return finish.usage
    return replace(
        earlier or TokenUsage(), **without_none(input_tokens=finish.input_tokens, output_tokens=finish.output_tokens)
    )
