"""A proxy on loopback that makes a server of the tests' own seem far away: python latency.py PORT UPSTREAM SECONDS.

It delays what a client sends, and does not limit the rate. It parses nothing, so it takes little of the cores that
a benchmark is measuring.
"""

import asyncio
import subprocess
import sys
from collections import deque
from contextlib import contextmanager


class Relay(asyncio.Protocol):
    """Passes what arrives on one connection to another, in order and after a delay."""

    def __init__(self, seconds, on_connection):
        self._seconds = seconds
        self._on_connection = on_connection
        self._waiting = deque()
        self.target = None

    def connection_made(self, transport):
        self._on_connection(self, transport)

    def data_received(self, data):
        self._delay(lambda: self.target.write(data))

    def connection_lost(self, error):
        if self.target:
            self._delay(self.target.close)

    def _delay(self, action):
        if not self._seconds:
            action()
            return
        # Timers that are due at the same moment run in any order.
        self._waiting.append(action)
        asyncio.get_running_loop().call_later(self._seconds, lambda: self._waiting.popleft()())


async def serve(port, upstream_port, seconds):
    loop = asyncio.get_running_loop()
    connecting = set()

    def accept(from_client, client):
        def join(from_server, server):
            from_server.target = client
            from_client.target = server
            client.resume_reading()

        client.pause_reading()
        task = loop.create_task(loop.create_connection(lambda: Relay(0, join), "127.0.0.1", upstream_port))
        connecting.add(task)
        task.add_done_callback(connecting.discard)

    server = await loop.create_server(lambda: Relay(seconds, accept), "127.0.0.1", port, backlog=512)
    await server.serve_forever()


@contextmanager
def with_latency(upstream_port, seconds):
    """Give an endpoint at which each request to a server on loopback takes that much longer."""
    from tests.services.servers import free_ports, listens, wait_for

    (port,) = free_ports(1)
    with subprocess.Popen([sys.executable, "-P", __file__, str(port), str(upstream_port), str(seconds)]) as proxy:
        try:
            wait_for(lambda: listens(port), "the latency proxy")
            yield f"http://127.0.0.1:{port}"
        finally:
            proxy.kill()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
