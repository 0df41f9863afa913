"""The README's commands, from a fresh clone. They fetch the dependencies."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT
from tests.servers import program

ENDING = "end_turn, 42 output tokens\n"


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "PYTHON", "VENV", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """A repository with the files as they are now, committed or not."""
    folder, git = tmp_path / "clone", program("git")
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".venv*", ".git", ".*_cache", "node_modules"))
    run(git, "init", cwd=folder)
    run(git, "add", ".", cwd=folder)
    run(
        git,
        "-c",
        "user.name=test",
        "-c",
        "user.email=",
        "-c",
        "commit.gpgsign=false",
        "commit",
        "-m",
        "test",
        cwd=folder,
    )
    return folder


def test_make_demo_sets_itself_up(clone):
    assert run(program("make"), "--no-print-directory", "demo", f"PYTHON={sys.executable}", cwd=clone).endswith(ENDING)


@pytest.mark.parametrize("way", ["wheel", "git", "folder"])
def test_the_demo_runs_when_installed_outside_the_checkout(clone, tmp_path, way):
    target = f"git+{clone.as_uri()}" if way == "git" else f"{clone}[web]"
    if way == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=clone)
        [target] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=tmp_path)
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-compile", target, cwd=tmp_path)
    shutil.rmtree(clone)
    assert run(tmp_path / "env/bin/essessey-rx", "demo", cwd=tmp_path).endswith(ENDING)
    assert list(tmp_path.glob("env/lib/*/site-packages/essessey_rx/py.typed"))
