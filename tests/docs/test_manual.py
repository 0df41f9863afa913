"""Every example in the manual runs, and prints what the manual says."""

import ast
import asyncio
import inspect
import os
import re
import runpy
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, suppress
from enum import Enum
from importlib import import_module
from pathlib import Path

import httpx
import pytest

import essessey_rx
from essessey_rx import aio, decode_sse, reassemble
from essessey_rx.chat import User, to_messages
from essessey_rx.extend import Dialect, Provider
from tests.helpers import ROOT, payloads
from tests.scripted_provider import CALLS, make_app
from tests.servers import configure_django, nats_server, redis_server, serving
from tests.test_package import MODULES

PAGES = [ROOT / "README.md", *sorted({page.resolve() for page in (ROOT / "docs").rglob("*.md")})]
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:```output\n(.*?)^```)?", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(text):
    return re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)


@pytest.fixture
async def run_page(tmp_path, monkeypatch, capsys):
    """Gives a page's variables, and `requests`: what the scripted provider was asked."""
    requests, clients = [], []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    async def run(page):
        text, names = page.read_text(), {"__name__": "example"}
        for variable, server in {"REDIS_URL": lambda: redis_server(tmp_path), "NATS_URL": nats_server}.items():
            if variable in text:
                monkeypatch.setenv(variable, servers.enter_context(server()).url)
        for language, code, expected in EXAMPLE.findall(text):
            if language == "python":
                running = eval(compile(code, name_of(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
                if inspect.isawaitable(running):
                    await running
                printed = capsys.readouterr().out
            elif code.startswith("make demo"):
                continue  # test_install.py runs these
            else:
                printed = subprocess.check_output(["bash", "-o", "pipefail", "-ec", code], text=True)
            assert printed == expected or not expected
        clients.extend(value for value in names.values() if type(value).__name__ in ("AsyncOpenAI", "AsyncAnthropic"))
        return names | {"requests": requests}

    with ExitStack() as servers:
        url = servers.enter_context(serving(make_app(requests)))
        for name, value in {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}.items():
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.replace("BASE_URL", "API_KEY"), "none")
        monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
        yield run
        for client in clients:
            await client.close()


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=name_of)
async def test_the_examples_run(page, run_page):
    await run_page(page)


async def test_the_readmes_backend_holds_a_conversation(run_page):
    names = await run_page(ROOT / "README.md")
    body = {"id": "chat", "messages": to_messages([User("Hi")], "vercel")}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(names["app"]), base_url="http://127.0.0.1") as client:
        first = payloads((await client.post("/chat", json=body)).content | decode_sse())
        [request] = [event for event in first if event["type"] == "tool-approval-request"]
        part = {"type": "tool-refund", "toolCallId": "call_2", "input": {"amount": 500}, "state": "approval-responded"}
        part["approval"] = {"id": request["approvalId"], "approved": True}
        body["messages"].append({"id": first[0]["messageId"], "role": "assistant", "parts": [part]})
        second = payloads((await client.post("/chat", json=body)).content | decode_sse())
        assert (await client.post("/chat", json=body)).status_code == 409
        assert (await client.post("/chat", content="{")).status_code == 400
    assert second[0] == first[0]
    assert "".join(event.get("delta", "") for event in second) == "It is sunny in Paris.; Refunded #.#."
    history = await names["conversations"].history("chat", owner="ann")
    assert to_messages(history, "openai-chat")[-1]["content"] == "It is sunny in Paris.; Refunded 5.0."
    await names["conversations"].aclose()


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((docs/.*?)\)", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == PAGES[1:]


async def test_the_flask_and_django_views_answer(run_page):
    configure_django()
    names = await run_page(ROOT / "docs/guides/serving.md")
    for body in names["site"].test_client().post("/chat").data, iter(names["django_chat"](None)):
        assert reassemble(body | decode_sse()).text == "Hello"


async def test_the_agent_loops_run_two_rounds_with_parallel_tools(run_page):
    names = await run_page(ROOT / "docs/guides/tools.md")
    for turn in names["openai_turn"], names["anthropic_turn"]:
        assert [block.type for block in turn.blocks] == ["thinking", *["tool_use"] * 2, *["tool_result"] * 2, "text"]
        assert (turn.text, turn.stop_reason, turn.output_tokens) == ("18 C, sunny; 4 C, sleet", "end_turn", 10)
    _, to_anthropic, _, to_openai = (request["messages"] for request in names["requests"])
    assert [(call["id"], call["function"]["arguments"]) for call in to_openai[1]["tool_calls"]] == CALLS
    assert [message["tool_call_id"] for message in to_openai[2:]] == ["call_1", "call_2"]
    assert to_anthropic[1]["content"][:3] == [
        {"type": "thinking", "thinking": "Two cities.", "signature": "signed"},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "tool_use", "id": "call_1", "name": "get_weather", "input": {"city": "Paris"}},
    ]


def public_callables():
    """By the names that the manual may call them: their own, and for a method, that alone."""
    found = defaultdict(list)
    for module in (import_module(f"essessey_rx{suffix}") for suffix in MODULES):
        for name, value in ((name, getattr(module, name)) for name in module.__all__):
            if inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, Exception | Enum)):
                found[name].append(value)
            for member, method in inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else ():
                if str(getattr(method, "__module__", "")).startswith("essessey_rx") and not member.startswith("_"):
                    found[member].append(method)
    return found


def is_true_of(shown, function):
    """It may leave out parameters at the end, and defaults. What it shows must be there, of that kind and value."""
    real = [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"]
    positional = [parameter for parameter in real if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
    by_keyword = {parameter.name: parameter for parameter in real if parameter.kind is parameter.KEYWORD_ONLY}
    defaults = [None] * (len(shown.args) - len(shown.defaults)) + shown.defaults
    pairs = [*zip(shown.args, defaults, [*positional, *[None] * len(defaults)], strict=False)]
    pairs += [
        (arg, value, by_keyword.get(arg.arg)) for arg, value in zip(shown.kwonlyargs, shown.kw_defaults, strict=True)
    ]
    return all(
        parameter
        and parameter.name == arg.arg
        and (value is None or eval(ast.unparse(value), vars(essessey_rx) | vars(aio)) == parameter.default)
        for arg, value, parameter in pairs
    )


def signatures_in(text, known):
    """Code that reads as a definition, and has a default or a star, is taken for one. Other code is a call."""
    for name, parameters in re.findall(r"`(?:await )?(?:\w+\.)?(\w+)\(([^`]*)\)`", prose_of(text)):
        with suppress(SyntaxError):
            shown = ast.parse(f"def f({parameters}): pass").body[0].args
            has_required = len(shown.args) > len(shown.defaults)
            is_a_call = "..." in parameters or not (has_required or "*" in parameters or len(shown.args) > 1)
            if name in known and ("=" in parameters or "*" in parameters) and not is_a_call:
                yield name, parameters, shown


def test_the_signatures_in_the_manual_are_the_real_ones():
    known = public_callables()
    found = [(name_of(page), *each) for page in PAGES for each in signatures_in(page.read_text(), known)]
    assert len(found) > 25
    assert [
        f"{page}: {name}({parameters})"
        for page, name, parameters, shown in found
        if not any(is_true_of(shown, function) for function in known[name])
    ] == []
    [(*_, wrong)] = signatures_in('`Publisher(sink, dialect="essessey", logger=None)`', known)
    assert not is_true_of(wrong, essessey_rx.Publisher)


@pytest.mark.parametrize("base", [Provider, Dialect])
def test_the_reference_has_every_member_that_a_subclass_can_use(base):
    section = (ROOT / "docs/reference/extending.md").read_text().split(f"\n## `{base.__name__}`")[1].split("\n## ")[0]
    members = [name for name in dir(base) if not name.startswith("_")]
    assert [name for name in members if not re.search(rf"`{name}\b", prose_of(section))] == []


def test_the_diagrams_are_current(tmp_path):
    folder = ROOT / "docs" / "diagrams"
    asyncio.run(runpy.run_path(str(folder / "draw.py"))["draw"](tmp_path))
    drawn, stored = ({path.name: path.read_text() for path in place.glob("*.svg")} for place in (tmp_path, folder))
    assert drawn == stored, "run `make diagrams`"


def anchors_in(page):
    """Each heading's anchor, as GitHub makes it."""
    headings = re.findall(r"^#+ (.*)", prose_of(page.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def broken_links(page):
    """An anchor must match exactly one heading."""
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose_of(page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.is_file() or (anchor and anchors_in(target).count(anchor) != 1):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_link_to_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `to_turn()` run\n## Twice\n## Twice\n```python\n# comment\n```\n"
        "[a](#the-to_turn-run) [b](page.md) [c](gone.md) [d](page.md#gone) [e](#twice) [f](#comment)"
    )
    assert list(broken_links(page)) == ["gone.md", "page.md#gone", "#twice", "#comment"]


def test_the_pages_that_the_code_names_exist():
    files = [ROOT / "Makefile", *(ROOT / "essessey_rx").rglob("*.py"), *(ROOT / "tests").rglob("*.py")]
    named = [(file, path) for file in files for path in re.findall(r"(?<![\w/])docs/[\w/-]+\.\w+", file.read_text())]
    assert [f"{name_of(file)}: {path}" for file, path in named if not (ROOT / path).is_file()] == []
