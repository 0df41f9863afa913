"""Streams on Redis. `store` runs `scripts` over `connections`, to the servers that `topology` finds."""
