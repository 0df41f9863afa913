"""Between a client of one API and a provider of another. It has no I/O.

read_request     a body to a ModelRequest, which keeps the PostedRequest that it was read from
write_request    that to a body: `translation` for another format, and `edits` for its own
write_reply      a Turn to the client's whole reply, by way of its format's ReplyDialect
"""
