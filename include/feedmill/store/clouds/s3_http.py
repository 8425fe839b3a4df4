"""Moves objects' bytes to and from S3 over plain kept connections.

aiobotocore takes about 2 ms of CPU for a request and 2 s for a gigabyte, all on one thread: it hashes each upload
twice, and copies every byte several times. Here the caller's thread signs a request and hands its buffer to the
socket. Only the usual case is handled. For all else, retries and errors included, ``S3Client`` asks aiobotocore.
"""

import hashlib
import hmac
import http.client
import os
import ssl
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

from botocore.httpsession import get_cert_path
from fsspec.asyn import sync

#: botocore renews temporary keys at least ten minutes before they expire.
_SECONDS_TO_KEEP_KEYS = 30
#: A server or a gateway may drop an idle connection without a word.
_SECONDS_TO_KEEP_IDLE = 10
#: After this many failures and no success, the bucket is left to aiobotocore.
_MAX_FAILURES = 3
#: SHA-256 costs more than sending does, so a larger body is guarded by its CRC, which is among the signed headers.
_MAX_HASHED_BYTES = 1 << 20
_ANSWERS = (
    HTTPStatus.OK,
    HTTPStatus.PARTIAL_CONTENT,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.PRECONDITION_FAILED,
)


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class BucketConnections:
    """Signed requests to one bucket, from any number of threads, with the keys and the address that s3fs has."""

    def __init__(self, fs: Any, bucket: str) -> None:
        self._fs = fs
        fs.connect()
        self._client = sync(fs.loop, fs.get_s3, bucket)
        region = self._client.meta.region_name
        self._region: str = "us-east-1" if region in (None, "aws-global") else region
        self._pid = os.getpid()
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        self._keys: Any = None
        self._keys_expire = 0.0
        self._keys_lock = threading.Lock()
        self._has_worked = False
        self._failures = _MAX_FAILURES
        if self._has_usual_settings(bucket):
            self._locate(bucket)

    def __del__(self) -> None:
        for connection, _ in getattr(self, "_idle", []):
            connection.close()

    def request(
        self, method: str, name: str, headers: Mapping[str, str], query: str = "", body: bytes | memoryview = b""
    ) -> Reply | None:
        """Return the server's answer, or None if the request must be made in another way.

        :param headers: With names in lower case.
        :param query: Escaped, and sorted by name.
        """
        if self._failures >= _MAX_FAILURES and not self._has_worked:
            return None
        if os.getpid() != self._pid:
            return None  # On the connections of its parent, a child could get the parent's replies.
        path = self._path_prefix + quote(name)
        try:
            signed = self._signed(method, path, query, headers, body)
            reply = self._send(method, f"{path}?{query}" if query else path, signed, body)
        except (OSError, http.client.HTTPException):
            self._failures += 1
            return None
        if reply.status in _ANSWERS:
            self._has_worked = True
            return reply
        # AWS refuses a signature for another region than the bucket's, and names the right one.
        region = reply.headers.get("x-amz-bucket-region", self._region)
        if region == self._region:
            self._failures += 1
        self._region = region
        return None

    def _has_usual_settings(self, bucket: str) -> bool:
        """Return whether a request needs no more than a signature: no encryption header, payer or other signer."""
        fs = self._fs
        config = self._client.meta.config
        if fs.anon or fs.s3_additional_kwargs or fs.requester_pays or fs.version_aware or config.client_cert:
            return False
        if bucket.startswith("arn:") or bucket.endswith("--x-s3"):
            return False
        return config.signature_version == "s3v4" and self._client._get_credentials() is not None

    def _locate(self, bucket: str) -> None:
        """Take the bucket's address from botocore, which knows whether its name is part of the host or the path."""
        params = {"Bucket": bucket, "Key": "x"}
        url = urlsplit(sync(self._fs.loop, self._client.generate_presigned_url, "get_object", params))
        config = self._client.meta.config
        if config.proxies or (url.scheme in getproxies() and not proxy_bypass(url.netloc)):
            return
        self._host = url.netloc
        self._path_prefix = url.path.removesuffix("x")
        self._timeout = config.read_timeout
        self._tls = self._tls_context() if url.scheme == "https" else None
        self._failures = 0

    def _tls_context(self) -> ssl.SSLContext:
        bundle = self._fs.client_kwargs.get("verify")
        if not isinstance(bundle, str):
            bundle = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE") or get_cert_path(True)
        if os.path.isdir(bundle):
            return ssl.create_default_context(capath=bundle)
        return ssl.create_default_context(cafile=bundle)

    def _current_keys(self) -> Any:
        with self._keys_lock:
            if time.monotonic() >= self._keys_expire:
                self._keys = sync(self._fs.loop, self._client._get_credentials().get_frozen_credentials)
                self._keys_expire = time.monotonic() + _SECONDS_TO_KEEP_KEYS
            return self._keys

    def _signed(
        self, method: str, path: str, query: str, headers: Mapping[str, str], body: bytes | memoryview
    ) -> dict[str, str]:
        keys = self._current_keys()
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        body_hash = hashlib.sha256(body).hexdigest() if len(body) <= _MAX_HASHED_BYTES else "UNSIGNED-PAYLOAD"
        all_headers = {**headers, "host": self._host, "x-amz-content-sha256": body_hash, "x-amz-date": now}
        if keys.token:
            all_headers["x-amz-security-token"] = keys.token
        all_headers["authorization"] = authorization(method, path, query, all_headers, keys, self._region)
        return all_headers

    def _send(self, method: str, target: str, headers: dict[str, str], body: bytes | memoryview) -> Reply:
        connection = self._connection()
        try:
            connection.request(method, target, body if method == "PUT" else None, headers)
            response = connection.getresponse()
            reply = Reply(response.status, response.headers, response.read())
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))
        return reply

    def _connection(self) -> http.client.HTTPConnection:
        """Return the connection that was used last, or a new one."""
        while True:
            try:
                connection, last_used = self._idle.pop()
            except IndexError:
                break
            if time.monotonic() - last_used < _SECONDS_TO_KEEP_IDLE:
                return connection
            connection.close()
        if self._tls is None:
            return http.client.HTTPConnection(self._host, timeout=self._timeout)
        return http.client.HTTPSConnection(self._host, timeout=self._timeout, context=self._tls)


def authorization(method: str, path: str, query: str, headers: Mapping[str, str], keys: Any, region: str) -> str:
    """Return the header that signs a request and all of ``headers`` by AWS's Signature Version 4."""
    names = sorted(headers)
    signed_names = ";".join(names)
    header_lines = "".join(f"{name}:{headers[name]}\n" for name in names)
    canonical = "\n".join([method, path, query, header_lines, signed_names, headers["x-amz-content-sha256"]])
    now = headers["x-amz-date"]
    scope = f"{now[:8]}/{region}/s3/aws4_request"
    text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(canonical.encode()).hexdigest()])
    signature = hmac.digest(_signing_key(keys.secret_key, scope), text.encode(), "sha256").hex()
    return f"AWS4-HMAC-SHA256 Credential={keys.access_key}/{scope}, SignedHeaders={signed_names}, Signature={signature}"


@lru_cache(maxsize=16)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
