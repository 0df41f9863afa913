"""The errors we raise. Their text never quotes model output, except a provider's own error message."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self, TypeVar

MIB = 1024 * 1024
_MAX_PROBLEMS = 20
_STOP_REASON = "_essessey_stop_reason"


class EssesseyError(Exception):
    """The base of every error that this library raises itself."""

    _is_transient = False


E = TypeVar("E", bound=EssesseyError)


class PipelineError(EssesseyError, TypeError):
    """The caller's fault: a wrong item, a missing operator, a bad argument."""


class ProtocolError(EssesseyError):
    """A stream that breaks the rules of SSE or of content blocks, or a body that breaks those of its format."""

    client_format: str = ""  # set if it is the fault of a gateway's client, which expects errors in that format


class ConflictError(ProtocolError):
    """A post does not go on from the conversation as the server holds it. The text is a sentence for the user."""


class AccessError(EssesseyError):
    """The conversation is another owner's."""


class ProviderError(EssesseyError):
    """The provider reported an error, sent what its format does not allow, or stopped without finishing.

    `status` is the HTTP status that the error stands for, and `code` the provider's own word for it, where known.
    `detail` is what the provider said, without our words around it, and `retry_after` the wait that it asks for.
    `retry_headers` are those of its response that advise on a retry.
    """

    detail: str = ""
    retry_after: str | None = None
    retry_headers: Mapping[str, str] = {}

    def __init__(self, *args: object, status: int | None = None, code: str | None = None) -> None:
        super().__init__(*args)
        self.status, self.code = status, code


class LimitError(EssesseyError):
    """Input went past a stated limit."""


class ArgumentsError(EssesseyError):
    """A call's arguments do not fit its tool's schema. The text is for the model, and names the fields to mend."""

    @classmethod
    def at(cls, problems: Iterable[tuple[Iterable[object], str]]) -> Self:
        """Each problem is a field's path, and what is wrong there."""
        named = (f"{'.'.join(map(str, path)) or 'the object'}: {problem}" for path, problem in problems)
        return cls("; ".join(islice(named, _MAX_PROBLEMS)))


def mark_transient(error: E) -> E:
    """For a response that broke off, which the next one may not."""
    error._is_transient = True
    return error


def is_marked_transient(error: EssesseyError) -> bool:
    return error._is_transient


def note_stop_reason(error: BaseException, reason: str) -> None:
    """The response that this error broke off had already given its stop reason. The error may be of any class."""
    vars(error)[_STOP_REASON] = reason


def take_stop_reason(error: BaseException) -> str | None:
    reason: str | None = vars(error).pop(_STOP_REASON, None)
    return reason


def cut_error(what: str) -> ProtocolError:
    return mark_transient(ProtocolError(f"{what}. Ask for it again."))


def limit_error(what: str, name: str, limit: int, owner: str) -> LimitError:
    return LimitError(f"{what} went past {name}={limit}. If that is expected, pass a larger {name} to {owner}.")


def rule_error(number: int, how: str) -> ProtocolError:
    return ProtocolError(f"The stream breaks rule {number}: {how}.")


def not_open_error(index: int) -> ProtocolError:
    return rule_error(
        2,
        f"a delta or stop came for block {index}, which is not open. Send its start first. "
        "Merge or filter chunks before the block operators; after them, keep each block whole",
    )


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise PipelineError(f"{name} must be above 0, not {value!r}.")


def require_complete(subclass: Any, role: str) -> None:
    """A user's Provider or Dialect must have a name, and every abstract method."""
    if missing := sorted(subclass.__abstractmethods__) or ([] if subclass.name else ["name"]):
        raise PipelineError(f"The {role} {subclass.__name__} is not complete. Give it: {', '.join(missing)}.")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{error}. Install essessey-rx with its '{extra}' extra; in a checkout: pip install '.[{extra}]'"
        ) from error
