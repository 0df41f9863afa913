from random import Random

import pytest

from .mutations import damaged_body, read_and_write


@pytest.mark.parametrize("dialect", ["vercel", "ag-ui"])
def test_only_a_protocol_error_escapes(dialect):
    random = Random(0)
    outcomes = [read_and_write(damaged_body(dialect, random.choice, lambda: "x"), dialect) for _ in range(600)]
    assert 100 < sum(outcomes) < 500
