"""The errors of the stores. They are below `resume/` and `sql/` because `web/`, which imports neither, catches them."""

from .._util.errors import EssesseyError

BEING_ANSWERED = "This chat is being answered. Try again when the answer has ended."


class ResumeGapError(EssesseyError):
    """The stream or the cursor is unknown, or the events after it are no longer kept."""


class StoreError(EssesseyError):
    """The store could not be reached, or has lost the stream or the conversation."""


class StreamRunningError(EssesseyError):
    """A stream with this id is still running."""


class ShuttingDownError(StoreError):
    """This worker is disconnecting its readers. The stream goes on, and another worker can serve it."""
