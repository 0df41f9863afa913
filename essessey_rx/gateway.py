"""Serve a client of one model API from a provider of another. `essessey_rx.web.respond` gives the HTTP response."""

from ._gateway.replies import write_reply
from ._gateway.requests import read_request, write_request
from ._model.request import ModelRequest

__all__ = ["ModelRequest", "read_request", "write_reply", "write_request"]
