"""A store on S3, through s3fs."""

import copy
import os
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from fsspec import AbstractFileSystem
from fsspec.callbacks import Callback

from feedmill.errors import Cancelled, SettingsError
from feedmill.store.cache.drafts import draft_folder
from feedmill.store.remote import network_errors, open_stream
from feedmill.store.storage import Storage, StoredFile

_PROBE_KEY = ".conditional-writes"
_CREATE_TRIES = 4
_SECONDS_BETWEEN_TRIES = 0.1

_MIN_UPLOAD_PART_BYTES = 8 << 20
#: S3 allows 10,000.
_MAX_UPLOAD_PARTS = 9000
_UPLOAD_PARTS_AT_ONCE = 4
#: S3's limit.
_MAX_DELETES_PER_REQUEST = 1000


class _MultipartUpload(NamedTuple):
    bucket: str
    object_name: str
    upload_id: str


class _CancelCallback(Callback):
    """Calls ``check`` between the parts of a transfer."""

    def __init__(self, check: Callable[[], None]) -> None:
        super().__init__()
        self._check = check

    def relative_update(self, inc: int = 1) -> None:
        try:
            self._check()
        except Cancelled:
            # fsspec's event loop only hands an ordinary exception back.
            raise InterruptedError("The upload was stopped.") from None


class S3Storage(Storage):
    """Storage under a prefix of a bucket. A draft is written to the local cache, and uploaded when it is sealed.

    :param root: ``BUCKET/PREFIX``.
    """

    is_local = False

    def __init__(self, fs: AbstractFileSystem, root: str) -> None:
        super().__init__(f"s3://{root}")
        self._root = root
        self._fs = fs
        self._pid = os.getpid()
        self._passed_probe = False

    @property
    def fs(self) -> Any:
        """The file system, fit for this process and with no listing remembered."""
        if self._pid != os.getpid():
            # s3fs does not survive a fork. A copy is built anew from its settings.
            self._fs = copy.copy(self._fs)
            self._pid = os.getpid()
        self._fs.dircache.use_listings_cache = False
        self._fs.invalidate_cache()
        return self._fs

    def path_of(self, key: str) -> str:
        """Return a key's path as s3fs takes it, with the bucket first."""
        return f"{self._root}/{key}".rstrip("/")

    @network_errors()
    def is_there(self) -> bool:
        bucket, _, _ = self._root.partition("/")
        return self.fs.exists(bucket)

    def check_writable(self) -> None:
        self._require_conditional_writes()

    def stat(self, key: str) -> StoredFile | None:
        return self.files(key).get(key)

    def read_range(self, key: str, start: int, stop: int) -> bytes:
        return self.fs.cat_file(self.path_of(key), start=start, end=stop)

    def put(self, key: str, data: bytes) -> None:
        self.fs.pipe_file(self.path_of(key), data)

    @network_errors()
    def names(self, folder: str, limit: int | None = None) -> list[str]:
        folder_path = self.path_of(folder)
        try:
            paths = [path.rstrip("/") for path in self.fs.ls(folder_path, detail=False)]
        except FileNotFoundError:
            return []
        return sorted(path.rpartition("/")[2] for path in paths if path != folder_path)[:limit]

    @network_errors()
    def files(self, folder: str) -> dict[str, StoredFile]:
        found = {}
        for path, info in self.fs.find(self.path_of(folder), detail=True).items():
            # Some tools make an empty object, whose name ends with a slash, for each folder.
            if info["type"] == "file" and not path.endswith("/"):
                written = info["LastModified"].timestamp()
                found[self._key_of(path)] = StoredFile(info["size"], written, identity=path, etag=info.get("ETag"))
        return found

    @network_errors()
    def exists(self, key: str) -> bool:
        bucket, object_name = self._bucket_and_name(key)
        try:
            # s3fs's own exists() also lists, and takes some errors for a no.
            self.fs.call_s3("head_object", Bucket=bucket, Key=object_name)
        except FileNotFoundError:
            return False
        return True

    @network_errors()
    def read(self, key: str) -> bytes:
        return self.fs.cat_file(self.path_of(key), max_concurrency=1)

    @network_errors()
    def open(self, key: str, size: int) -> BinaryIO:
        return open_stream(self.fs, self.path_of(key), size)

    def create(self, key: str, data: bytes) -> bool:
        self._require_conditional_writes()
        return self._put_if_absent(key, data)

    def workspace(self, folder: str) -> AbstractContextManager[Path]:
        self._require_conditional_writes()
        return draft_folder()

    @network_errors()
    def save(self, path: Path, key: str, check: Callable[[], None]) -> None:
        if not path.is_file():
            return  # S3 has no folders.
        part_bytes = max(_MIN_UPLOAD_PART_BYTES, path.stat().st_size // _MAX_UPLOAD_PARTS)
        self.fs.put_file(
            str(path),
            self.path_of(key),
            _CancelCallback(check),
            chunksize=part_bytes,
            max_concurrency=_UPLOAD_PARTS_AT_ONCE,
        )

    @network_errors()
    def copy(self, key: str, new_key: str) -> None:
        self.fs.cp_file(self.path_of(key), self.path_of(new_key))

    def is_being_written(self, folder: str) -> bool:
        return False  # Nothing on S3 shows whether a writer is alive.

    @network_errors()
    def remove(self, keys: Iterable[str]) -> None:
        # s3fs's own rm() reads a name as a glob, and says nothing of what it could not remove.
        bucket, _ = self._bucket_and_name("")
        objects = [{"Key": self._bucket_and_name(key)[1]} for key in keys]
        for start in range(0, len(objects), _MAX_DELETES_PER_REQUEST):
            batch = objects[start : start + _MAX_DELETES_PER_REQUEST]
            reply = self.fs.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": batch, "Quiet": True})
            if reply.get("Errors"):
                error = reply["Errors"][0]
                raise OSError(f"s3://{bucket}/{error['Key']} could not be removed: {error.get('Message')}")

    def unfinished(self, folder: str) -> list[str]:
        return [self._key_of(f"{upload.bucket}/{upload.object_name}") for upload in self._uploads(folder)]

    @network_errors()
    def tidy(self, folder: str) -> None:
        for upload in self._uploads(folder):
            with suppress(FileNotFoundError):
                self.fs.abort_mpu(upload.bucket, upload.object_name, upload.upload_id)

    def _key_of(self, path: str) -> str:
        return path.removeprefix(f"{self._root}/")

    def _bucket_and_name(self, key: str) -> tuple[str, str]:
        """Return a key as S3's own API takes it."""
        bucket, object_name, _ = self._fs.split_path(self.path_of(key))
        return bucket, object_name

    def _require_conditional_writes(self) -> None:
        """Refuse a server that lets a create-only write replace a file: racing publishers would lose versions."""
        if self._passed_probe:
            return
        # The first write is refused too if the object is there from an earlier probe.
        both_written = all(self._put_if_absent(_PROBE_KEY, secrets.token_bytes(8)) for _ in range(2))
        if both_written:
            raise SettingsError(
                f"The server of {self.url} ignores conditional writes (If-None-Match), so it cannot be a store."
            )
        self._passed_probe = True

    @network_errors()
    def _put_if_absent(self, key: str, data: bytes, tries_left: int = _CREATE_TRIES) -> bool:
        """Write an object unless it exists, and return whether it now holds these bytes."""
        bucket, object_name = self._bucket_and_name(key)
        try:
            # Not pipe_file(mode="create"): an old s3fs leaves that to fsspec, which looks and then writes.
            self.fs.call_s3("put_object", Bucket=bucket, Key=object_name, Body=data, IfNoneMatch="*")
        except OSError:
            # Servers word a lost race in several ways, and a request that is sent again can lose to itself.
            with suppress(FileNotFoundError):
                return self.read(key) == data
            if tries_left == 1:
                raise
            time.sleep(_SECONDS_BETWEEN_TRIES)  # S3 can refuse both of two writes that meet.
            return self._put_if_absent(key, data, tries_left - 1)
        return True

    @network_errors()
    def _uploads(self, folder: str) -> list[_MultipartUpload]:
        """Return the multipart uploads below a folder that were begun and not finished."""
        bucket, prefix = self._bucket_and_name(folder)
        reply = self.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{prefix}/")
        return [_MultipartUpload(bucket, upload["Key"], upload["UploadId"]) for upload in reply.get("Uploads", [])]
