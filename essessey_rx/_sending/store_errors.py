"""The errors of a resumable stream. They are below `resume/` because `web/` must catch them, and may not import it."""

from .._util.errors import EssesseyError


class ResumeGapError(EssesseyError):
    """The stream or the cursor is unknown, or the events after it are no longer kept."""


class StoreError(EssesseyError):
    """The store could not be reached, or has lost the stream."""


class ShuttingDownError(StoreError):
    """This worker is disconnecting its readers. The stream goes on, and another worker can serve it."""
