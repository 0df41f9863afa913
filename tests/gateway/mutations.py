"""Bodies with fields broken, moved and swapped, inside their seals too."""

import asyncio
import json
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import replace
from functools import cache

from essessey_rx import ProtocolError, Text, blocks, message, to_turn
from essessey_rx.chat import User
from essessey_rx.gateway import read_request, write_reply, write_request
from tests.chat.answers import MADE
from tests.chat.mutations import damaged

from .bodies import PROVIDERS, accepted
from .rounds import asking, second_body

_SEAL = re.compile(r"(?<=essessey1\.)[\w+/=]+")
_TURN = ([Text("Hi")] | blocks() | message() | to_turn()).result()


@cache
def bodies_of(format):
    """The recordings with their long strings cut short, and a body with the seals of each kind of answer."""
    recorded = [re.sub(r'(?<=")([^"\\]{80})[^"\\]+', r"\1", json.dumps(body)) for body in accepted(format)]
    sealed = [asyncio.run(second_body(asking(format), format, answer.source(0, rich=True))) for answer in MADE]
    return [*recorded, *map(json.dumps, sealed)]


def damaged_body(format, pick, any_text):
    bodies = bodies_of(format)
    if pick([True, False, False]) and (seals := _SEAL.findall(body := pick(bodies))):
        seal = pick(seals)
        return body.replace(seal, b64encode(damaged([b64decode(seal)], pick, any_text).encode()).decode())
    return damaged(bodies, pick, any_text)


def read_and_write(body, format):
    """Gives whether it was read. Only a ProtocolError, which is a 400 in its format, may come of a bad body."""
    try:
        request = read_request(body, format)
    except ProtocolError as error:
        assert error.client_format == format
        return False
    json.dumps(write_reply(_TURN, request))
    changed = replace(request, system="New", history=[*request.history[1:], User("Hi")], tools=request.tools[1:])
    for each, target in [(changed, format), *((request, target) for target in PROVIDERS)]:
        with suppress(ProtocolError):
            json.dumps(write_request(each, target), ensure_ascii=False, allow_nan=False, default=bytes.hex).encode()
    return True
