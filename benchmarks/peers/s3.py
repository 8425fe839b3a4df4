"""Another peer's job, with its input fetched from S3 by s3fs."""

import json
import posixpath
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from benchmarks.peers.album import with_opencv

FETCHING_THREADS = 16


def s3fs_and_opencv(_, out, url):
    """Sixteen threads fetch each record and its picture, ahead of the two that decode."""
    import s3fs

    fs = s3fs.S3FileSystem(config_kwargs={"max_pool_connections": FETCHING_THREADS})
    folder = url.removeprefix("s3://")
    records = sorted(fs.ls(folder), key=lambda path: int(PurePosixPath(path).stem))
    pictures = {}

    def fetch(record):
        data = fs.cat_file(record, max_concurrency=1)  # With more, it first asks for the size.
        picture = posixpath.join(posixpath.dirname(folder), json.loads(data)["image"])
        pictures[picture] = fs.cat_file(picture, max_concurrency=1)
        return data

    class FetchedPath(PurePosixPath):
        """Stands in for a local path."""

        def glob(self, pattern):
            return map(FetchedPath, records)

        def read_bytes(self):
            path = str(self)
            return fetches[path].result() if path in fetches else pictures.pop(path)

    with ThreadPoolExecutor(FETCHING_THREADS) as pool:
        fetches = {record: pool.submit(fetch, record) for record in records}
        with_opencv(FetchedPath(folder), out)
