import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from essessey_rx.sql import Conversations
from tests.servers import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite+aiosqlite:///{tmp_path}/chats.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
async def engine(url):
    yield (engine := create_async_engine(url))
    await engine.dispose()


@pytest.fixture
async def worker(engine):
    """Makes a Conversations on the test's database, as each worker would."""
    made = []

    def make(**options):
        made.append(Conversations(engine.url.database if engine.name == "sqlite" else engine, **options))
        return made[-1]

    yield make
    for each in made:
        await each.aclose()


@pytest.fixture
def conversations(worker):
    return worker()
