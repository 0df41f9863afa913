"""Between a client of one API and a provider of another. It has no I/O.

A ModelRequest keeps the PostedRequest that it was read from, which knows where each part of it was in the body.

    requests.py      read_request and write_request
    translate_*.py   a request written anew, for another format
    edit_*.py        the posted body with only the user's changes made to it, for its own format
    replies.py       write_reply, by way of the format's ReplyDialect
"""
