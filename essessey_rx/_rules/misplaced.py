"""The errors for a pipeline whose operators are missing or in the wrong order."""

from .._model.chunks import Text
from .._model.events import Event
from .._model.kinds import BLOCKS, CUSTOM
from .._util.errors import PipelineError
from .numbering import is_content


def misplaced_rewriter_error(type: str) -> PipelineError:
    return PipelineError(
        f"A {type} block reached an operator that rewrites {type} chunks, and would pass it unchanged. "
        f"Put that operator before blocks() or {type}_block()."
    )


def reject_content(item: object, caller: str) -> None:
    """Raise if content has reached `caller`, such as "to_sink()", with no block around it."""
    if not is_content(item):
        return
    kind = type(item).__name__
    for block_kind in (*BLOCKS.values(), CUSTOM):
        if isinstance(Text(item) if isinstance(item, str) else item, tuple(block_kind.chunks)):
            raise PipelineError(
                f"No operator took a {kind} chunk. Add {block_kind.operator} or blocks() before {caller}."
            )
    if isinstance(item, bytes | bytearray):
        advice = "A provider's bytes need decode_sse() and its operator; our own need no encode_sse() here."
    elif isinstance(item, dict | Event) or hasattr(item, "model_dump"):
        advice = "Start with your provider's operator, such as openai_chat()."
    else:
        advice = "Make it a str or a chunk, such as Text or DataPart, or leave it out."
    raise PipelineError(f"{kind} is not a chunk, and it reached {caller}. {advice}")
