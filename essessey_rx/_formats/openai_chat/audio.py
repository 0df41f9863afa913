"""The audio that both of OpenAI's APIs stream in pieces."""

from ..._model.chunks import Attachment
from ..._model.files import base64_bytes
from .._base.fields import as_text
from .._base.provider import Provider


class AudioBuffer:
    """With `rich`, joins a response's pieces into one file."""

    def __init__(self, provider: Provider) -> None:
        self._provider, self._audio = provider, bytearray()

    def add(self, piece: object) -> None:
        if self._provider.rich:
            self._provider.hold(len(text := as_text(piece)), "The audio of one response")
            self._audio += base64_bytes(text)

    def send(self) -> None:
        if self._audio:
            self._provider.send(Attachment("audio/pcm;rate=24000", bytes(self._audio)))  # the one that OpenAI streams
