import pytest

from .answers import NAMED
from .raw import issued_in
from .stand_ins import stand_ins


@pytest.fixture(scope="module")
def ask():
    with stand_ins(issued_in(NAMED.values())) as ask:
        yield ask
