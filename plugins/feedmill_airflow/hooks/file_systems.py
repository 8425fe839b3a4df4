"""From Airflow's connections to fsspec's file systems."""

import os
import re
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseHook

from feedmill.errors import SettingsError

if TYPE_CHECKING:
    from feedmill.store.remote import FileSystems


def file_systems_of(conn_id: str | None) -> "FileSystems":
    """Return what reaches URLs with a connection's credentials or, without one, by fsspec's own settings."""
    from feedmill.store.remote import default_file_system

    if conn_id is None:
        return default_file_system
    # Airflow's own file systems only warn of a missing connection, and go on with the machine's credentials.
    connection = BaseHook.get_connection(conn_id)
    if connection.conn_type == "feedmill":
        return partial(file_system_of_store, connection)
    return partial(_providers_file_system, connection)


def file_system_of_store(connection: Any, url: str) -> tuple[Any, str]:
    """Reach a URL as a connection of type ``feedmill`` says, if there is one."""
    from feedmill.store.remote import default_file_system
    from feedmill_airflow.hooks.store_credentials import credentials_for

    credentials = credentials_for(connection, url)
    if credentials.providers_conn_id:
        # Microsoft's provider knows only the longer scheme.
        providers_url = re.sub("^az://", "abfs://", url)
        return _providers_file_system(BaseHook.get_connection(credentials.providers_conn_id), providers_url)
    return default_file_system(url, **credentials.options)


def _providers_file_system(connection: Any, url: str) -> tuple[Any, str]:
    """Reach a URL through the Airflow provider of its scheme."""
    from feedmill.store.credentials import check_login
    from feedmill.store.remote import default_file_system

    check_login(url)
    scheme, is_url, _ = url.partition("://")
    if not is_url or scheme == "file":
        return default_file_system(url)
    try:
        file_system = _connected(scheme, connection.conn_id, connection.get_uri(), os.getpid())
    except ValueError as error:
        raise SettingsError(f"{error}. Install the Airflow provider that has it.") from None
    return file_system, file_system._strip_protocol(url)


@lru_cache(maxsize=16)
def _connected(scheme: str, conn_id: str, connection_uri: str, process: int) -> Any:
    """Return one file system for as long as a connection stays as it is, and another in a forked process.

    A provider makes a new one on each call. No two are equal, so a file would not be known when it is reached again.
    """
    from airflow.sdk.io import get_fs

    return get_fs(scheme, conn_id)
