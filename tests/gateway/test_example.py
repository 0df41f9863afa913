import httpx
import pytest

from tests.formats.providers.local import local_provider
from tests.scripted_provider import sse

from .bodies import CLIENTS
from .example import example
from .rounds import asking, following
from .test_replies import content_of
from .test_respond import PATH_OF, ask
from .upstream import items_of


def test_its_scripted_model_calls_a_tool_on_each_route():
    with example() as server:
        for client in CLIENTS:
            url, body = f"{server.url}/{PATH_OF[client]}", asking(client)
            second = following(body, client, httpx.post(url, json=body).json())
            assert content_of(httpx.post(url, json=second).json(), client)[0] == "The tool gave: Sunny"
            assert ask(server.url, client, stream=True) == "Hello from the scripted model."
            assert httpx.post(url, content="{").json()["error"]["type"] == "invalid_request_error"
            assert httpx.post(url, json=body, headers={"origin": "https://example.com"}).status_code == 403


@pytest.mark.parametrize("format", [*CLIENTS, "gemini", "ollama"])
def test_it_serves_a_real_server(format):
    with local_provider() as local, example(local.url, format, MODEL="mine") as server:
        for client in CLIENTS:
            local.gives(sse(items_of(format, [("text", "Hi")])).body)
            assert ask(server.url, client, stream=False) == "Hi"
        assert [request.get("model", "mine") for request in local.requests] == ["mine"] * 3
