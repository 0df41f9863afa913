"""Runs notebooks in a real kernel. As a program, it stores their fresh outputs."""

import nbformat
from nbclient import NotebookClient

from .helpers import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def execute(notebook):
    return NotebookClient(notebook, timeout=120, kernel_name="python3", record_timing=False).execute()


if __name__ == "__main__":
    for path in NOTEBOOKS:
        nbformat.write(execute(nbformat.read(path, as_version=4)), path)
