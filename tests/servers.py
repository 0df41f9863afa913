"""Real servers, on free loopback ports."""

import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import django.conf
import pytest
import uvicorn


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin") or pytest.skip(
        f"{name} is not installed"
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    def __init__(self, port, *command):
        self.port, self.url, self.command = port, f"http://127.0.0.1:{port}", [str(word) for word in command]

    def start(self):
        self.child = subprocess.Popen(self.command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 60
        while self.child.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.02)
        self.kill()
        raise RuntimeError(f"{self.command[0]} did not start")

    def kill(self, *_):
        self.child.kill()
        self.child.wait()

    __enter__, __exit__ = start, kill


def redis_server(folder, *options):
    port = free_port()
    server = Process(
        port, program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", "", *options
    )
    server.url = f"redis://127.0.0.1:{port}"
    return server


def nats_server():
    port = free_port()
    server = Process(port, program("nats-server"), "--addr", "127.0.0.1", "--port", port, "--log", os.devnull)
    server.url = f"nats://127.0.0.1:{port}"
    return server


@contextmanager
def serving(app):
    """Runs an ASGI app under uvicorn, on a thread, and gives its URL."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=2, lifespan="off"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()
        listener.close()


def configure_django():
    if not django.conf.settings.configured:
        django.conf.settings.configure()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
