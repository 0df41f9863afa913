"""The example gateway, as `make gateway` runs it."""

import sys

from tests.helpers import ROOT
from tests.servers import Process, free_port


def example(*arguments, **variables):
    port = free_port()
    settings = [f"{name}={value}" for name, value in ({"PORT": port, "KEY": "", "MODEL": ""} | variables).items()]
    return Process(port, "env", *settings, sys.executable, ROOT / "docs/examples/gateway.py", *arguments)
