"""Emulators of Azure Blob and GCS, on loopback. ``make services`` installs them.

A client always gets its endpoint and explicit or anonymous credentials, so that it never looks for others.
"""

import base64
import os
import secrets
from contextlib import contextmanager

import fsspec
from fsspec.asyn import sync

from tests.services.servers import PROGRAMS, Server, free_ports, listens, wait_for
from tests.support import CHECKOUT

EMULATORS = PROGRAMS.parent / "emulators" / "bin"
GCS_EMULATOR = CHECKOUT / ".venv" / "gcs-emulator"


class Emulator:
    """A server with one bucket."""

    bucket = "feedmill"
    scheme: str
    server: Server
    port: int

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def fs(self):
        return fsspec.filesystem(self.scheme, use_listings_cache=False, **self.options_for(self.endpoint))

    def new_url(self):
        """Return a prefix in the bucket that nothing has used."""
        return f"{self.scheme}://{self.bucket}/{secrets.token_hex(6)}"

    @contextmanager
    def running(self):
        with self.server:
            wait_for(lambda: listens(self.port), f"the emulator, whose log is {self.server.log}", seconds=60)
            self.make_bucket()
            yield self


class Azurite(Emulator):
    """Microsoft's emulator, with one account."""

    scheme = "az"
    account = "tests"
    is_installed = (EMULATORS / "azurite-blob").exists()

    def __init__(self, folder):
        self.key = base64.b64encode(secrets.token_bytes(32)).decode()
        (self.port,) = free_ports(1)
        self.server = Server(
            folder / "log",
            EMULATORS / "azurite-blob",
            *("--blobHost", "127.0.0.1", "--blobPort", self.port),
            *("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"),
            cwd=folder,
            env={"PATH": str(EMULATORS), "AZURITE_ACCOUNTS": f"{self.account}:{self.key}"},
        )

    def options_for(self, endpoint, key=None):
        """Return what adlfs needs to reach it."""
        keys = f"AccountName={self.account};AccountKey={key or self.key}"
        return {"connection_string": f"DefaultEndpointsProtocol=http;{keys};BlobEndpoint={endpoint}/{self.account}"}

    def make_bucket(self):
        sync(self.fs.loop, self.fs.service_client.create_container, self.bucket)


class Cloudbox(Emulator):
    """The storage part of cloudbox, which honours preconditions. It is not Google's, and checks no credentials."""

    scheme = "gs"
    is_installed = GCS_EMULATOR.exists()

    def __init__(self, folder):
        # Otherwise gcsfs asks a gRPC service, which no emulator has, what kind each bucket is.
        assert os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] == "false"
        (self.port,) = free_ports(1)
        self.server = Server(
            folder / "log",
            *(EMULATORS / "python", "-m", "uvicorn", "cloudbox.services.gcs.app:app"),
            *("--host", "127.0.0.1", "--port", self.port, "--no-access-log"),
            cwd=folder,
            env={"PYTHONPATH": str(GCS_EMULATOR)},
        )

    def options_for(self, endpoint):
        """Return what gcsfs needs to reach it."""
        return {"token": "anon", "project": "tests", "endpoint_url": endpoint}

    def make_bucket(self):
        self.fs.call("POST", "b", project="tests", json={"name": self.bucket})
