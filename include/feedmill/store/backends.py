"""Chooses the storage back end for a store's URL."""

from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import get_protocol

from feedmill.errors import SettingsError
from feedmill.store.clouds.choosing import S3, cloud_of
from feedmill.store.credentials import without_credentials
from feedmill.store.disk import DiskStorage
from feedmill.store.object_storage import ObjectStorage
from feedmill.store.remote import FileSystems, default_file_system
from feedmill.store.storage import Storage


def can_hold_artifacts(url: str) -> bool:
    """Return whether a back end exists for the URL's protocol."""
    return get_protocol(url) in LocalFileSystem.protocol or cloud_of(url) is not None


def check_store_url(url: str) -> None:
    """Raise SettingsError unless the URL can be that of a store, or of a version in one."""
    if not can_hold_artifacts(url):
        raise SettingsError(f"A store is a folder or an s3://, gs:// or az:// URL, not {without_credentials(url)}.")
    if cloud_of(url) and without_credentials(url) != url:
        raise SettingsError("A store's URL is shown in references and logs, so it cannot hold credentials or a query.")


def storage_at(url: str, file_systems: FileSystems = default_file_system) -> Storage:
    """Return the storage whose root is a folder, or a prefix in a bucket."""
    check_store_url(url)
    cloud = cloud_of(url)
    if cloud is None:
        _, folder = default_file_system(url)
        return DiskStorage(folder)
    fs, root = file_systems(url)
    # An Azure URL may name its account, which the path leaves out.
    return ObjectStorage(f"s3://{root}" if cloud is S3 else url.rstrip("/"), fs, root)
