"""Reads a bucket's credentials from a connection of type ``feedmill``."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from feedmill.errors import SettingsError
from feedmill.store.clouds.choosing import AZURE, GCS, S3, cloud_of


class Credentials(NamedTuple):
    #: For the cloud's fsspec file system. With none, its own settings and the machine's identity are used.
    options: dict[str, Any]
    #: Or the connection of the cloud's Airflow provider that has them.
    providers_conn_id: str | None = None


class _Form(NamedTuple):
    """How a connection is filled in for one cloud."""

    extras: tuple[str, ...]
    #: The extra that names a connection of the cloud's provider.
    conn_id_extra: str
    options_of: Callable[[Any, dict[str, Any]], dict[str, Any]]


def credentials_for(connection: Any, url: str) -> Credentials:
    """Return what a connection gives for a URL. It gives nothing for another cloud than its own."""
    if connection is None:
        return Credentials({})
    cloud = cloud_of(connection.host or "") or S3
    if cloud_of(url) is not cloud:
        return Credentials({})
    form = _FORMS[cloud]
    extra = connection.extra_dejson
    if unknown := extra.keys() - {*form.extras, form.conn_id_extra}:
        raise SettingsError(
            f"The connection {connection.conn_id} has the unknown extra {min(unknown)!r}. "
            f"It takes {', '.join(form.extras[:-1])} and {form.extras[-1]}, or {form.conn_id_extra}."
        )
    if extra.get(form.conn_id_extra):
        return Credentials({}, extra[form.conn_id_extra])
    options = form.options_of(connection, extra)
    return Credentials({name: value for name, value in options.items() if value})


def _s3_options(connection: Any, extra: dict[str, Any]) -> dict[str, Any]:
    options = {"key": connection.login, "secret": connection.password, "endpoint_url": extra.get("endpoint_url")}
    if extra.get("region_name"):
        options["client_kwargs"] = {"region_name": extra["region_name"]}
    return options


def _azure_options(connection: Any, extra: dict[str, Any]) -> dict[str, Any]:
    secret_name = "client_secret" if extra.get("client_id") else "account_key"
    return {"account_name": connection.login, secret_name: connection.password, **extra}


def _gcs_options(connection: Any, extra: dict[str, Any]) -> dict[str, Any]:
    token = "anon" if extra.get("anonymous") else extra.get("key_path")
    if connection.password:
        try:
            token = json.loads(connection.password)
        except ValueError:
            token = None
        if not isinstance(token, dict):
            raise SettingsError(f"The password of {connection.conn_id} must be a service account's key, as JSON.")
    return {"token": token, "project": extra.get("project"), "endpoint_url": extra.get("endpoint_url")}


_FORMS = {
    S3: _Form(("endpoint_url", "region_name"), "aws_conn_id", _s3_options),
    AZURE: _Form(("connection_string", "sas_token", "tenant_id", "client_id"), "azure_conn_id", _azure_options),
    GCS: _Form(("key_path", "project", "endpoint_url", "anonymous"), "gcp_conn_id", _gcs_options),
}
