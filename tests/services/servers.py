"""Real servers for the tests, on free ports of the loopback interface. ``make services`` installs them."""

import os
import secrets
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import fsspec

from tests.support import CHECKOUT

PROGRAMS = CHECKOUT / ".local" / "services" / "bin"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def wait_for(condition, what, seconds=120, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A program in a session of its own, so that it can be ended with all of its children."""

    def __init__(self, log: Path, *command, **options):
        self.log, self._command, self._options = log, [str(word) for word in command], options

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, start_new_session=True, **self._options
            )
        return self

    def kill(self, number=signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)
        self.process.wait()

    __enter__ = start

    def __exit__(self, *error):
        self.kill()


class S3:
    """SeaweedFS, with one key pair and one bucket."""

    bucket = "feedmill"

    def __init__(self, folder):
        self.key, self.secret = "feedmill", secrets.token_hex(16)
        services = ["master.port", "volume.port", "filer.port", "s3.port"]
        ports = dict(zip([*services, *(f"{name}.grpc" for name in services)], free_ports(8), strict=True))
        self.port = ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.server = Server(
            folder / "log",
            *(PROGRAMS / "weed", "-logtostderr", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=100", "-s3"),
            "-s3.port.iceberg=0",
            *(f"-{name}={port}" for name, port in ports.items()),
            cwd=folder,
            env={"AWS_ACCESS_KEY_ID": self.key, "AWS_SECRET_ACCESS_KEY": self.secret},
        )

    @property
    def options(self):
        return {"key": self.key, "secret": self.secret, "endpoint_url": self.endpoint}

    def environment(self, endpoint=None):
        """Return fsspec's usual settings, for a command."""
        options = self.options | {"endpoint_url": endpoint or self.endpoint}
        return {f"FSSPEC_S3_{name.upper()}": value for name, value in options.items()}

    @property
    def fs(self):
        return fsspec.filesystem("s3", use_listings_cache=False, **self.options)

    def new_url(self):
        return f"s3://{self.bucket}/{secrets.token_hex(6)}"

    @contextmanager
    def running(self):
        def takes_writes():
            with suppress(OSError):
                self.fs.makedirs(self.bucket, exist_ok=True)
                self.fs.pipe_file(f"{self.bucket}/ready", b"ready")
                return True

        with self.server:
            wait_for(lambda: listens(self.port) and takes_writes(), f"SeaweedFS, whose log is {self.server.log}")
            yield self
