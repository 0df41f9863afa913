"""python -m tests.gateway.llama URL: each SDK through the example gateway, to each API of a running llama-server.

A small model cannot be made to call a tool, so the first call is scripted. The server's own count of the prompt shows
that the tool's result has reached the model.
"""

import sys

import httpx

from essessey_rx import ToolCall, blocks, message, to_turn
from essessey_rx.gateway import read_request, write_reply
from tests.chat.llama import require

from .bodies import CLIENTS
from .example import example
from .rounds import asking, following
from .test_replies import content_of, reply_of
from .test_respond import PATH_OF

CALL = ([ToolCall("a", "weather", {"city": "Oslo"})] | blocks() | message() | to_turn()).result()


def answer(url, client, stream, result):
    limit = {"max_output_tokens" if client == "openai-responses" else "max_tokens": 24}
    first = asking(client, stream=stream, temperature=0, **limit)
    body = following(first, client, write_reply(CALL, read_request(first, client)), result)
    reply = reply_of(httpx.post(f"{url}/{PATH_OF[client]}", json=body, timeout=300).raise_for_status(), client)
    counts = ("prompt_tokens", "input_tokens", "cache_read_input_tokens")
    return content_of(reply, client), sum(reply["usage"].get(name, 0) for name in counts)


if __name__ == "__main__":
    for format in CLIENTS:
        with example(f"{sys.argv[1].rstrip('/').removesuffix('/v1')}/{PATH_OF[format]}", format) as server:
            for client in CLIENTS:
                streamed, short = answer(server.url, client, True, "4 C")
                whole, long = answer(server.url, client, False, "4 C" + ", and wind" * 10)
                print(f"{client} to {format}: {streamed[0]!r}, {short} and {long} tokens in")
                require(any(streamed[:3]) and any(whole[:3]), "the model said nothing")
                require(long >= short + 20, "the tool's result did not reach the model")
    print("All nine pairs passed.")
