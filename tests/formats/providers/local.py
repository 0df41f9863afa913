"""A provider on loopback that gives prepared bodies, and each SDK pointed at it."""

import json
from collections import deque
from contextlib import contextmanager
from random import Random
from struct import pack
from zlib import crc32

import boto3
from aiobotocore.session import get_session
from google import genai

from tests.helpers import cut
from tests.servers import serving

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


class Local:
    url = ""

    def __init__(self):
        self.answers, self.requests = deque(), []

    def gives(self, body, content_type="text/event-stream", status=200):
        self.answers.append((body if isinstance(body, bytes) else b"".join(body), content_type, status))
        return self

    def gives_json(self, value, status=200):
        return self.gives(json.dumps(value).encode(), "application/json", status)

    async def answer(self, receive, send):
        request = b""
        while (message := await receive()).get("more_body"):
            request += message["body"]
        self.requests.append(json.loads(request + message.get("body", b"") or b"null"))
        body, content_type, status = self.answers.popleft()
        await send(
            {"type": "http.response.start", "status": status, "headers": [(b"content-type", content_type.encode())]}
        )
        for piece in cut(body, Random(0)):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    @property
    def settings(self):
        return {"api_key": "none", "base_url": self.url}

    @property
    def _aws(self):
        return {
            "service_name": "bedrock-runtime",
            "region_name": "us-east-1",
            "endpoint_url": self.url,
            "aws_access_key_id": "none",
            "aws_secret_access_key": "none",
        }

    def boto3(self):
        return boto3.client(**self._aws)

    def aiobotocore(self):
        return get_session().create_client(**self._aws)

    def genai(self):
        return genai.Client(api_key="none", http_options={"base_url": self.url})


@contextmanager
def local_provider():
    local = Local()

    async def app(scope, receive, send):  # uvicorn takes a bound method for an app of ASGI 2
        await local.answer(receive, send)

    with serving(app) as local.url:
        yield local


def aws_frame(payload, **headers):
    """`event_type="x"` is the header `:event-type`."""
    pairs = [(f":{name.replace('_', '-')}".encode(), value.encode()) for name, value in headers.items()]
    head = b"".join(bytes([len(name)]) + name + pack(">BH", 7, len(value)) + value for name, value in pairs)
    body = json.dumps(payload).encode()
    sizes = pack(">II", 16 + len(head) + len(body), len(head))
    frame = sizes + pack(">I", crc32(sizes)) + head + body
    return frame + pack(">I", crc32(frame))
