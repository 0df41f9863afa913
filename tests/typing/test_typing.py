import json
import os
import subprocess
import sys

from tests.helpers import ROOT

USAGE = ROOT / "tests" / "typing" / "usage.py"
OFFLINE = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it would look for a later release


def check(*command):
    done = subprocess.run(
        [sys.executable, "-m", *command], capture_output=True, env=os.environ | OFFLINE, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_mypy_knows_what_a_pipeline_gives(tmp_path):
    check("mypy", "--strict", "--cache-dir", tmp_path, USAGE)


def test_pyright_knows_what_a_pipeline_gives(tmp_path):
    (tmp_path / "usage.py").write_text(USAGE.read_text())
    settings = {"extraPaths": [str(ROOT)], "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(settings))
    check("pyright", "--pythonpath", sys.executable, "--project", tmp_path)
