"""Real servers, on free loopback ports."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from glob import glob

import pytest
import uvicorn

from tests.helpers import ROOT


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *glob("/usr/lib/postgresql/*/bin")]
    folders.append(str(ROOT / ".venv-tools/bin"))  # .ci/run fills it
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    def __init__(self, port, *command, cwd=None):
        self.cwd = cwd
        self.port, self.url, self.command = port, f"http://127.0.0.1:{port}", [str(word) for word in command]

    def start(self):
        self.child = subprocess.Popen(self.command, stdout=subprocess.DEVNULL, cwd=self.cwd)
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

    def halt(self, how=signal.SIGSTOP):
        """Freeze or kill it, and wait for that. Its threads may still answer just after the signal is sent."""
        self.child.send_signal(how)
        os.waitid(os.P_PID, self.child.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    __enter__, __exit__ = start, kill


def redis_server(folder, *options, name="redis-server", config=()):
    port = free_port()
    server = Process(port, program(name), *config, "--bind", "127.0.0.1", "--port", port, "--dir", folder, *options)
    server.command += [] if config else ["--save", "", "--repl-diskless-sync-delay", "0"]
    server.url = f"redis://127.0.0.1:{port}"
    return server


def nats_server(*options):
    port = free_port()
    server = Process(port, program("nats-server"), "--addr", "127.0.0.1", "--port", port, "--log", os.devnull, *options)
    server.url = f"nats://127.0.0.1:{port}"
    return server


class Postgres:
    """It listens only on a socket in a folder of its own."""

    def __init__(self, *, durable=False):
        self._options = [] if durable else ["-F"]
        self._as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        self._count = 0

    def __enter__(self):
        initdb = program("initdb")
        self.folder = tempfile.mkdtemp()
        if self._as_user:
            shutil.chown(self.folder, **self._as_user)
        options = ["--username=test", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._run(subprocess.check_call, initdb, "--pgdata=data", *options)
        return self.start()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = ["-D", "data", "-k", self.folder, "-h", "", "-c", "max_connections=200", *self._options]
        self.child = self._run(subprocess.Popen, program("postgres"), *options, stderr=subprocess.DEVNULL)
        while self._run(subprocess.call, program("pg_isready"), "-h", self.folder, "-U", "test", "-d", "postgres"):
            assert self.child.poll() is None, "postgres did not start"
            time.sleep(0.02)
        return self

    def stop(self):
        """As in a crash, so that it has to recover."""
        self.child.send_signal(signal.SIGQUIT)
        self.child.wait()

    def new_database(self):
        self._count += 1
        self._run(subprocess.check_call, program("createdb"), "-h", self.folder, "-U", "test", f"db{self._count}")
        return f"postgresql+asyncpg://test@/db{self._count}?host={self.folder}"

    def _run(self, run, *command, **options):
        return run(command, cwd=self.folder, stdout=subprocess.DEVNULL, **self._as_user, **options)


class Proxy:
    """Stands between clients and a server on loopback, to spoil the connections that are open."""

    def __init__(self, target):
        self.target, self.sent = target, bytearray()
        self._open, self._silenced, self._tasks = set(), set(), set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await asyncio.sleep(0.01)  # for a connection that has just been accepted
        self.cut()
        await asyncio.gather(*self._tasks)

    def drop_packets(self, requests=True):
        """From now on nothing gets through, or only requests do, and neither side is told."""
        self._silenced |= {writer for writer, to_server in self._open if requests or not to_server}

    def cut(self):
        for writer, _ in self._open:
            writer.transport.abort()

    async def _serve(self, from_client, to_client):
        self._tasks.add(asyncio.current_task())
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self.target)
        except OSError:
            to_client.close()
        else:
            await asyncio.gather(self._pass(from_client, to_server, True), self._pass(from_server, to_client, False))
        self._tasks.remove(asyncio.current_task())

    async def _pass(self, reader, writer, to_server):
        self._open.add((writer, to_server))
        with suppress(OSError):
            while data := await reader.read(65536):
                if writer not in self._silenced and not writer.is_closing():
                    writer.write(data)
                    self.sent += data if to_server else b""
        self._open.remove((writer, to_server))
        writer.close()


@contextmanager
def serving(app):
    """Runs an ASGI app under uvicorn, on a thread, and gives its URL."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an ACK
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
    import django.conf

    if not django.conf.settings.configured:
        django.conf.settings.configure()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])
