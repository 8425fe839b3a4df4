"""A connection of type feedmill gives each cloud's credentials."""

import json

import pytest
from airflow.sdk import Connection

from feedmill.errors import SettingsError
from feedmill_airflow.hooks.store_credentials import Credentials, credentials_for

KEY = {"type": "service_account", "private_key": "secret"}


def connection_to(host, extra=None, **fields):
    return Connection(conn_id="store", conn_type="feedmill", host=host, extra=json.dumps(extra or {}), **fields)


@pytest.mark.parametrize(
    ("connection", "expected"),
    [
        (connection_to("s3://b/p", login="k", password="s"), {"key": "k", "secret": "s"}),
        (connection_to("az://b/p", login="a", password="k"), {"account_name": "a", "account_key": "k"}),
        (
            connection_to("az://b/p", {"client_id": "c", "tenant_id": "t"}, login="a", password="s"),
            {"account_name": "a", "client_id": "c", "tenant_id": "t", "client_secret": "s"},
        ),
        (connection_to("gs://b/p", password=json.dumps(KEY)), {"token": KEY}),
        (connection_to("gs://b/p", {"key_path": "/key.json", "project": "p"}), {"token": "/key.json", "project": "p"}),
    ],
)
def test_its_fields_become_the_file_systems_options(connection, expected):
    assert credentials_for(connection, connection.host) == Credentials(expected)


def test_one_clouds_secret_is_not_sent_to_another():
    assert credentials_for(connection_to("az://b/p", login="a", password="k"), "s3://b/p") == Credentials({})


def test_another_clouds_extra_is_refused():
    with pytest.raises(SettingsError, match=r"unknown extra 'aws_conn_id'.*or gcp_conn_id"):
        credentials_for(connection_to("gs://b/p", {"aws_conn_id": "aws"}), "gs://b/p")


def test_a_password_that_is_no_key_is_refused_and_not_shown():
    with pytest.raises(SettingsError, match="service account's key") as refusal:
        credentials_for(connection_to("gs://b/p", password="hunter2"), "gs://b/p")
    assert "hunter2" not in str(refusal.value)
