"""Some models refuse their signed thinking if anything ahead of it has changed, and asking again cannot help.

An operator or a client may change what a run said. So `tool_rounds` gives each such signature a `binding`, and
`to_messages` leaves out one whose binding no longer holds. A binding is fingerprints, joined by dots: of the thinking's
text, of the run's previous binding if it has one, and of each other block since that one.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2b

from .._model.chunks import ProviderData
from .._model.events import Block
from .._model.kinds import FILE, TEXT, TOOL_RESULT, TOOL_USE, block_kind
from .._util.json import parse_object

_ID_SUFFIXES = re.compile(r"(?:_\d+){1,9}$")


class Prefix:
    """What the model has said and been told since its last bound thinking."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self._previous = ""
        self._answer_start = 0  # where in `_blocks` the model's present answer begins

    def start_answer(self) -> None:
        self._answer_start = len(self._blocks)

    def add(self, block: Block) -> None:
        """A block may be added while it is open, since it is read only when a signature follows it."""
        self._blocks.append(block)
        if block.type == TOOL_RESULT.name:
            self.start_answer()

    def trim(self) -> None:
        """A request that ends in a paused answer sends it without the white space at its end."""
        if self._blocks and (last := self._blocks[-1]).type == TEXT.name:
            self._blocks[-1] = replace(last, text=last.text.rstrip())

    def bind(self, signature: ProviderData, block: int | None, thinking: str) -> ProviderData:
        binding = ".".join([_fingerprint(thinking), self._previous, *self._take_all_before(block)])
        self._previous = _fingerprint(binding)
        return replace(signature, binding=binding)

    def check(self, signature: ProviderData) -> bool:
        """Whether its binding holds. If not, those that follow it in the same run fail too."""
        _, previous, *expected = signature.binding.split(".")
        in_answer = _fingerprints(each for each in self._blocks[self._answer_start :] if each.index != signature.block)
        found = self._take_all_before(signature.block)
        if previous:
            holds = (previous, expected) == (self._previous, found)
        else:  # the first of a run may follow more than the run saw, but not in its own answer
            holds = Counter(in_answer) <= Counter(expected) <= Counter(found)
        self._previous = _fingerprint(signature.binding) if holds else ""
        return holds

    def _take_all_before(self, index: int | None) -> list[str]:
        blocks, self._blocks, self._answer_start = self._blocks, [], 0
        if blocks and blocks[-1].index == index:
            self._blocks.append(blocks.pop())
        return _fingerprints(blocks)


def all_sign(bindings: list[str], thinking: str) -> bool:
    """Whether this is the text that was signed, as far as we can tell."""
    signed = {binding.partition(".")[0] for binding in bindings if binding}
    return not signed or signed == {_fingerprint(thinking)}


def _fingerprints(blocks: Iterable[Block]) -> list[str]:
    """Sorted, because a client keeps results in the order of their calls and not in that of their coming."""
    return sorted(filter(None, map(_block_fingerprint, blocks)))


def _block_fingerprint(block: Block) -> str | None:
    """None for a block that is not sent back as such. An id is taken without the suffix that made it unique."""
    if block.type == TEXT.name and block.text.strip():
        return _fingerprint(block.type, block.text)
    if block.type == TOOL_USE.name and not block.is_error:
        return _fingerprint(block.type, _ID_SUFFIXES.sub("", block.id), block.name, ascii(parse_object(block.text)))
    if block.type == TOOL_RESULT.name:
        return _fingerprint(block.type, str(block.is_error), block.text)
    if block.type == FILE.name or block_kind(block.type).provider_executed:
        return _fingerprint(block.type)
    return None


def _fingerprint(*texts: str) -> str:
    return blake2b("\0".join(texts).encode(errors="replace"), digest_size=6).hexdigest()
