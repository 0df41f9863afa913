"""A store opens its own connections, so each way to set up a client must reach them."""

import logging
import shutil
import ssl
import subprocess
from functools import partial

import pytest
from redis.asyncio import BlockingConnectionPool, ConnectionPool, Redis
from redis.credentials import UsernamePasswordCredentialProvider

from essessey_rx.resume import *
from tests.helpers import TURN, send, stream
from tests.resume.helpers import *
from tests.servers import free_port, program, redis_server


class Signing(ConnectionPool):
    """As one that fetches a short-lived token for each connection."""

    def make_connection(self):
        connection = super().make_connection()
        connection.password = "right"
        return connection


class Preset(Redis):
    def __init__(self, **address):
        super().__init__(password="right", **address)


CLIENTS = {
    "RESP2": partial(Redis, password="right", protocol=2),
    "RESP3": partial(Redis, password="right", protocol=3),
    "text and a database": partial(Redis, password="right", decode_responses=True, db=3),
    "credential provider": partial(Redis, credential_provider=UsernamePasswordCredentialProvider("default", "right")),
    "subclass": Preset,
    "blocking pool": lambda **at: Redis.from_pool(BlockingConnectionPool(max_connections=1, password="right", **at)),
    "pool that makes its connections": lambda **at: Redis.from_pool(Signing(decode_responses=True, **at)),
}


@pytest.mark.parametrize("kind", CLIENTS)
async def test_any_client_works_and_is_left_as_it_was_and_no_text_reaches_its_log(tmp_path, kind, caplog):
    caplog.set_level(logging.DEBUG)
    with redis_server(tmp_path, "--requirepass", "right") as server:
        async with CLIENTS[kind](host="127.0.0.1", port=server.port) as redis:
            settings = dict(redis.connection_pool.connection_kwargs)
            await (streams := seldom_looking(redis)).start("s", stream(TURN, 0.01) | OPERATORS)
            assert bare(await read(streams)) == send(TURN | OPERATORS)[1]
            await streams.aclose()
            assert (redis.connection_pool.connection_kwargs, await redis.dbsize()) == (settings, 2)
    assert "Checking" not in caplog.text


def certify(folder):
    key, certificate = folder / "key", folder / "certificate"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    return key, certificate


@pytest.fixture
def secure(tmp_path):
    """A client with a certificate, of a server that asks for one and also has a unix socket."""
    (key, certificate), port = certify(tmp_path), free_port()
    files = "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-ca-cert-file", certificate
    with redis_server(tmp_path, "--tls-port", port, *files, "--unixsocket", tmp_path / "s"):
        ours = {"ssl_ca_certs": str(certificate), "ssl_certfile": str(certificate), "ssl_keyfile": str(key)}
        yield Redis(host="127.0.0.1", port=port, ssl=True, **ours)


async def test_tls_and_unix_sockets_are_taken_from_the_client(secure, tmp_path):
    local = Redis(unix_socket_path=str(tmp_path / "s"))
    await (crowd := Crowd(seldom_looking(secure), seldom_looking(local))).add("s")
    await crowd.ends_whole()


async def test_certificates_are_loaded_once_and_again_when_they_stop_working(secure, tmp_path, monkeypatch):
    """Loading them blocks the loop, and a quiet worker connects anew for each answer."""
    loads, load = [], ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", lambda *args: loads.append(1) or load(*args))
    streams = Streams(RedisStore(secure))
    for id in "abc":
        await streams.start(id, stream(TURN, 0.001) | OPERATORS)
        await read(streams, id)
        await streams.aclose()
    assert len(loads) == 1

    (renewed := tmp_path / "renewed").mkdir()
    key, certificate = (shutil.copy(file, renewed) for file in certify(tmp_path))
    async with Redis(unix_socket_path=str(tmp_path / "s")) as admin:
        files = "tls-key-file", key, "tls-cert-file", certificate, "tls-ca-cert-file", certificate
        await admin.execute_command("CONFIG", "SET", *files)
    assert await streams.saved("a")
    assert len(loads) == 2
