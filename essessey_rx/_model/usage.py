"""All the adding up of token usage: within a stream, across several streams, and for a finished Turn."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from secrets import token_hex
from typing import Any

from .._util.json import without_none
from .chunks import Finish, TokenUsage
from .field_types import checked


def sum_usage(usages: Sequence[TokenUsage]) -> TokenUsage:
    """Each count summed where it is known, and the last model. It is partial if any of them is."""
    return TokenUsage(
        input_tokens=sum_known(usage.input_tokens for usage in usages),
        output_tokens=sum_known(usage.output_tokens for usage in usages),
        cache_read_tokens=sum_known(usage.cache_read_tokens for usage in usages),
        cache_write_tokens=sum_known(usage.cache_write_tokens for usage in usages),
        reasoning_tokens=sum_known(usage.reasoning_tokens for usage in usages),
        model=next((usage.model for usage in reversed(usages) if usage.model is not None), None),
        partial=any(usage.partial for usage in usages),
    )


def sum_known(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def by_model(usages: Sequence[TokenUsage]) -> list[TokenUsage]:
    groups: dict[str | None, list[TokenUsage]] = {}
    for usage in usages:
        groups.setdefault(usage.model, []).append(usage)
    return [sum_usage(group) for group in groups.values()]


def total_tokens(usage: TokenUsage) -> int | None:
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    return usage.input_tokens + usage.output_tokens


class Tally:
    """One stream's `Finish` chunks so far: the latest stop reason and counts, and the usage of each response."""

    # Released pickles hold this class, so its name and slots must stay.
    __slots__ = ("_positions", "input_tokens", "output_tokens", "stop_reason", "usages")

    def __init__(self) -> None:
        self.stop_reason: str | None = None
        self.output_tokens: int | None = None
        self.input_tokens: int | None = None
        self.usages: list[TokenUsage] = []
        self._positions: dict[Hashable, int] = {}  # in `usages`, of the responses that may still report

    def add(self, finish: Finish) -> int | None:
        """Return the position in `usages` that was added or replaced, if there is one."""
        finish = checked(finish)
        self.stop_reason = finish.stop_reason or self.stop_reason
        self._set_counts(finish.output_tokens, finish.input_tokens)
        position = self._positions.get(finish.response)
        earlier = None if position is None else self.usages[position]
        usage = usage_in(finish, earlier)
        if usage is None:
            position = None
        elif position is None:
            position = self._positions[finish.response] = len(self.usages)
            self.usages.append(usage)
        else:
            self.usages[position] = usage
        if finish.stop_reason and finish.response is not None:
            self._positions.pop(finish.response, None)  # so that a replay of the response is counted again
        return position

    def add_totals(self, finish: Finish, usages: Sequence[TokenUsage]) -> None:
        """Take the totals from the end of a message. They repeat any usage seen so far, so they do not add to it."""
        self.stop_reason = finish.stop_reason or self.stop_reason
        self._set_counts(finish.output_tokens, finish.input_tokens)
        if not self.usages and (usages or finish.output_tokens or finish.input_tokens is not None):
            self.usages += usages or [TokenUsage(finish.input_tokens, finish.output_tokens)]

    def completed_by(self, upstream: "Tally") -> "Tally":
        """A new tally with upstream's usages, which have more detail, and with its counts where ours are unknown."""
        tally = Tally()
        tally.stop_reason, tally.usages = self.stop_reason, upstream.usages or self.usages
        tally._set_counts(upstream.output_tokens, upstream.input_tokens)
        tally._set_counts(self.output_tokens, self.input_tokens)
        return tally

    def _set_counts(self, output_tokens: int | None, input_tokens: int | None) -> None:
        if output_tokens is not None:
            self.output_tokens = output_tokens
        if input_tokens is not None:
            self.input_tokens = input_tokens


class TallyGroup:
    """For streams that are joined into one. A later count replaces an earlier one, so each must be the sum of all."""

    def __init__(self) -> None:
        self._id = token_hex(8)
        self._tallies: dict[Hashable, tuple[int, Tally]] = {}  # by stream, each with its number
        self._output_tokens: int | None = None
        self._input_tokens: int | None = None

    def report(self, stream: Hashable, finish: Finish) -> Finish | None:
        """Add one stream's Finish. If that has usage, return a Finish with it, and with the counts of the group."""
        number, tally = self._tallies.setdefault(stream, (len(self._tallies), Tally()))
        output_before, input_before = tally.output_tokens, tally.input_tokens
        if (position := tally.add(finish)) is None:
            return None
        self._output_tokens = _updated_sum(self._output_tokens, output_before, tally.output_tokens)
        self._input_tokens = _updated_sum(self._input_tokens, input_before, tally.input_tokens)
        usage, response = tally.usages[position], f"{self._id} {number} {position}"
        return Finish(None, self._output_tokens, self._input_tokens, usage=usage, response=response)


def _updated_sum(total: int | None, before: int | None, after: int | None) -> int | None:
    return total if after is None else (total or 0) - (before or 0) + after


def usage_in(finish: Finish, earlier: TokenUsage | None) -> TokenUsage | None:
    """The usage that a Finish reports. One made by hand may give the two counts apart from it, and one at a time."""
    if finish.usage and finish.response is not None:  # the counts beside it may be those of a whole TallyGroup
        return finish.usage
    if finish.usage is None and finish.input_tokens is None and finish.output_tokens is None:
        return None
    counts: dict[str, Any] = {}
    for each in earlier, finish, finish.usage:
        if each:
            counts |= without_none(input_tokens=each.input_tokens, output_tokens=each.output_tokens)
    return replace(finish.usage or earlier or TokenUsage(), **counts)
