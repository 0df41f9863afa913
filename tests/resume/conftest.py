import pytest
from redis.asyncio import Redis

from essessey_rx.resume import *
from tests.eager import task_factory  # noqa: F401
from tests.servers import redis_server


@pytest.fixture
def server(tmp_path, request):
    with redis_server(tmp_path, "--appendonly", "yes", name=getattr(request, "param", "redis-server")) as server:
        yield server


@pytest.fixture
async def redis(server):
    async with Redis.from_url(server.url) as client:
        yield client


@pytest.fixture(params=["memory", "redis"])
def backend(request):
    return request.getfixturevalue("redis") if request.param == "redis" else None


@pytest.fixture
async def make(backend):
    made = []

    def make(timeout=15, abandon_after=None, **limits):
        store = RedisStore(backend, **limits) if backend else MemoryStore(**limits)
        made.append(Streams(store, timeout=timeout, abandon_after=abandon_after))
        return made[-1]

    yield make
    for streams in made:
        await streams.aclose()
