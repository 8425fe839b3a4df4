import os
from functools import partial

import fsspec
import pytest

import feedmill
from feedmill.store.remote import default_file_system
from tests.services.emulators import Azurite, Cloudbox
from tests.services.proxy import Proxy

# gcsfs reads this as it is imported.
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"


@pytest.fixture
def proxy(s3):
    with Proxy(s3.port) as proxy:
        yield proxy


@pytest.fixture
def proxied_store(s3, proxy):
    """A store whose requests pass the proxy. Its client tries only twice, so that an outage is soon noticed."""
    options = {"endpoint_url": proxy.endpoint, "config_kwargs": {"retries": {"total_max_attempts": 2}}}
    store = feedmill.Store(s3.new_url(), file_systems=partial(default_file_system, **options))
    store.storage.fs.retries = 1
    return store


def running(emulator_class, folder, protocols):
    """Yield an emulator, which this process reaches by fsspec's usual settings."""
    if not emulator_class.is_installed:
        pytest.skip(f"{emulator_class.__name__} is not installed: run make services")
    emulator = emulator_class(folder)
    with pytest.MonkeyPatch.context() as patch:
        for protocol in protocols:
            patch.setitem(fsspec.config.conf, protocol, emulator.options_for(emulator.endpoint))
        with emulator.running():
            yield emulator


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    yield from running(Azurite, tmp_path_factory.mktemp("azure"), ["az", "abfs", "abfss"])


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    yield from running(Cloudbox, tmp_path_factory.mktemp("gcs"), ["gs", "gcs"])


@pytest.fixture(params=["s3", "azure", "gcs"])
def cloud(request):
    """Each cloud's server in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def cloud_store(cloud):
    return feedmill.Store(cloud.new_url())
