"""A pickle names the module of each class in it. Those that releases wrote must still load, wherever it is now."""

import sys
from importlib import import_module

_MOVED = {
    "_chunks": "_model.chunks",
    "_conversation": "_model.conversation",
    "_errors": "_util.errors",
    "_events": "_model.events",
    "_json": "_util.json",
    "_sinks": "_sending.sinks",
    "_turn": "_model.turn",
    "_usage": "_model.usage",
    "_serving": "_sending.store_errors",
    "_runs": "_sending",
    "_runs.serving": "_sending.store_errors",
}


def alias_moved_modules() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"{__package__}.{old}"] = import_module(f".{new}", __package__)
