"""Protocol events to JSON, a file for each kind of client."""

from inspect import isabstract

from .._util.errors import PipelineError
from ._base.dialect import DEFINED, Dialect
from .ag_ui.write_stream import AgUiDialect
from .anthropic.write_stream import AnthropicDialect
from .essessey.write_stream import EssesseyDialect
from .openai_chat.write_stream import OpenAiChatDialect
from .vercel.write_stream import VercelDialect

__all__ = ["DIALECTS", "Dialect", "get_dialect"]

DIALECTS: dict[str, type[Dialect]] = {
    ours.name: ours for ours in (EssesseyDialect, AnthropicDialect, VercelDialect, AgUiDialect, OpenAiChatDialect)
}


def get_dialect(dialect: str | type[Dialect]) -> type[Dialect]:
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
