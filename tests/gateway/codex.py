"""python -m tests.gateway.codex PROGRAM: Codex's CLI through the gateway. `make codex` runs it with only loopback.

It is no part of the suite, since Codex is a download of 400 MB and not every machine allows a network namespace.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from essessey_rx import ProviderError, ToolCall
from tests.chat.llama import require

from .example import example
from .test_respond import failing, gateway

PATCH = "*** Begin Patch\n*** Add File: hello.txt\n+hello\n*** End Patch\n"


def codex(url, folder, idle_ms=300_000):
    provider = f'name="gateway",base_url="{url}/v1",stream_idle_timeout_ms={idle_ms},stream_max_retries=0'
    settings = ["model_provider=gateway", f"model_providers.gateway={{{provider}}}", "analytics.enabled=false"]
    settings += ["check_for_update_on_startup=false"]
    command = [Path(sys.argv[1]).resolve(), "exec", "--json", "--skip-git-repo-check", "--sandbox", "workspace-write"]
    command += ["--model", "gpt-5.5", *(word for each in settings for word in ("-c", each)), "Say hello."]
    with tempfile.TemporaryDirectory() as home:
        options = {"cwd": folder, "env": os.environ | {"CODEX_HOME": home}, "stdin": subprocess.DEVNULL}
        done = subprocess.run(command, capture_output=True, timeout=120, **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def main(folder):
    with example() as server:
        events = codex(server.url, folder)
    ran = [event["item"] for event in events if event.get("item", {}).get("exit_code") == 0]
    require(ran and "hello" in events[-2]["item"]["text"], f"it did not run the scripted model's call: {events}")

    answers = iter([ToolCall("a", "apply_patch", {"input": PATCH}), "Done."])

    async def slow():
        await asyncio.sleep(2)
        yield next(answers)

    with gateway(slow, keep_alive=0.2) as server:
        events = codex(server.url, folder, idle_ms=1000)
    require(events[-1]["type"] == "turn.completed", f"it did not wait for a silent model: {events}")
    require(Path(folder, "hello.txt").exists(), "it did not run a custom tool")

    with gateway(lambda: failing(ProviderError("prompt is too long", status=400))) as server:
        events = codex(server.url, folder)
    require("context window" in events[-1]["error"]["message"], f"it did not see that the prompt is too long: {events}")
    print("Codex ran a call and a custom tool, waited for a silent model, and understood a full context.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
