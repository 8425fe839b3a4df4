"""Stands between a client and the tests' own S3 server, to watch requests and to make faults."""

import http.client
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.services.servers import wait_for


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        with self.server.busy():
            self._forward()

    def _forward(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_whole = len(body) == int(self.headers.get("Content-Length", 0))
        fault = proxy.fault(self.command, self.path) if is_whole else "request lost"
        if fault != "request lost":
            upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream_port)
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            status, content = reply.status, reply.read()
            upstream.close()
            proxy.requests.append((self.command, self.path, len(body), len(content)))
        if fault in ("request lost", "reply lost"):
            self.close_connection = True
            return
        if fault == "no refusal" and status == 412:
            status, content = 200, b""
        self.send_response(status)
        for name, value in reply.getheaders():
            if name.lower() not in ("transfer-encoding", "content-length", "date", "server"):
                self.send_header(name, value)
        self.send_header(
            "Content-Length", reply.getheader("Content-Length", 0) if self.command == "HEAD" else len(content)
        )
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Forward)
        self.upstream_port = upstream_port
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        #: The method, the path, and the bytes sent and received.
        self.requests = []
        #: Given a method and a path, returns None, "request lost", "reply lost" or "no refusal".
        self.fault = lambda method, path: None
        self._in_flight = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    @contextmanager
    def busy(self):
        self._in_flight.append(None)
        try:
            yield
        finally:
            self._in_flight.pop()

    def wait_until_idle(self):
        wait_for(lambda: not self._in_flight, "the last request")

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # Clients are killed in mid-request.
