"""Operators, from chunks to block events and on to a message."""
