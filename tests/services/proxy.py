"""Stands between a client and the tests' own S3 server, to watch requests and to inject faults."""

import http.client
import threading
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.services.servers import wait_for

#: The proxy writes these itself.
HEADERS_NOT_FORWARDED = ("transfer-encoding", "content-length", "date", "server")


class ProxiedRequest(NamedTuple):
    method: str
    path: str
    sent_bytes: int
    received_bytes: int


class ForwardingHandler(BaseHTTPRequestHandler):
    """Forwards each request to the S3 server, unless the proxy has a fault for it."""

    protocol_version = "HTTP/1.1"

    def forward(self):
        with self.server.busy():
            announced_bytes = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(announced_bytes)
            client_died = len(body) < announced_bytes
            fault = "request lost" if client_died else self.server.fault(self.command, self.path)
            if fault == "request lost":
                self.close_connection = True
                return
            if fault == "forbidden":
                self.send_error(HTTPStatus.FORBIDDEN)
                return
            reply, content = self.ask_upstream(body)
            if fault == "reply lost":
                self.close_connection = True
            elif fault == "no refusal" and reply.status == HTTPStatus.PRECONDITION_FAILED:
                self.send_reply(reply, HTTPStatus.OK, b"")
            else:
                self.send_reply(reply, reply.status, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def ask_upstream(self, body):
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            content = reply.read()
        self.server.requests.append(ProxiedRequest(self.command, self.path, len(body), len(content)))
        return reply, content

    def send_reply(self, reply, status, content):
        self.send_response(status)
        for name, value in reply.getheaders():
            if name.lower() not in HEADERS_NOT_FORWARDED:
                self.send_header(name, value)
        length = reply.getheader("Content-Length", 0) if self.command == "HEAD" else len(content)
        self.send_header("Content-Length", length)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


class Proxy(ThreadingHTTPServer):
    """An S3 endpoint on loopback. Use it in a ``with`` block.

    :param tls: An ``ssl.SSLContext`` with a certificate, to serve HTTPS.
    """

    request_queue_size = 128

    def __init__(self, upstream_port, tls=None):
        super().__init__(("127.0.0.1", 0), ForwardingHandler)
        self.upstream_port = upstream_port
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        #: Each ProxiedRequest that has reached the server.
        self.requests = []
        #: Given a method and a path, returns None, "request lost", "reply lost", "forbidden" or "no refusal".
        self.fault = lambda method, path: None
        self._in_flight = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @contextmanager
    def busy(self):
        """Count the calling thread's request as in flight."""
        self._in_flight.add(threading.get_ident())
        try:
            yield
        finally:
            self._in_flight.remove(threading.get_ident())

    def wait_until_idle(self):
        wait_for(lambda: not self._in_flight, "the last request")

    def handle_error(self, *arguments):
        pass  # Clients are killed in mid-request.
