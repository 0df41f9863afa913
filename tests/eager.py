"""Python has eager tasks from 3.12. CI runs these cases in its lowest-versions environment, which is on 3.12."""

import asyncio

import pytest


@pytest.fixture(params=["lazy", "eager"] if hasattr(asyncio, "eager_task_factory") else ["lazy"])
async def task_factory(request):
    if request.param == "eager":
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
