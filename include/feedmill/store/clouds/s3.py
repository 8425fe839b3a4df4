"""S3's requests, with the client of s3fs. Its own methods take some errors for a "no", and read names as globs."""

import base64
import errno
import threading
from collections.abc import Iterator, Sequence
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from itertools import islice
from typing import Any
from urllib.parse import quote

from fsspec.asyn import sync
from isal import isal_zlib

from feedmill.store.clouds.client import (
    CloudClient,
    Fetched,
    ObjectVersion,
    Page,
    concurrently,
    fetched,
    past_the_end,
    range_header,
)
from feedmill.store.clouds.s3_http import BucketConnections, Reply
from feedmill.store.storage import StoredFile

# S3's limits.
_MAX_DELETES_PER_REQUEST = 1000
_MAX_PARTS = 10_000
#: One request could copy 5 GiB, but the server is silent meanwhile.
_COPY_PART_BYTES = 256 << 20
_BODY_TRIES = 3


class S3Client(CloudClient):
    """S3, or a server that speaks its protocol."""

    def __init__(self, fs: Any) -> None:
        super().__init__(fs)
        self._connections: dict[str, BucketConnections] = {}
        self._connecting = threading.Lock()

    def listing(self, prefix: str, recursive: bool, page_size: int) -> Iterator[Page]:
        bucket, name = self._split(prefix)
        params: dict[str, Any] = {"Bucket": bucket, "Prefix": name, "MaxKeys": page_size}
        if not recursive:
            params["Delimiter"] = "/"
        for reply in self._pages("list_objects_v2", params, ["ContinuationToken"]):
            page: Page = {f"{bucket}/{folder['Prefix']}": None for folder in reply.get("CommonPrefixes", [])}
            for item in reply.get("Contents", []):
                path = f"{bucket}/{item['Key']}"
                page[path] = StoredFile(item["Size"], item["LastModified"].timestamp(), path, item.get("ETag"))
            yield page

    def stat(self, path: str) -> StoredFile:
        if reply := self._try_directly("HEAD", path, {}):
            written = parsedate_to_datetime(reply.headers["Last-Modified"])
            etag = reply.headers.get("ETag")
            return StoredFile(int(reply.headers["Content-Length"]), written.timestamp(), path, etag)
        head = self._call("head_object", path)
        return StoredFile(head["ContentLength"], head["LastModified"].timestamp(), path, head.get("ETag"))

    def get(self, path: str, byte_range: range | None = None) -> Fetched:
        headers = {"range": range_header(byte_range)} if byte_range else {}
        if reply := self._try_directly("GET", path, headers):
            return fetched(reply.body, reply.headers.get("Content-Range"), reply.headers.get("ETag"))
        params = {"Range": range_header(byte_range)} if byte_range else {}
        tries_left = _BODY_TRIES
        while True:
            try:
                response = self._call("get_object", path, **params)
            except OSError as error:
                if _code_of(error) == "InvalidRange":
                    return past_the_end(byte_range)
                raise
            try:
                data = sync(self.fs.loop, _read_body, response["Body"])
            except Exception:
                # The client's own retries end with a reply's headers.
                tries_left -= 1
                if tries_left == 0:
                    raise
            else:
                return fetched(data, response.get("ContentRange"), response.get("ETag"))

    def put(self, path: str, data: bytes | memoryview, create_only: bool = False) -> None:
        headers = _checksum_header(data)
        params = {}
        if create_only:
            headers["if-none-match"] = "*"
            params["IfNoneMatch"] = "*"
        if self._try_directly("PUT", path, headers, body=data):
            return
        try:
            self._call("put_object", path, Body=bytes(data), **params)
        except OSError as error:
            if _code_of(error) == "PreconditionFailed":
                raise FileExistsError(path) from None
            raise

    def begin_upload(self, path: str) -> str:
        return self._call("create_multipart_upload", path)["UploadId"]

    def put_part(self, path: str, upload_id: str, number: int, data: memoryview) -> str:
        query = f"partNumber={number}&uploadId={quote(upload_id, safe='')}"
        if reply := self._try_directly("PUT", path, _checksum_header(data), query, data):
            return reply.headers["ETag"]
        return self._call("upload_part", path, UploadId=upload_id, PartNumber=number, Body=bytes(data))["ETag"]

    def finish_upload(self, path: str, upload_id: str, receipts: Sequence[str]) -> None:
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(receipts, start=1)]
        self._call("complete_multipart_upload", path, UploadId=upload_id, MultipartUpload={"Parts": parts})

    def abort_upload(self, path: str, upload_id: str) -> None:
        self._call("abort_multipart_upload", path, UploadId=upload_id)

    def unfinished_uploads(self, prefix: str) -> Iterator[tuple[str, str]]:
        bucket, name = self._split(prefix)
        params = {"Bucket": bucket, "Prefix": name}
        for page in self._pages("list_multipart_uploads", params, ["KeyMarker", "UploadIdMarker"]):
            for upload in page.get("Uploads", []):
                yield f"{bucket}/{upload['Key']}", upload["UploadId"]

    def copy(self, path: str, new_path: str) -> None:
        bucket, name = self._split(path)
        source = {"Bucket": bucket, "Key": name}
        ranges = copy_ranges(self.stat(path).size)
        if len(ranges) <= 1:
            self._call("copy_object", new_path, CopySource=source)
            return
        upload_id = self.begin_upload(new_path)

        def copy_part(index: int) -> str:
            params = {"UploadId": upload_id, "PartNumber": index + 1, "CopySourceRange": range_header(ranges[index])}
            return self._call("upload_part_copy", new_path, CopySource=source, **params)["CopyPartResult"]["ETag"]

        self.finish_upload(new_path, upload_id, concurrently(copy_part, range(len(ranges))))

    def delete(self, paths: Sequence[str]) -> bool:
        deleted = self._delete_objects([(path, {}) for path in paths])
        return any(item.get("DeleteMarker") for item in deleted)

    def versions(self, prefix: str) -> Iterator[ObjectVersion]:
        bucket, name = self._split(prefix)
        params = {"Bucket": bucket, "Prefix": name}
        markers = []
        for page in self._pages("list_object_versions", params, ["KeyMarker", "VersionIdMarker"]):
            markers += page.get("DeleteMarkers", [])
            for item in page.get("Versions", []):
                if not item["IsLatest"]:
                    yield ObjectVersion(f"{bucket}/{item['Key']}", item["VersionId"])
        # These come last: an object whose delete marker went before its bytes would be back for a moment.
        for item in markers:
            yield ObjectVersion(f"{bucket}/{item['Key']}", item["VersionId"])

    def delete_versions(self, versions: Sequence[ObjectVersion]) -> None:
        self._delete_objects([(version.path, {"VersionId": version.id}) for version in versions])

    def _delete_objects(self, objects: list[tuple[str, dict[str, str]]]) -> list[dict[str, Any]]:
        """Remove objects of one bucket, given by path and any version. Returns what the server says of each."""
        deleted = []
        remaining = iter(objects)
        while batch := list(islice(remaining, _MAX_DELETES_PER_REQUEST)):
            bucket, _ = self._split(batch[0][0])
            keys = [{"Key": self._split(path)[1], **version} for path, version in batch]
            reply = self.fs.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": keys})
            for error in reply.get("Errors", []):
                number = errno.EACCES if error.get("Code") == "AccessDenied" else errno.EIO
                raise OSError(number, f"s3://{bucket}/{error['Key']} could not be removed: {error.get('Message')}")
            deleted += reply.get("Deleted", [])
        return deleted

    def _split(self, path: str) -> tuple[str, str]:
        """Return a path's bucket and name. An access point's ARN, which has a slash, counts as a bucket."""
        bucket, _, name = path.partition("/")
        if bucket.startswith("arn:"):
            bucket, name, _ = self.fs.split_path(path)
        return bucket, name

    def _call(self, operation: str, path: str, **params: Any) -> dict[str, Any]:
        bucket, name = self._split(path)
        return self.fs.call_s3(operation, Bucket=bucket, Key=name, **params)

    def _pages(self, operation: str, params: dict[str, Any], markers: list[str]) -> Iterator[dict[str, Any]]:
        """Yield a listing's pages. ``markers`` are the parameters that say where the next page starts."""
        position: dict[str, str] = {}
        while True:
            page = self.fs.call_s3(operation, **params, **position)
            yield page
            position = {marker: page[f"Next{marker}"] for marker in markers if page.get(f"Next{marker}")}
            if not page.get("IsTruncated") or not position:
                return

    def _try_directly(
        self, method: str, path: str, headers: dict[str, str], query: str = "", body: bytes | memoryview = b""
    ) -> Reply | None:
        """Make a request without aiobotocore, and return its reply, or None if aiobotocore has to make it."""
        bucket, name = self._split(path)
        with self._connecting:
            if bucket not in self._connections:
                self._connections[bucket] = BucketConnections(self.fs, bucket)
        reply = self._connections[bucket].request(method, name, headers, query, body)
        if reply and reply.status == HTTPStatus.NOT_FOUND:
            raise FileNotFoundError(errno.ENOENT, "No such object", f"s3://{path}")
        if reply and reply.status == HTTPStatus.PRECONDITION_FAILED:
            raise FileExistsError(path)
        return reply


def copy_ranges(size: int) -> list[range]:
    """Cut an object into no more parts than an upload may have."""
    part_bytes = max(_COPY_PART_BYTES, -(-size // _MAX_PARTS))
    return [range(start, min(start + part_bytes, size)) for start in range(0, size, part_bytes)]


def _checksum_header(data: bytes | memoryview) -> dict[str, str]:
    crc = isal_zlib.crc32(data).to_bytes(4, "big")
    return {"x-amz-checksum-crc32": base64.b64encode(crc).decode()}


async def _read_body(body: Any) -> bytes:
    try:
        return await body.read()
    finally:
        body.close()


def _code_of(error: OSError) -> str | None:
    """Return S3's code for an error that s3fs has translated."""
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
