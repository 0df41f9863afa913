"""Fuzzes `read_request` with atheris: `python -m tests.gateway.fuzz FORMAT [libFuzzer's options]`."""

import sys

import atheris

with atheris.instrument_imports(include=["essessey_rx"]):
    import essessey_rx.gateway  # noqa: F401

from .mutations import damaged_body, read_and_write

if __name__ == "__main__":
    format = sys.argv.pop(1)

    def target(raw):
        data = atheris.FuzzedDataProvider(raw)
        read_and_write(damaged_body(format, data.PickValueInList, lambda: data.ConsumeUnicode(12)), format)

    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
