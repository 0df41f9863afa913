"""Streams on Redis.

`store` runs the Lua in `scripts` through `connections`, which keeps two `batching` connections and one for `pubsub`
to each master that `topology` finds. `resp` packs commands, and `errors` says what a failure means.
"""
