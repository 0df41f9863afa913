"""The rules of a block, as state machines with no I/O and no Rx. Streamers and operators both use them."""
