"""Fixtures for the tests of the example chat."""

import pytest

from tests.docs.example import Model
from tests.servers import chromium, serving


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def context(browser):
    """The page keeps nothing in the browser, so tests can share this."""
    with browser.new_context() as context:
        yield context


@pytest.fixture
def new_tab(context):
    """Opens a page, which must raise no error, and load nothing from elsewhere."""
    faults = []

    def new_tab(url):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        page.goto(url)
        return page

    yield new_tab
    for page in context.pages:
        page.close()
    assert faults == []


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return tmp_path_factory.mktemp("example") / "chats.db"


@pytest.fixture(scope="module")
def served_model():
    model = Model()
    with serving(model.app) as url:
        model.options = "--url", f"{url}/v1", "--model", "m"
        yield model


@pytest.fixture
def model(served_model):
    yield served_model
    served_model.reset()
