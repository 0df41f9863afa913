"""The mypy tests use the cache that `make lint` fills. They stay in one file, so that they never run at once."""

import json
import os
import re
import subprocess
import sys
import textwrap

from tests.helpers import ROOT

USAGE = ROOT / "tests" / "typing" / "usage.py"
OFFLINE = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it would look for a later release


def check(*command):
    done = subprocess.run(
        [sys.executable, "-m", *command], capture_output=True, env=os.environ | OFFLINE, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_mypy_knows_what_a_pipeline_gives():
    check("mypy", "--strict", USAGE)


def test_mypy_accepts_pipelines_as_users_write_them(tmp_path):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    (tmp_path / "user.py").write_text(
        "\n".join(examples)
        + textwrap.dedent("""
        from collections.abc import AsyncIterator
        from typing import Any, assert_type

        import aiostream
        import reactivex
        from reactivex import operators as ops

        from essessey_rx.aio import Round, idle_timeout, tool_rounds
        from essessey_rx.resume import MemoryStore, Streams

        async def ask(rounds: list[Round]) -> list[str]:
            return ["a"]

        async def use(chunks: AsyncIterator[str]) -> None:
            assert_type(turn, Turn)
            assert_type(await (chunks | idle_timeout(1) | blocks() | to_sink(pub)), Turn)
            assert_type(aiostream.stream.iterate(chunks) | blocks() | to_sink(pub), Run)
            assert_type(reactivex.of("a") | (blocks() | message()) | to_sink(pub), Run)
            assert_type(next(iter(source | blocks() | encode_sse())), bytes)
            assert_type(from_chunks(source) | ops.take(3) | blocks() | ops.delay(1) | to_sink(pub), Run)
            assert_type(reactivex.of("a").pipe(text_block(), to_sink(pub)), Run)
            await Streams(MemoryStore()).start("s", tool_rounds(ask, {"f": len}) | blocks())
    """)
    )
    check("mypy", "--strict", tmp_path / "user.py")


def test_pyright_knows_what_a_pipeline_gives(tmp_path):
    (tmp_path / "usage.py").write_text(USAGE.read_text())
    settings = {"extraPaths": [str(ROOT)], "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    check("pyright", "--pythonpath", sys.executable, "--project", tmp_path)
