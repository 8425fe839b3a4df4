"""Moves objects' bytes to and from S3 with botocore's signer and its urllib3 pool, on the caller's thread.

aiobotocore's client does all work on one thread, hashes each upload twice, and copies every byte several times. Here
a buffer goes straight to the socket. Only the usual case is handled. For all else, retries and errors included,
``S3Client`` asks that client.
"""

import os
import threading
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSPreparedRequest, AWSRequest
from botocore.exceptions import BotoCoreError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies
from fsspec.asyn import sync
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError

#: botocore renews temporary keys at least ten minutes before they expire.
_SECONDS_TO_KEEP_KEYS = 30
#: More than any job has threads that wait for a server.
_KEPT_CONNECTIONS = 128
#: After this many failures and no success, the bucket is left to aiobotocore.
_MAX_FAILURES = 3
_ANSWERS = (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT, HTTPStatus.NOT_FOUND, HTTPStatus.PRECONDITION_FAILED)


class Reply(NamedTuple):
    status: int
    #: By name, in any case.
    headers: Mapping[str, str]
    body: bytes


class _HeaderSigner(S3SigV4Auth):
    """Leaves the body out, as SHA-256 costs more than sending does. An upload's CRC is among the signed headers."""

    def payload(self, request: AWSRequest) -> str:
        return "UNSIGNED-PAYLOAD"


class BucketConnections:
    """Signed requests to one bucket, from any number of threads, with the keys and the address that s3fs has."""

    def __init__(self, fs: Any, bucket: str) -> None:
        self._fs = fs
        fs.connect()
        self._client = sync(fs.loop, fs.get_s3, bucket)
        region = self._client.meta.region_name
        self._region: str = "us-east-1" if region in (None, "aws-global") else region
        self._pid = os.getpid()
        self._keys: Any = None
        self._keys_expire = 0.0
        self._keys_lock = threading.Lock()
        self._has_worked = False
        self._failures = _MAX_FAILURES
        if self._has_usual_settings(bucket):
            self._url = self._url_of(bucket)
            self._session = self._new_session()
            self._failures = 0

    def request(
        self, method: str, name: str, headers: Mapping[str, str], query: str = "", body: bytes | memoryview = b""
    ) -> Reply | None:
        """Return the server's answer, or None if the request must be made in another way.

        :param query: Escaped.
        """
        if self._failures >= _MAX_FAILURES and not self._has_worked:
            return None
        if os.getpid() != self._pid:
            return None  # On the connections of its parent, a child could get the parent's replies.
        url = f"{self._url}{quote(name)}?{query}".removesuffix("?")
        try:
            reply = self._send(AWSRequest(method, url, headers), body)
        except (BotoCoreError, HTTPError, OSError):
            self._failures += 1
            return None
        if reply.status in _ANSWERS:
            self._has_worked = True
            return reply
        # AWS refuses a signature for another region than the bucket's, and names the right one.
        region = reply.headers.get("x-amz-bucket-region", self._region)
        if region == self._region and reply.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            self._failures += 1
        self._region = region
        return None

    def _has_usual_settings(self, bucket: str) -> bool:
        """Return whether a request needs no more than a signature: no encryption header, payer or other signer."""
        fs = self._fs
        if fs.anon or fs.s3_additional_kwargs or fs.requester_pays or fs.version_aware:
            return False
        if bucket.startswith("arn:") or bucket.endswith("--x-s3"):
            return False
        return self._client.meta.config.signature_version == "s3v4" and self._client._get_credentials() is not None

    def _url_of(self, bucket: str) -> str:
        """Take the bucket's address from botocore, which knows whether its name is part of the host or the path."""
        signed = sync(self._fs.loop, self._client.generate_presigned_url, "get_object", {"Bucket": bucket, "Key": "x"})
        return signed.partition("?")[0].removesuffix("x")

    def _new_session(self) -> URLLib3Session:
        config = self._client.meta.config
        verify = self._fs.client_kwargs.get("verify")
        if verify is None:
            verify = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE") or True
        return URLLib3Session(
            verify=verify,
            proxies=get_environ_proxies(self._url) if config.proxies is None else config.proxies,
            proxies_config=config.proxies_config,
            client_cert=config.client_cert,
            timeout=(config.connect_timeout, config.read_timeout),
            max_pool_connections=_KEPT_CONNECTIONS,
            socket_options=HTTPConnection.default_socket_options,
        )

    def _current_keys(self) -> Any:
        with self._keys_lock:
            if time.monotonic() >= self._keys_expire:
                self._keys = sync(self._fs.loop, self._client._get_credentials().get_frozen_credentials)
                self._keys_expire = time.monotonic() + _SECONDS_TO_KEEP_KEYS
            return self._keys

    def _send(self, request: AWSRequest, body: bytes | memoryview) -> Reply:
        _HeaderSigner(self._current_keys(), "s3", self._region).add_auth(request)
        headers = dict(request.headers.items())
        # Streamed, the reply is read with one call and not joined from pieces.
        prepared = AWSPreparedRequest(request.method, request.url, headers, body or None, stream_output=True)
        response = self._session.send(prepared)
        return Reply(response.status_code, response.headers, response.raw.read())
