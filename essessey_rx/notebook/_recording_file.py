"""What a recording holds, and its file. Reading a file imports nothing, and builds only the classes listed here.

The file is JSON Lines: a header, a line for each item, and one for the end. A value that JSON lacks is written as
`{"$": TYPE, "value": ...}`.
"""

import builtins
import json
import os
from base64 import b64decode
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from math import isfinite
from pathlib import Path
from typing import Any, get_args

from .._formats._base.fields import as_plain
from .._model.chunks import Chunk, TokenUsage
from .._model.events import Event, ProtocolEvent
from .._model.files import base64_text
from .._util.errors import EssesseyError, PipelineError, ProtocolError, ProviderError
from .._util.json import loads

_HEADER = {"essessey_rx": "recording", "format": 1}
_CLASSES = {cls.__name__: cls for cls in (*get_args(Chunk), *get_args(ProtocolEvent), Event, TokenUsage)}
_ERRORS = {
    cls.__name__: cls
    for cls in (*vars(builtins).values(), EssesseyError, *EssesseyError.__subclasses__())
    if isinstance(cls, type) and issubclass(cls, Exception)
}


@dataclass
class RecordingData:
    items: list[tuple[float, Any]] = field(default_factory=list)  # each with its seconds from the start
    ended: bool = False
    seconds: float = 0.0
    error: Exception | None = None

    def end(self, seconds: float, error: Exception | None) -> None:
        self.seconds, self.error, self.ended = seconds, error, True

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error.with_traceback(None)  # or the traceback would grow with each replay

    def write(self, path: str | os.PathLike[str]) -> None:
        encoder = _Encoder()
        lines: list[Mapping[str, Any]] = [_HEADER]
        lines += [{"at": round(at, 4), "item": encoder.encode(item)} for at, item in self.items]
        lines.append(
            {"at": round(self.seconds, 4), "end": None if self.error is None else encoder.encode_error(self.error)}
        )
        Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "RecordingData":
        lines = [(number, line) for number, line in enumerate(Path(path).read_bytes().splitlines(), 1) if line.strip()]
        data, decoder, header = RecordingData(), _Decoder(), None
        with suppress(ValueError, IndexError):
            header = loads(lines[0][1])
        if not isinstance(header, dict) or header.get("essessey_rx") != "recording":
            raise ProtocolError(f"{path} is not a recording. Load a file that save() wrote.")
        if header.get("format") != _HEADER["format"]:
            raise ProtocolError(f"{path} is of a format that this release does not know. Upgrade essessey-rx.")
        for number, line in lines[1:]:
            try:
                entry = loads(line)
                at = float(entry["at"])
                if data.ended or not (isfinite(at) and at >= data.seconds):
                    raise ValueError("out of order")
                if "end" in entry:
                    data.end(at, None if entry["end"] is None else decoder.decode_error(entry["end"]))
                else:
                    data.items.append((at, decoder.decode(entry["item"])))
                    data.seconds = at
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise ProtocolError(f"Line {number} of {path} is damaged. Mend it, or record again.") from error
        if not data.ended:
            raise ProtocolError(f"{path} is cut short: it has no line for the end. Record again.")
        return data


class _Encoder:
    def __init__(self) -> None:
        self._tokens: dict[Hashable, int] = {}

    def encode(self, value: Any) -> Any:
        match value:
            case float() if not isfinite(value):
                return {"$": "float", "value": str(value)}
            case None | str() | int() | float():
                return value
            case bytes() | bytearray():
                return {"$": "bytes", "value": base64_text(bytes(value))}
            case list():
                return [self.encode(each) for each in value]
            case tuple():
                return {"$": "tuple", "value": self.encode(list(value))}
            case Mapping() if "$" in value or not all(isinstance(key, str) for key in value):
                return {"$": "dict", "value": [self.encode(list(pair)) for pair in value.items()]}
            case Mapping():
                return {key: self.encode(each) for key, each in value.items()}
        if _CLASSES.get(type(value).__name__) is type(value):
            return {"$": type(value).__name__, "value": self._encode_fields(value)}
        if hasattr(value, "model_dump"):
            return self.encode(as_plain(value))
        raise PipelineError(
            f"A recording cannot save {type(value).__name__} objects. Map them to dicts or chunks, then record."
        )

    def _encode_fields(self, item: Any) -> dict[str, Any]:
        encoded = {}
        for item_field in fields(item):
            value = getattr(item, item_field.name)
            if value is not item_field.default:
                is_key = item_field.type is Hashable
                encoded[item_field.name] = self._encode_key(value) if is_key else self.encode(value)
        return encoded

    def _encode_key(self, key: Hashable) -> Any:
        """A key only tells one call or response from another. So one that cannot be saved becomes a numbered token."""
        with suppress(PipelineError):
            return self.encode(key)
        return {"$": "token", "value": self._tokens.setdefault(key, len(self._tokens))}

    def encode_error(self, error: Exception) -> dict[str, Any]:
        name, args = type(error).__name__, [str(error)]
        if _ERRORS.get(name) is type(error):
            with suppress(PipelineError):
                args = self.encode(list(error.args))
        # Each SDK has its own attributes for these two.
        candidates = [getattr(error, attribute, None) for attribute in ("status_code", "status", "code")]
        status = next((each for each in candidates if isinstance(each, int)), None)
        code = next((each for each in reversed(candidates) if isinstance(each, str)), None)
        return {"type": name, "args": args, "status": status, "code": code}


class _Decoder:
    def __init__(self) -> None:
        self._tokens: dict[int, object] = {}

    def decode(self, encoded: Any) -> Any:
        if isinstance(encoded, list):
            return [self.decode(each) for each in encoded]
        if not isinstance(encoded, dict):
            return encoded
        if "$" not in encoded:
            return {key: self.decode(each) for key, each in encoded.items()}
        value = self.decode(encoded["value"])
        match encoded["$"]:
            case "bytes":
                return b64decode(value, validate=True)
            case "token":
                return self._tokens.setdefault(value, object())
            case "float" | "tuple" | "dict" as name:
                return getattr(builtins, name)(value)
        return _CLASSES[encoded["$"]](**value)

    def decode_error(self, encoded: Mapping[str, Any]) -> Exception:
        name, args = encoded["type"], self.decode(encoded["args"])
        if name in _ERRORS and _ERRORS[name] is not ProviderError:
            with suppress(TypeError):
                return _ERRORS[name](*args)
        # An SDK's error cannot be rebuilt, so ours stands in for it under its name.
        cls: type[ProviderError] = ProviderError if name == ProviderError.__name__ else type(name, (ProviderError,), {})
        return cls(*args, status=encoded.get("status"), code=encoded.get("code"))
