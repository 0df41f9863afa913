"""Protocol events to JSON, a file for each kind of client."""

from inspect import isabstract

from .._errors import PipelineError
from .ag_ui import AgUi
from .anthropic import Anthropic
from .base import DEFINED, Dialect
from .essessey import Essessey
from .openai_chat import OpenAiChat
from .vercel import Vercel

__all__ = ["DIALECTS", "Dialect", "dialect_named"]

DIALECTS: dict[str, type[Dialect]] = {ours.name: ours for ours in (Essessey, Anthropic, Vercel, AgUi, OpenAiChat)}


def dialect_named(dialect: str | type[Dialect]) -> type[Dialect]:
    """Takes a name of ours, the name of any subclass that has been defined, or the subclass itself."""
    if isinstance(dialect, str) and (found := DIALECTS.get(dialect) or DEFINED.get(dialect)):
        return found
    if not (isinstance(dialect, type) and issubclass(dialect, Dialect)):
        raise PipelineError(
            f"There is no dialect {dialect!r}. Choose one of: {', '.join(DIALECTS)}, or a Dialect class."
        )
    if isabstract(dialect) or not dialect.name:
        missing = sorted(dialect.__abstractmethods__) or ["name"]
        raise PipelineError(f"The dialect {dialect.__name__} is not complete. Give it: {', '.join(missing)}.")
    return dialect
