"""A folder for each format. To add one, write its folder and give it a row in `table.py`.

A folder has those of these files that its format needs:

    read_stream.py      a provider's items to chunks
    write_stream.py     protocol events to a client's payloads
    read_request.py     what a client posts to a history
    write_request.py    a history to a provider's request, or to a client's messages
    read_body.py        what a gateway's client posts to a ModelRequest
    write_body.py       a ModelRequest to a provider's whole body
    write_reply.py      protocol events to what a gateway's client is answered
"""
