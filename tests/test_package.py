"""What the package promises, and how its parts may depend on one another."""

import ast
import inspect
import re
import subprocess
import sys
from enum import Enum
from importlib import import_module
from importlib.util import resolve_name
from types import UnionType

import pytest

from essessey_rx._cli import _parser
from tests.helpers import ROOT

MODULES = [
    "",
    ".aio",
    ".chat",
    ".extend",
    ".gateway",
    ".mcp",
    ".nats",
    ".notebook",
    ".otel",
    ".resume",
    ".sql",
    ".testing",
    ".web",
]
PROTOCOLS = ("__call__", "__or__", "__ror__", "__iter__", "__aiter__", "__await__", "__enter__")


def signature(function):
    """Names, kinds and defaults: what a call depends on."""
    whole = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in whole.parameters.values()]
    # A default that is a class or a function prints with its module or its address, which is no part of the API.
    shown = re.sub(r"<(?:class '[\w.]+\.|function )(\w+)[^>]*>", r"\1", str(inspect.Signature(parameters)))
    return "async " * inspect.iscoroutinefunction(function) + shown


def describe(name, value):
    if isinstance(value, UnionType):
        yield from (f"{name} | {member.__name__}" for member in value.__args__)
    elif isinstance(value, dict):
        yield from (f"{name}[{key.__name__}]" for key in value)
    elif not inspect.isclass(value):
        yield f"{name} {signature(value)}"
    elif issubclass(value, Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
    elif issubclass(value, Exception):
        yield f"{name} < {', '.join(base.__name__ for base in value.__bases__)}"
        members = {*vars(value), *vars(value())} - {*dir(value.__base__())}
        yield from (f"{name}.{member}" for member in sorted(members) if not member.startswith("_"))
    else:
        made_by_us = value.__name__ in ("Pipeline", "Operator", "Run", "Diagram", "Sink")
        yield name if made_by_us else f"{name} {signature(value.__init__)}"
        ours = [vars(base) for base in reversed(value.__mro__) if base.__module__.startswith("essessey_rx")]
        for member, thing in sorted({key: thing for members in ours for key, thing in members.items()}.items()):
            if not member.startswith("_") or member in PROTOCOLS:
                yield f"{name}.{member} {signature(thing) if inspect.isfunction(thing) else ''}".rstrip()


def public_api():
    for module in (import_module(f"essessey_rx{suffix}") for suffix in MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for command, parser in _parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            yield " ".join(["essessey-rx", command, *(action.option_strings or [action.dest]), *(action.choices or [])])


def test_the_public_api_is_as_recorded():
    """A line may be added to the record, or gain an optional parameter. Any other change breaks users."""
    recorded = (ROOT / "tests" / "public_api.txt").read_text().splitlines()
    assert list(public_api()) == recorded


@pytest.mark.parametrize("suffix", MODULES)
def test_every_public_name_is_in_the_manual(suffix):
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    assert [
        name for name in import_module(f"essessey_rx{suffix}").__all__ if not re.search(rf"\b{name}\b", manual)
    ] == []


def imports_of(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way_as_the_architecture_page_says():
    table = re.findall(r"^\| (`(?:_|aio).*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    rank = {name: row for row, cell in enumerate(table) for name in re.findall(r"\w+", cell)}
    top = len(table) - 1
    for path in (ROOT / "essessey_rx").rglob("*.py"):
        part = path.relative_to(ROOT).parts[1].removesuffix(".py")
        if part in ("__init__", "__main__", "_old_pickles"):
            continue
        for package, _, rest in (name.partition(".") for name in imports_of(path)):
            other = rest.partition(".")[0]
            assert package != "essessey_rx" or other == part or rank[other] <= min(rank[part], top - 1), (path, other)
            assert package != "aiostream" or part == "aio", path
            assert package != "reactivex" or rank[part] >= rank["_engine"], path


def test_no_module_touches_anothers_private_members():
    touched = []
    for path in (ROOT / "essessey_rx").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own |= {
            node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
        }
        names = [node.attr for node in attributes if ast.unparse(node.value) != "self"]
        names += [
            alias.name for node in nodes if isinstance(node, ast.ImportFrom) and node.module for alias in node.names
        ]
        # Jupyter's hooks and those of named tuples are public, whatever their spelling.
        private = {name for name in names if re.fullmatch(r"_(?!_|repr_|asdict|replace)\w+", name)}
        touched += [f"{path.relative_to(ROOT)}: {name}" for name in sorted(private - own)]
    assert touched == []


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)


def test_only_aio_loads_aiostream_and_the_core_loads_no_extra():
    loaded = python(
        "import sys, essessey_rx._cli, essessey_rx.resume, essessey_rx.testing; print(*sys.modules)"
    ).stdout.split()
    assert "essessey_rx" in loaded
    assert not {"aiostream", "starlette", "nats", "redis", "sqlalchemy", "IPython", "openai", "pydantic"} & set(loaded)
    assert "opentelemetry" not in loaded


@pytest.mark.parametrize(
    ("extra", "needs", "use"),
    [
        ("web", "starlette", "import essessey_rx.web"),
        ("nats", "nats", "import essessey_rx.nats"),
        ("notebook", "IPython", "import essessey_rx.notebook"),
        ("mcp", "mcp", "import essessey_rx.mcp"),
        ("otel", "opentelemetry", "import essessey_rx.otel"),
        ("pydantic", "pydantic", "from essessey_rx.aio import *; Tool.typed(lambda: 1)"),
        ("pydantic", "pydantic", "from essessey_rx.aio import *; partial_object(int)"),
        ("sql", "sqlalchemy", "import essessey_rx.sql"),
        ("redis", "redis", "from essessey_rx.resume import *; RedisStore(None)"),
    ],
)
def test_a_missing_extra_says_what_to_install(extra, needs, use):
    assert f"pip install '.[{extra}]'" in python(f"import sys; sys.modules['{needs}'] = None; {use}").stderr
