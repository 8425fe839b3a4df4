import os
import signal

# Kernels run with bounds checks in this process. The commands that tests start run them as users do.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# OpenBLAS starts threads that spin for a while, in each of the many commands.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.pop("FEEDMILL_STORE", None)

import fsspec
import pytest

import feedmill
from tests.services.servers import PROGRAMS, S3
from tests.support import CHECKOUT

# Started in the background by a shell, this process ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def store(tmp_path):
    return feedmill.Store(tmp_path / "store")


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a file in the test's folder, and return its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def public_data():
    folder = CHECKOUT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test files are not at ../shared/data")
    return folder


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["FEEDMILL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A real S3 server, which this process reaches by fsspec's usual settings."""
    if not (PROGRAMS / "weed").exists():
        pytest.skip("SeaweedFS is not installed: run make services")
    with S3(tmp_path_factory.mktemp("s3")).running() as server, pytest.MonkeyPatch.context() as patch:
        patch.setitem(fsspec.config.conf, "s3", server.options)
        for name, value in server.environment().items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def s3_store(s3):
    return feedmill.Store(s3.new_url())


@pytest.fixture(params=["store", pytest.param("s3_store", marks=pytest.mark.services)], ids=["disk", "s3"])
def any_store(request):
    return request.getfixturevalue(request.param)
