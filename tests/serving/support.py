"""``feedmill serve`` as a process on loopback, and a client that is written to the manual."""

import struct

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from tests.services.servers import Server, free_ports, listens, wait_for
from tests.support import FEEDMILL, users_environment

BINARY = {"Content-Type": "application/octet-stream"}


class Serving(Server):
    def __init__(self, folder, store, *words, **environment):
        (self.port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        command = [*FEEDMILL, "serve", *words, "--store", store.url, "--port", self.port, "--refresh-every", 0.02]
        super().__init__(folder / "serve.log", *command, env=users_environment(TMPDIR=str(folder), **environment))
        self.client = self.new_client()

    def new_client(self):
        return httpx.Client(base_url=self.url, trust_env=False, verify=False, timeout=60)

    def __enter__(self):
        self.start()
        wait_for(lambda: listens(self.port) or self.process.poll() is not None, "the server", pause=0.05)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def lookup(self, name, **request):
        return self.client.post(f"/v1/tables/{name}/lookup", **request)

    def metric(self, metric, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").raise_for_status().text)
        samples = [sample for family in families for sample in family.samples]
        return sum(sample.value for sample in samples if (sample.name, sample.labels) == (metric, labels))


def feasigns_body(feasigns, slots=None):
    count = len(feasigns)
    if slots is None:
        return struct.pack(f"<II{count}Q", count, 0, *feasigns)
    return struct.pack(f"<II{count}Q{count}I", count, 1, *feasigns, *slots)


def texts_body(texts):
    return struct.pack(f"<II{len(texts)}I", len(texts), 2, *map(len, texts)) + b"".join(texts)


def unpack(answer):
    """Return the values and the flags of a binary answer."""
    body = answer.raise_for_status().content
    count, dim = struct.unpack_from("<II", body)
    assert len(body) == 8 + 4 * count * dim + count
    return np.frombuffer(body, "<f4", count * dim, 8).reshape(count, dim), list(body[len(body) - count :])
