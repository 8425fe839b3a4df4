"""The requests of Google Cloud Storage's JSON API, with the session of gcsfs."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from gcsfs.retry import HttpError

from feedmill.store.clouds.client import (
    CloudClient,
    Fetched,
    ObjectVersion,
    Page,
    concurrently,
    fetched,
    past_the_end,
    range_header,
    split_path,
)
from feedmill.store.storage import StoredFile

_BINARY = {"Content-Type": "application/octet-stream"}
#: GCS's limit for one request.
_MAX_COMPOSED = 32


class GcsClient(CloudClient):
    """GCS. The parts of a large object go up at once as objects beside it, and are then composed and removed."""

    def listing(self, prefix: str, recursive: bool, page_size: int) -> Iterator[Page]:
        bucket, _ = split_path(prefix)
        for reply in self._pages(prefix, maxResults=page_size, delimiter=None if recursive else "/"):
            page: Page = {f"{bucket}/{folder}": None for folder in reply.get("prefixes", [])}
            for item in reply.get("items", []):
                path = f"{bucket}/{item['name']}"
                page[path] = _stored_file(path, item)
            yield page

    def stat(self, path: str) -> StoredFile:
        return _stored_file(path, self._json("GET", _resource(path)))

    def get(self, path: str, byte_range: range | None = None) -> Fetched:
        url = self._base_of("download") + _resource(path)
        headers = {"Range": range_header(byte_range)} if byte_range else {}
        try:
            reply, data = self._call("GET", url, alt="media", headers=headers)
        except HttpError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return past_the_end(byte_range)
            raise
        return fetched(data, reply.get("Content-Range"), reply.get("x-goog-generation"))

    def put(self, path: str, data: bytes | memoryview, create_only: bool = False) -> None:
        # No object that exists has the generation 0.
        self._upload(path, data, ifGenerationMatch=0 if create_only else None)

    def begin_upload(self, path: str) -> str:
        return secrets.token_hex(4)

    def put_part(self, path: str, upload_id: str, number: int, data: memoryview) -> str:
        return self._upload(f"{path}.{upload_id}.0-{number}", data)

    def finish_upload(self, path: str, upload_id: str, receipts: Sequence[str]) -> None:
        numbered = enumerate(receipts, start=1)
        pieces = [ObjectVersion(f"{path}.{upload_id}.0-{number}", generation) for number, generation in numbered]
        temporary = list(pieces)
        level = 0
        while len(pieces) > _MAX_COMPOSED:
            level += 1
            starts = range(0, len(pieces), _MAX_COMPOSED)
            groups = {f"{path}.{upload_id}.{level}-{start}": pieces[start : start + _MAX_COMPOSED] for start in starts}
            pieces = concurrently(lambda group: self._compose(*group), groups.items())
            temporary += pieces
        self._compose(path, pieces)
        self.delete_versions(temporary)

    def abort_upload(self, path: str, upload_id: str) -> None:
        pass  # The parts are objects in the same folder, and are removed with it.

    def copy(self, path: str, new_path: str) -> None:
        url = f"{_resource(path)}/rewriteTo/{_resource(new_path)}"
        progress = self._json("POST", url, json={})
        while not progress["done"]:
            progress = self._json("POST", url, json={}, rewriteToken=progress["rewriteToken"])

    def delete(self, paths: Sequence[str]) -> bool:
        concurrently(self._delete, paths)
        return True

    def versions(self, prefix: str) -> Iterator[ObjectVersion]:
        bucket, _ = split_path(prefix)
        for page in self._pages(prefix, versions="true"):
            for item in page.get("items", []):
                if item.get("timeDeleted"):
                    yield ObjectVersion(f"{bucket}/{item['name']}", item["generation"])

    def delete_versions(self, versions: Sequence[ObjectVersion]) -> None:
        concurrently(lambda version: self._delete(version.path, version.id), versions)

    def _delete(self, path: str, generation: str | None = None) -> None:
        with suppress(FileNotFoundError):
            self._call("DELETE", _resource(path), generation=generation)

    def _pages(self, prefix: str, **params: Any) -> Iterator[dict[str, Any]]:
        bucket, name = split_path(prefix)
        token = None
        while True:
            page = self._json("GET", f"b/{bucket}/o", prefix=name, pageToken=token, **params)
            yield page
            token = page.get("nextPageToken")
            if not token:
                return

    def _upload(self, path: str, data: bytes | memoryview, **params: Any) -> str:
        """Write an object, and return its generation."""
        bucket, name = split_path(path)
        url = f"{self._base_of('upload')}b/{bucket}/o"
        item = self._json("POST", url, uploadType="media", name=name, data=bytes(data), headers=_BINARY, **params)
        return item["generation"]

    def _compose(self, path: str, pieces: list[ObjectVersion]) -> ObjectVersion:
        sources = [{"name": split_path(piece.path)[1]} for piece in pieces]
        request = {"sourceObjects": sources, "destination": {"contentType": _BINARY["Content-Type"]}}
        return ObjectVersion(path, self._json("POST", f"{_resource(path)}/compose", json=request)["generation"])

    def _base_of(self, service: str) -> str:
        """Return where the URLs of uploads or downloads start."""
        return self.fs.base.removesuffix("storage/v1/") + f"{service}/storage/v1/"

    def _json(self, method: str, url: str, **params: Any) -> dict[str, Any]:
        _, content = self._call(method, url, **params)
        return json.loads(content)

    def _call(self, method: str, url: str, **params: Any) -> tuple[Any, bytes]:
        """Return a reply's headers and body. gcsfs itself raises FileNotFoundError for 404, FileExistsError for 412."""
        try:
            return self.fs.call(method, url, **params)
        except HttpError as error:
            if error.code == HTTPStatus.UNAUTHORIZED:
                raise PermissionError(error.message) from None
            raise
        except OSError as error:
            if str(error).startswith("Forbidden"):
                raise PermissionError(str(error).partition("\n")[2]) from None
            raise


def _resource(path: str) -> str:
    bucket, name = split_path(path)
    return f"b/{bucket}/o/{quote(name, safe='')}"


def _stored_file(path: str, item: dict[str, Any]) -> StoredFile:
    # The generation changes only with the bytes. The ETag changes with the metadata too.
    return StoredFile(int(item["size"]), datetime.fromisoformat(item["updated"]).timestamp(), path, item["generation"])
