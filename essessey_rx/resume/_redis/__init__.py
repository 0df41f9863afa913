"""Streams on Redis.

`store` runs the Lua in `scripts` through `connections`. For each master that `topology` finds, that keeps two
`batching` connections and one for `pubsub`. `resp` packs commands, and `errors` says what a failure means.
"""
