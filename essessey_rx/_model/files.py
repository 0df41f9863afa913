"""A file travels and is stored as a URL: its own, or a data URL."""

import re
from base64 import b64decode, b64encode
from urllib.parse import unquote_to_bytes

from .._util.errors import PipelineError
from .chunks import Attachment

# A parameter may be a list, as in a browser's video/webm;codecs=vp8,opus.
_MEDIA_TYPE = re.compile(r"""[\w.+*-]+/[\w.+*-]+( ?; ?[\w.-]+=([\w.+-]+(, ?[\w.+-]+)*|"[\w.+, -]*"))*""", re.ASCII)
# Browsers put such a list in a data URL as it is, though its comma would end the header.
_HEADER_WITH_COMMAS = re.compile(rf"{_MEDIA_TYPE.pattern};base64(?=,)", re.ASCII)


def is_web_url(url: str) -> bool:
    return url[:8].lower().startswith(("http://", "https://"))


def base64_text(data: bytes) -> str:
    return b64encode(data).decode()


def base64_bytes(text: str) -> bytes:
    """Google's SDK writes the URL-safe alphabet, and the rest the standard one. Raises ValueError."""
    return b64decode(text + "=" * (-len(text) % 4), "-_", validate=True)


def base64_in(url: str) -> str | None:
    """None unless it is a data URL in base64."""
    header, _, content = url.partition(",")
    return content if header.startswith("data:") and header.endswith(";base64") else None


def url_of(file: Attachment) -> str:
    if not (isinstance(file.media_type, str) and _MEDIA_TYPE.fullmatch(file.media_type)):
        raise PipelineError("An Attachment's media_type is not one. Give it as in 'image/png'.")
    if not (isinstance(file.data, bytes | bytearray) and isinstance(file.url, str) and isinstance(file.name, str)):
        raise PipelineError("An Attachment's data must be bytes, and its url and name str. Convert them.")
    if file.data and file.url:
        raise PipelineError("An Attachment has both data and a url. Give one of them.")
    try:
        attachment_from_url(file.url, file.media_type)
    except ValueError:
        raise PipelineError("An Attachment's url is a damaged data URL. Give the file's bytes as data.") from None
    header = ";".join(each for each in re.sub('[ "]', "", file.media_type).split(";") if "," not in each)
    return file.url or f"data:{header};base64,{base64_text(file.data)}"


def attachment_from_url(url: str, media_type: str, name: str = "") -> Attachment:
    """Raises ValueError for a damaged data URL."""
    if url[:5].lower() != "data:":
        return Attachment(media_type, url=url, name=name)
    end = match.end() if (match := _HEADER_WITH_COMMAS.match(url, 5)) else url.index(",")
    header, content = url[5:end], url[end + 1 :]
    data = base64_bytes(content) if header.endswith(";base64") else unquote_to_bytes(content)
    return Attachment(media_type or header.removesuffix(";base64"), data, name=name)
