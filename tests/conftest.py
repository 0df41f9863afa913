import asyncio
import gc
import os
from inspect import iscoroutinefunction

import pytest
import structlog

pytest.register_assert_rewrite("tests.helpers", "tests.recordings")

# These start first, so that no worker is left alone with one of them at the end.
SLOWEST = (
    "tests/sql/test_w",
    "tests/resume/",
    "tests/docs/test_example",
    "tests/typing/",
    "tests/test_install",
    "tests/chat/test_r",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs import millions of objects, which every full garbage collection would walk."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skip is a failure in CI: {report.longrepr}"
    return report


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(SLOWEST))
    for item in items:
        if iscoroutinefunction(getattr(item, "function", None)):
            item.fixturenames.insert(0, "bounded_and_tidy")


@pytest.fixture
async def bounded_and_tidy():
    """Every async test must end in time, leave no task behind, and let no error reach the loop."""
    loop, errors, before = asyncio.get_running_loop(), [], asyncio.all_tasks()
    loop.set_exception_handler(lambda _, context: errors.append(context))
    watchdog = loop.call_later(120, lambda: [task.cancel() for task in asyncio.all_tasks()])
    yield
    watchdog.cancel()
    await asyncio.sleep(0.005)
    assert asyncio.all_tasks() - before - {asyncio.current_task()} == set()
    assert errors == []


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as lines:
        yield lines
    structlog.reset_defaults()
