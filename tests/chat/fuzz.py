"""Fuzzes `read_chat` with atheris: `python -m tests.chat.fuzz DIALECT [libFuzzer's options]`."""

import sys

import atheris

with atheris.instrument_imports(include=["essessey_rx"]):
    import essessey_rx.chat  # noqa: F401

from .mutations import damaged_body, read_and_write

if __name__ == "__main__":
    dialect = sys.argv.pop(1)

    def target(raw):
        data = atheris.FuzzedDataProvider(raw)
        read_and_write(damaged_body(dialect, data.PickValueInList, lambda: data.ConsumeUnicode(12)), dialect)

    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
