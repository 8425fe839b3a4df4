"""Vectors in Redis, and lookups from there into a matrix. ``make services`` installs the server."""

import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.peers.params import key_bytes, sorted_rows, time_lookups

REDIS_SERVER = Path(__file__).parents[2] / ".local" / "services" / "bin" / "redis-server"


@contextmanager
def running(make_command):
    """Start a server on a free port of loopback, and give the port once it listens."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen([str(word) for word in make_command(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while not listens(port):
                assert server.poll() is None, "the server has ended"
                time.sleep(0.05)
            yield port
        finally:
            server.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def redis_client(folder):
    """Give a client of a server that has loaded the folder's snapshot, if it has one."""
    import redis

    assert redis.utils.HIREDIS_AVAILABLE
    options = ["--bind", "127.0.0.1", "--dir", folder, "--save", "", "--rdbcompression", "no"]
    with running(lambda port: [REDIS_SERVER, *options, "--port", port]) as port:
        client = redis.Redis("127.0.0.1", port)
        while client.info("persistence")["loading"]:
            time.sleep(0.05)
        yield client


def params_redis(source, out):
    with redis_client(out) as client:
        for keys, values in sorted_rows(source):
            client.mset(dict(zip(keys, values, strict=True)))
        client.save()


def redis_mget(store, out, queries, batch):
    with redis_client(store) as client:

        def get(feasigns, slots):
            values = client.mget(key_bytes(feasigns, slots))
            return np.frombuffer(b"".join(values), np.float32).reshape(len(feasigns), -1)

        time_lookups(get, queries, int(batch))
