"""Protocol events to JSON, a file for each kind of client."""

from .._errors import PipelineError
from .ag_ui import AgUi
from .anthropic import Anthropic
from .base import Dialect
from .essessey import Essessey
from .vercel import Vercel

DIALECTS: dict[str, type[Dialect]] = {"essessey": Essessey, "anthropic": Anthropic, "vercel": Vercel, "ag-ui": AgUi}


def dialect_named(name: str) -> type[Dialect]:
    if name not in DIALECTS:
        raise PipelineError(f"There is no dialect {name!r}. Choose one of: {', '.join(DIALECTS)}.")
    return DIALECTS[name]
