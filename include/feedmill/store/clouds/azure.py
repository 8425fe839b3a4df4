"""Azure Blob's requests, with the client of adlfs."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from azure.core.exceptions import HttpResponseError
from fsspec.asyn import sync

from feedmill.errors import StorageError
from feedmill.store.clouds.client import (
    CloudClient,
    Fetched,
    ObjectVersion,
    Page,
    concurrently,
    fetched,
    past_the_end,
    split_path,
)
from feedmill.store.storage import StoredFile

_SECONDS_BETWEEN_POLLS = 0.2
_MAX_PAGE_SIZE = 5000


class AzureClient(CloudClient):
    """Block blobs. A container is a bucket. Azure discards the blocks of an unfinished upload after a week."""

    def listing(self, prefix: str, recursive: bool, page_size: int) -> Iterator[Page]:
        container, _ = split_path(prefix)
        for items in self._pages(prefix, recursive, page_size, include="metadata"):
            page: Page = {}
            for item in items:
                path = f"{container}/{item.name}"
                # An account with a hierarchical namespace keeps a blob for each folder.
                if path.endswith("/") or (item.metadata or {}).get("hdi_isfolder") == "true":
                    page[f"{path.rstrip('/')}/"] = None
                else:
                    page[path] = _stored_file(path, item)
            yield page

    def stat(self, path: str) -> StoredFile:
        return _stored_file(path, self._call(self._blob(path).get_blob_properties))

    def get(self, path: str, byte_range: range | None = None) -> Fetched:
        params = {"offset": byte_range.start, "length": len(byte_range)} if byte_range else {}
        try:
            download = self._call(self._blob(path).download_blob, decompress=False, **params)
        except HttpResponseError as error:
            if error.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return past_the_end(byte_range)
            raise
        properties = download.properties
        return fetched(self._call(download.readall), properties.content_range if byte_range else None, properties.etag)

    def put(self, path: str, data: bytes | memoryview, create_only: bool = False) -> None:
        # Without overwrite, the client sends If-None-Match.
        self._call(self._blob(path).upload_blob, bytes(data), overwrite=not create_only)

    def begin_upload(self, path: str) -> str:
        return ""  # Blocks belong to their blob's name.

    def put_part(self, path: str, upload_id: str, number: int, data: memoryview) -> str:
        block_id = f"{number:06d}"
        self._call(self._blob(path).stage_block, block_id, bytes(data))
        return block_id

    def finish_upload(self, path: str, upload_id: str, receipts: Sequence[str]) -> None:
        self._call(self._blob(path).commit_block_list, list(receipts))

    def abort_upload(self, path: str, upload_id: str) -> None:
        # Only writing the blob discards its uncommitted blocks.
        self.put(path, b"")
        self.delete([path])

    def copy(self, path: str, new_path: str) -> None:
        target = self._blob(new_path)
        status = self._call(target.start_copy_from_url, self._blob(path).url)["copy_status"]
        while status == "pending":
            time.sleep(_SECONDS_BETWEEN_POLLS)
            status = self._call(target.get_blob_properties).copy.status
        if status != "success":
            raise StorageError(f"The copy of az://{path} to az://{new_path} has {status}.")

    def delete(self, paths: Sequence[str]) -> bool:
        concurrently(lambda path: self._delete(path, delete_snapshots="include"), paths)
        return True

    def versions(self, prefix: str) -> Iterator[ObjectVersion]:
        container, _ = split_path(prefix)
        try:
            items = [item for page in self._pages(prefix, True, _MAX_PAGE_SIZE, include="versions") for item in page]
        except HttpResponseError as error:
            if error.status_code not in (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT):
                raise
            return  # This kind of account has no versions.
        for item in items:
            if item.version_id and not item.is_current_version:
                yield ObjectVersion(f"{container}/{item.name}", item.version_id)

    def delete_versions(self, versions: Sequence[ObjectVersion]) -> None:
        concurrently(lambda version: self._delete(version.path, version_id=version.id), versions)

    def _delete(self, path: str, **params: str) -> None:
        with suppress(FileNotFoundError):
            self._call(self._blob(path).delete_blob, **params)

    def _pages(self, prefix: str, recursive: bool, page_size: int, include: str) -> Iterator[list[Any]]:
        container, name = split_path(prefix)
        client = self.fs.service_client.get_container_client(container)
        list_blobs = client.list_blobs if recursive else client.walk_blobs
        pages = list_blobs(name_starts_with=name or None, include=[include], results_per_page=page_size).by_page()

        async def next_page() -> list[Any] | None:
            page = await anext(pages, None)
            return None if page is None else [item async for item in page]

        while (items := self._call(next_page)) is not None:
            yield items

    def _blob(self, path: str) -> Any:
        return self.fs.service_client.get_blob_client(*split_path(path))

    def _call(self, method: Callable[..., Awaitable[Any]], *arguments: Any, **params: Any) -> Any:
        try:
            return sync(self.fs.loop, method, *arguments, **params)
        except HttpResponseError as error:
            if error.status_code == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(error.reason) from None
            if error.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise PermissionError(error.reason) from None
            if getattr(error, "error_code", None) == "BlobAlreadyExists":
                raise FileExistsError(error.reason) from None
            raise


def _stored_file(path: str, properties: Any) -> StoredFile:
    # A listing gives the ETag without the quotes that a header has.
    return StoredFile(properties.size, properties.last_modified.timestamp(), path, properties.etag.strip('"'))
