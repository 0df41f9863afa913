"""python litellm_gateway.py URL PORT: the example gateway's three routes, on LiteLLM."""

import json
import os
import sys
from functools import partial

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or it would fetch one
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"  # likewise

import litellm
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

CALLS = {
    "/v1/messages": litellm.anthropic.messages.acreate,
    "/v1/chat/completions": litellm.acompletion,
    "/v1/responses": litellm.aresponses,
}


async def serve(call, http):
    body = json.loads(await http.body())
    stream = await call(**body | {"model": "hosted_vllm/m"}, api_base=sys.argv[1], api_key="none", drop_params=True)
    frames = (each if isinstance(each, bytes) else f"data: {each.model_dump_json()}\n\n" async for each in stream)
    return StreamingResponse(frames, media_type="text/event-stream")


routes = [Route(path, partial(serve, call), methods=["POST"]) for path, call in CALLS.items()]
uvicorn.run(Starlette(routes=routes), port=int(sys.argv[2]), log_level="warning")
