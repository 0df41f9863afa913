"""Histories made from the answers."""

from essessey_rx import *
from essessey_rx.aio import Round
from essessey_rx.chat import User
from tests.helpers import send


class Redactor:
    """Holds back the word that is not yet whole."""

    held = ""

    def write(self, text):
        done, space, self.held = (self.held + text).rpartition(" ")
        return (done + space).replace("secret", "***")

    def flush(self):
        return self.held.replace("secret", "***")


def turn_of(source, **failure):
    return send(source | blocks() | message(), **failure)[0]


def answered(turn, content="18 C"):
    results = [ToolResult(call.id, content) for call in turn.tool_calls]
    fields = {"text": turn.text, "thinking": turn.thinking, "provider_data": turn.provider_data}
    return Round(**fields, calls=turn.tool_calls, results=results, turn=turn)


def turns_of(answer, rich, *operators):
    sources = [answer.source(number, rich) for number in range(len(answer.responses))]
    for operator in operators:
        sources = [source | operator for source in sources]
    return [turn_of(source) for source in sources]


def history_of(turns):
    """It ends as the next request would: with the last turn's results, or else with the user."""
    return [User("Hi"), *map(answered, turns), *([] if turns[-1].tool_calls else [User("Go on")])]
