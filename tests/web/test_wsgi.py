import flask
import pytest
from django.http import StreamingHttpResponse

from essessey_rx import *
from tests.helpers import TURN, send, stream
from tests.servers import configure_django

EXPECTED, _ = send(TURN | blocks() | message())


def flask_body(frames):
    app = flask.Flask(__name__)
    app.get("/")(lambda: flask.Response(iter(frames), mimetype="text/event-stream"))
    response = app.test_client().get("/")
    return response.iter_encoded(), response.close


def django_response(frames):
    configure_django()
    return StreamingHttpResponse(frames, content_type="text/event-stream")


def django_body(frames):
    response = django_response(iter(frames))
    return iter(response), response.close


@pytest.mark.parametrize("serve", [flask_body, django_body])
def test_encode_sse_streams_lazily_and_a_hang_up_closes_the_source(serve):
    assert reassemble(serve(TURN | blocks() | message() | encode_sse())[0] | decode_sse()) == EXPECTED
    source, turns = (chunk for chunk in TURN), []
    body, close = serve(source | blocks() | message() | encode_sse(on_turn=turns.append))
    assert any(b"Checking" in frame for frame in body)
    close()
    assert (source.gi_frame, turns[0].text, turns[0].error) == (None, "Checking ", "The response was cancelled.")


async def test_django_takes_an_async_pipeline():
    response = django_response(stream(TURN) | blocks() | message() | encode_sse())
    assert reassemble([frame async for frame in response] | decode_sse()) == EXPECTED
