import os

import pytest

from .local import QUIET, local_provider

os.environ.update(QUIET)  # LiteLLM reads its setting when it is imported


@pytest.fixture(scope="package")
def _local():
    with local_provider() as local:
        yield local


@pytest.fixture
def local(_local):
    _local.answers.clear()
    _local.requests.clear()
    return _local
