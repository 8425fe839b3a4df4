"""Finding and reading a source without a job around it, and a web server on loopback."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from feedmill.core.text_options import TextOptions
from feedmill.core.workers import Workers
from feedmill.sources.columnar import read_columns
from feedmill.sources.inputs import Inputs
from feedmill.sources.splits import runs_by_format
from feedmill.store.remote import default_file_system
from tests.sources.reading import read_context


def new_inputs(store, file_systems=default_file_system, **options):
    return Inputs(store, Workers(2), file_systems, TextOptions(), **options)


def found(store, source, **options):
    """Return the inputs of a run that has added a source."""
    inputs = new_inputs(store)
    inputs.add_source("source", source, **options)
    return inputs


def paths_of(inputs, folder):
    return [file.path.removeprefix(f"{folder}/") for file in inputs["source"].files]


def skipped_of(inputs):
    return {entry["what"]: entry["count"] for entry in inputs.reading.as_json()["skipped"]}


def table_rows(folder, files, names=None, **context):
    """Return the rows of some tables, as dicts. By default they have all columns."""

    def as_rows(batch):
        columns = {name: column.to_pylist() for name, column in batch.columns.items()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    rows = []
    with read_context(folder, **context) as run:
        for are_tables, splits in runs_by_format(run, files):
            assert are_tables
            for batch in read_columns(run, "Reading", splits, lambda _, schema: names or schema.names, as_rows):
                rows += batch
    return rows


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.path))
        status = server.fault(self.command, self.path)
        if status == "silence":
            server.closing.wait()
            return
        if isinstance(status, int) or self.path not in server.files:
            self.send_error(status or 404)
            return
        body = server.files[self.path]
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted and server.honours_ranges:
            start, size = int(wanted[1]), len(body)
            body = body[start : int(wanted[2] or size) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{size}")
        else:
            self.send_response(200)
        for name, value in server.headers.items():
            self.send_header(name, value)
        if server.gives_sizes:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            server.sent_bytes.append(len(body))
            self.wfile.write(body[: len(body) // 2] if status == "cut" else body)

    def log_message(self, *arguments):
        pass


class WebServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        #: The content of each path.
        self.files = {}
        self.headers = {}
        self.honours_ranges = True
        self.gives_sizes = True
        #: Given a method and a path, returns None, a status, "cut" or "silence".
        self.fault = lambda method, path: None
        self.requests = []
        self.sent_bytes = []
        self.closing = threading.Event()

    def serve(self, path, content):
        self.files[path] = content
        return self.url + path

    def handle_error(self, *arguments):
        pass  # Clients hang up once they have what they need.


@contextmanager
def web_server():
    with WebServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
