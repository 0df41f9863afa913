"""A tool's function and its options. Options that contradict each other are refused when it is made."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._util.errors import PipelineError, require_positive


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that the server runs, or with `client=True` a tool that the client does.

    With `approval`, the user is asked first: always, or when that function of the arguments says so. `timeout` is in
    seconds, and takes the place of the one given to `tool_rounds`.
    """

    function: Callable[..., Any] | None = None
    _: KW_ONLY
    approval: bool | Callable[..., Any] = False
    client: bool = False
    timeout: float | None = None

    def __post_init__(self) -> None:
        require_positive(timeout=self.timeout)
        if self.client and (self.function or self.approval):
            raise PipelineError(
                "The client runs this tool, and can ask its user itself. Write Tool(client=True) alone."
            )
        if not (self.client or callable(self.function)):
            raise PipelineError("A Tool needs a function, or client=True.")
