"""Finds the client for an fsspec file system. A cloud's libraries are imported only once it is used."""

import pkgutil
from typing import Any, NamedTuple

from feedmill.store.clouds.client import CloudClient


class Cloud(NamedTuple):
    #: Of its URLs, the usual one first.
    schemes: tuple[str, ...]
    #: The package of its fsspec file system.
    package: str
    #: feedmill's extra that installs that.
    extra: str
    client_class: str


S3 = Cloud(("s3", "s3a"), "s3fs", "s3", "feedmill.store.clouds.s3:S3Client")
GCS = Cloud(("gs", "gcs"), "gcsfs", "gcs", "feedmill.store.clouds.gcs:GcsClient")
AZURE = Cloud(("az", "abfs", "abfss"), "adlfs", "azure", "feedmill.store.clouds.azure:AzureClient")
_CLOUDS = (S3, GCS, AZURE)

_ATTRIBUTE = "_feedmill_client"


def cloud_of(url: str) -> Cloud | None:
    """Return the cloud that a URL is on, if any."""
    scheme, is_url, _ = url.partition("://")
    return next((cloud for cloud in _CLOUDS if is_url and scheme in cloud.schemes), None)


def client_of(fs: Any) -> CloudClient | None:
    """Return the client for a file system, or None if that is not a cloud's. It lives as long as the file system."""
    attributes = vars(fs)
    if _ATTRIBUTE not in attributes:
        packages = {base.__module__.partition(".")[0] for base in type(fs).__mro__}
        cloud = next((cloud for cloud in _CLOUDS if cloud.package in packages), None)
        attributes.setdefault(_ATTRIBUTE, pkgutil.resolve_name(cloud.client_class)(fs) if cloud else None)
    return attributes[_ATTRIBUTE]
