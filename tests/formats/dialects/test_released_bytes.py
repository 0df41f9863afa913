"""Without `rich=True`, a recording's bytes stay what they are. A change to a digest is a change to users' output."""

import json
import re
from hashlib import sha256

from essessey_rx import *
from tests.helpers import ROOT, send
from tests.recordings import each_recording

DIGESTS = ROOT / "tests" / "stored" / "recording-digests.json"


def digest(recording):
    chunks = recording.sse | decode_sse() | recording.operator | blocks() | message("m")
    events = [
        send(chunks, dialect, raises=recording.raises)[1] for dialect in ("essessey", "anthropic", "vercel", "ag-ui")
    ]
    return sha256(re.sub("call_[0-9a-f]{24}", "made up", repr(events)).encode()).hexdigest()[:16]


@each_recording
def test_the_bytes_are_the_same(recording):
    assert digest(recording) == json.loads(DIGESTS.read_text())[recording.name]
