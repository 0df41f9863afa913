"""A seal is what a provider needs back, packed into a string that another API's client returns unread.

It is neither secret nor signed, so it is as untrusted as the rest of a request. It holds `data`, a list of
ProviderData. One of those with a `call` belongs to the call of that id, and one with a `text` to the text of that
number. The rest belong to the thinking that the seal comes with. If a client may not return that, it is in `thinking`.
"""

from collections.abc import Mapping
from contextlib import suppress
from itertools import groupby

from ..._model.chunks import SIGNATURE, ProviderData
from ..._model.files import base64_bytes, base64_text
from ..._util.json import dumps, loads_writable, without_none
from .payloads import Payload, is_needed_back, provider_data_payload
from .posted import is_json

_PREFIX = "essessey1."


def seal(data: list[Payload], thinking: str | None = None) -> str:
    return _PREFIX + base64_text(dumps(without_none(data=data, thinking=thinking)))


def is_seal(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_PREFIX)


def unseal(sealed: str) -> object:
    """None if it is damaged."""
    with suppress(ValueError):
        if is_json(text := base64_bytes(sealed.removeprefix(_PREFIX)).decode()):
            return loads_writable(text)
    return None


def sealable(notes: list[ProviderData], thinking: str) -> list[Payload]:
    """What a thought's seal holds. Nothing if an operator has changed signed thinking, as that would be refused."""
    objects = [note.data for note in notes if isinstance(note.data, Mapping)]
    is_signed = any(note.kind == SIGNATURE for note in notes) or any(each.get("signature") for each in objects)
    original = "".join(
        text for each in objects for key in ("thinking", "text") if isinstance(text := each.get(key), str)
    )
    if is_signed and original and original not in (thinking, thinking * 2):  # some end by repeating all of it
        return []
    # Per-token fragments are equal once their text is blanked.
    return [data for data, _ in groupby(map(provider_data_payload, filter(is_needed_back, notes)))]
