"""The rules of blocks, tool calls and stored answers, as state machines and functions with no I/O and no Rx."""
