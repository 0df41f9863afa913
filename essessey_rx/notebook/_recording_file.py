"""What a recording holds, and its file. Reading a file imports nothing, and builds only the classes listed here."""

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
_CLASSES = {kind.__name__: kind for kind in (*get_args(Chunk), *get_args(ProtocolEvent), Event, TokenUsage)}
_ERRORS = {
    kind.__name__: kind
    for kind in (*vars(builtins).values(), EssesseyError, *EssesseyError.__subclasses__())
    if isinstance(kind, type) and issubclass(kind, Exception)
}


@dataclass
class Tape:
    items: list[tuple[float, Any]] = field(default_factory=list)  # each with its seconds from the start
    ended: bool = False
    seconds: float = 0.0
    error: Exception | None = None

    def end(self, seconds: float, error: Exception | None) -> None:
        self.seconds, self.error, self.ended = seconds, error, True

    def raise_error(self) -> None:
        if self.error is not None:
            raise self.error.with_traceback(None)  # or it would grow with each replay

    def write(self, path: str | os.PathLike[str]) -> None:
        writer = _Writer()
        lines: list[Mapping[str, Any]] = [_HEADER]
        lines += [{"at": round(at, 4), "item": writer.value(item)} for at, item in self.items]
        lines.append({"at": round(self.seconds, 4), "end": None if self.error is None else writer.error(self.error)})
        Path(path).write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "Tape":
        lines = [(number, line) for number, line in enumerate(Path(path).read_bytes().splitlines(), 1) if line.strip()]
        tape, reader, header = Tape(), _Reader(), None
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
                if tape.ended or not (isfinite(at) and at >= tape.seconds):
                    raise ValueError("out of order")
                if "end" in entry:
                    tape.end(at, None if entry["end"] is None else reader.error(entry["end"]))
                else:
                    tape.items.append((at, reader.value(entry["item"])))
                    tape.seconds = at
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                raise ProtocolError(f"Line {number} of {path} is damaged. Mend it, or record again.") from error
        if not tape.ended:
            raise ProtocolError(f"{path} is cut short: it has no line for the end. Record again.")
        return tape


class _Writer:
    def __init__(self) -> None:
        self._tokens: dict[Hashable, int] = {}

    def value(self, value: Any) -> Any:
        match value:
            case float() if not isfinite(value):
                return {"$": "float", "value": str(value)}
            case None | str() | int() | float():
                return value
            case bytes() | bytearray():
                return {"$": "bytes", "value": base64_text(bytes(value))}
            case list():
                return [self.value(each) for each in value]
            case tuple():
                return {"$": "tuple", "value": self.value(list(value))}
            case Mapping() if "$" in value or not all(isinstance(key, str) for key in value):
                return {"$": "dict", "value": [self.value(list(pair)) for pair in value.items()]}
            case Mapping():
                return {key: self.value(each) for key, each in value.items()}
        if _CLASSES.get(type(value).__name__) is type(value):
            given = {
                f.name: self._key(each) if f.type is Hashable else self.value(each)
                for f in fields(value)
                if (each := getattr(value, f.name)) is not f.default
            }
            return {"$": type(value).__name__, "value": given}
        if hasattr(value, "model_dump"):
            return self.value(as_plain(value))
        raise PipelineError(
            f"A recording cannot save {type(value).__name__} objects. Map them to dicts or chunks, then record."
        )

    def _key(self, key: Hashable) -> Any:
        """It only tells one call or response from another, so it may be any object."""
        with suppress(PipelineError):
            return self.value(key)
        return {"$": "token", "value": self._tokens.setdefault(key, len(self._tokens))}

    def error(self, error: Exception) -> dict[str, Any]:
        name, args = type(error).__name__, [str(error)]
        if _ERRORS.get(name) is type(error):
            with suppress(PipelineError):
                args = self.value(list(error.args))
        facts = [getattr(error, name, None) for name in ("status_code", "status", "code")]
        status = next((fact for fact in facts if isinstance(fact, int)), None)
        code = next((fact for fact in reversed(facts) if isinstance(fact, str)), None)
        return {"type": name, "args": args, "status": status, "code": code}


class _Reader:
    def __init__(self) -> None:
        self._tokens: dict[int, object] = {}

    def value(self, written: Any) -> Any:
        if isinstance(written, list):
            return [self.value(each) for each in written]
        if not isinstance(written, dict):
            return written
        if "$" not in written:
            return {key: self.value(each) for key, each in written.items()}
        value = self.value(written["value"])
        match written["$"]:
            case "bytes":
                return b64decode(value, validate=True)
            case "token":
                return self._tokens.setdefault(value, object())
            case "float" | "tuple" | "dict" as name:
                return getattr(builtins, name)(value)
        return _CLASSES[written["$"]](**value)

    def error(self, written: Mapping[str, Any]) -> Exception:
        name, args = written["type"], self.value(written["args"])
        if name in _ERRORS and _ERRORS[name] is not ProviderError:
            with suppress(TypeError):
                return _ERRORS[name](*args)
        # An SDK's error cannot be rebuilt, so ours stands in for it under its name.
        kind: type[ProviderError] = (
            ProviderError if name == ProviderError.__name__ else type(name, (ProviderError,), {})
        )
        return kind(*args, status=written.get("status"), code=written.get("code"))
