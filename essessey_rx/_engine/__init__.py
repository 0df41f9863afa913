"""Runs a pipeline. Subscription, backpressure, errors and clean-up are written here once, for all operators.

`|` builds a plan (`pipeline`, `plan`), and nothing runs yet. Each run then turns the plan into a chain of stages
(`stage`), and a driver feeds the source's items into that chain (`drivers`, `pulling`).

A source is classified (`sources`), called, awaited or entered if it is lazy (`lazy`), opened as an iterator (`opening`)
and closed (`closing`, `deferred_cancel`). Some kinds need an adapter: `blocking`, `http_body`, `push_buffer`,
`async_operator`, `readers`.

Items only go downstream. What a source must know of the stages after it, it finds in context variables
(`Stage.context`). Those by which a stage watches its source at work are in `hooks`.

Two rules hold throughout:

- An error only travels downstream. Ours are never thrown into a source, which could swallow them.
- However a run ends, its source is closed, even if it was never read.

No module here may import aiostream, because its licence is the GPL. Only `essessey_rx.aio` does.
"""
