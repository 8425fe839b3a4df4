import pytest
from fsspec.implementations.memory import MemoryFileSystem

from feedmill_airflow.hooks.file_systems import file_systems_of

pytestmark = pytest.mark.airflow


def test_a_connection_gives_one_file_system_until_it_changes(monkeypatch):
    monkeypatch.setattr("airflow.sdk.io.get_fs", lambda *_: MemoryFileSystem(skip_instance_cache=True))
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", "generic://first")
    first, second = (file_systems_of("lake")(f"memory://{folder}")[0] for folder in "ab")
    assert first is second
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", "generic://second")
    assert file_systems_of("lake")("memory://a")[0] is not first
