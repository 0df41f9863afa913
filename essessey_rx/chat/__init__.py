"""Conversations: read what a client posts, join it to what is stored, and write it for a provider or a client."""

from .._formats.reconcile import reconcile
from .._model.conversation import Chat, User
from ._read import read_chat
from ._write import to_messages, to_tools

__all__ = ["Chat", "User", "read_chat", "reconcile", "to_messages", "to_tools"]
