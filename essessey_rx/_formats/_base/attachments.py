"""A file as a request carries it: as a file where the provider takes one, and otherwise as text."""

import re
from dataclasses import replace
from mimetypes import guess_type

from ..._model.chunks import Attachment
from ..._model.files import attachment_from_url

# Providers refuse a file whose bytes are not of its type, and browsers take the type from the name.
_MAGIC_NUMBERS = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "image/heic": rb"(?s)....ftyphei[cx]",
    "image/avif": rb"(?s)....ftypavif",
    "application/pdf": rb"%PDF-",
}


def media_type_in(data: bytes) -> str | None:
    return next((kind for kind, magic in _MAGIC_NUMBERS.items() if re.match(magic, data)), None)


def media_type_by_name(name: str, url: str) -> str | None:
    return guess_type(name or url.partition("?")[0].rpartition("/")[2])[0]


def media_type_of(file: Attachment) -> str:
    return file.media_type.partition(";")[0].strip().lower()


def normalize_part(part: str | Attachment) -> str | Attachment:
    """Decodes a data URL, and spells the media type as providers do. A file that none accepts becomes text."""
    if isinstance(part, str):
        return part
    file = attachment_from_url(part.url, part.media_type, part.name) if part.url else part
    kind = media_type_of(file)
    if kind.endswith(("/*", "/octet-stream")):
        kind = media_type_by_name(file.name, file.url) or kind
    if kind.startswith("image/") or kind.endswith(("/pdf", "/*", "/octet-stream")):
        kind = media_type_in(file.data) or kind
    if not (file.url or (file.data and "*" not in kind)):
        return file_as_text(file)
    has_sample_rate = kind.startswith("audio/") and "rate=" in file.media_type
    return file if has_sample_rate else replace(file, media_type="image/jpeg" if kind == "image/jpg" else kind)


def is_text_file(file: Attachment) -> bool:
    kind = media_type_of(file)
    return not file.url and (kind.startswith("text/") or kind.endswith(("json", "xml", "yaml")))


def file_as_text(file: Attachment) -> str:
    """For a file that a provider does not take: its text if it has any, or else a line that tells the model of it."""
    title = " ".join(filter(None, [file.name, f"({media_type_of(file)})", file.url]))
    if is_text_file(file):
        return f"[The file {title}]\n{file.data.decode('utf-8-sig', 'replace')}"
    return f"[The file {title} is left out, since this model cannot be given it.]"
