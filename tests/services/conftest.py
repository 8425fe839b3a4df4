from functools import partial

import pytest

import feedmill
from feedmill.store.remote import default_file_system
from tests.services.proxy import Proxy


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
