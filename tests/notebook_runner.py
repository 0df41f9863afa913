"""Runs notebooks in a real kernel. As a program, it stores their fresh outputs."""

import nbformat
from nbclient import NotebookClient

from .helpers import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# A busy machine's stall looks like a source's wait, and would give a diagram a time axis. Virtual time still runs.
STOP_THE_CLOCK = "--IPKernelApp.exec_lines=__import__('essessey_rx.notebook').notebook._diagram.monotonic = float"


def execute(notebook):
    client = NotebookClient(notebook, timeout=120, kernel_name="python3", record_timing=False)
    client.extra_arguments = [STOP_THE_CLOCK]
    return client.execute()


if __name__ == "__main__":
    for path in NOTEBOOKS:
        nbformat.write(execute(nbformat.read(path, as_version=4)), path)
