"""What a failure of Redis means for the store. The messages are our own, since Redis's may quote what it was sent."""

from .._retry import RetryableStoreError, StoreRefusedError

# What to tell the user, by the phrases that Redis and Valkey use for each refusal. The first match counts.
_ADVICE = {
    ("can't publish", "access a channel", "of the channels", "' channel"): (
        "Redis gives this user no right to the store's channels. Add `&PREFIX:*` to its ACL, with the store's prefix."
    ),
    ("NoPermissionError", "ACL failure", "The user executing the script"): (
        "Redis gives this user no right to a key or a command that the store needs. Add those that the manual lists."
    ),
    ("'maxmemory'",): "Redis is out of memory. Raise its maxmemory, or lower the store's retention or max_bytes.",
    ("Authentication",): "Redis refused the user name or the password. Check the client's settings.",
    ("MISCONF",): "Redis refuses writes since it cannot save to its disk. See its log.",
    ("NOREPLICAS",): "Redis refuses writes since it has fewer replicas than min-replicas-to-write. Bring them back.",
}


def as_store_error(error: BaseException) -> RetryableStoreError:
    """A StoreRefusedError if Redis refused for a reason that we know. Any other failure counts as no answer."""
    name = type(error).__name__
    description = f"{name} {error}"
    store_error = RetryableStoreError(f"Redis failed with {name}. Check the server and the client's settings.")
    for phrases, advice in _ADVICE.items():
        if any(phrase in description for phrase in phrases):
            store_error = StoreRefusedError(advice)
            break
    store_error.__cause__ = error
    return store_error


def needs_reconnect(error: Exception) -> bool:
    """Connecting loads the scripts, and resolves the master's name again."""
    return type(error).__name__ in ("NoScriptError", "ReadOnlyError") or "READONLY" in str(error)
