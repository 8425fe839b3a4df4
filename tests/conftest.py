import os

# Kernels run with bounds checks in this process. The commands that tests start run them as users do.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("FEEDMILL_STORE", None)

import pytest

import feedmill
from tests.support import CHECKOUT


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
