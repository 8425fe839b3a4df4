"""The files that a draft sends to a bucket."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from feedmill.errors import DataError
from feedmill.store.clouds.errors import clean_up
from feedmill.store.clouds.uploads import Upload, Uploader
from feedmill.store.formats import MANIFEST
from feedmill.store.object_storage import ObjectStorage

_BLOCK_BYTES = 1 << 20


class Uploaded(NamedTuple):
    name: str
    size: int
    xxh3: str


class DraftUploads:
    """Uploads files to a draft's folder, from any thread, and removes them again if the draft is given up."""

    def __init__(self, storage: ObjectStorage, folder: str) -> None:
        self._storage = storage
        self._folder = folder
        self._uploader = storage.uploader(folder)
        self._uploads: dict[str, Upload] = {}
        self._lock = threading.Lock()
        #: Whether the folder may hold anything. If not, asking would only delay the news of an outage.
        self.may_have_stored = False

    def create(self, name: str) -> Upload:
        """Open a new file, which is uploaded as it is written."""
        if name == MANIFEST:
            raise DataError(f"{MANIFEST} is the store's own file. Leave it out of what you publish.")
        with self._lock:
            if name in self._uploads:
                raise FileExistsError(f"The draft has a file {name} already.")
            self.may_have_stored = True
            self._uploads[name] = self._uploader.create(name)
            return self._uploads[name]

    def send(self, path: Path, name: str, check: Callable[[], None]) -> None:
        """Upload a local file. ``check`` is called now and then, and may stop that by raising."""
        with path.open("rb", buffering=0) as file:
            upload = self.create(name)
            while block := file.read(_BLOCK_BYTES):
                check()
                upload.write(block)
            upload.close()

    def wait(self) -> list[Uploaded]:
        """Return all files, once they have arrived."""
        self.may_have_stored = True  # The manifest comes next.
        self._uploader.wait()
        arrived = []
        for name, upload in self._uploads.items():
            if upload.xxh3 is None:
                raise DataError(f"{name} was not closed, so it cannot be published.")
            arrived.append(Uploaded(name, upload.size, upload.xxh3))
        return arrived

    def discard(self) -> None:
        """Stop the uploads, and remove what is in the folder. New ones can follow."""
        stopped = self._uploader
        stopped.stop()
        self._uploader = self._storage.uploader(self._folder)
        self._uploads = {}
        if self.may_have_stored:
            clean_up(partial(self._remove_stored, stopped))

    def _remove_stored(self, stopped: Uploader) -> None:
        stopped.discard_unfinished()
        self._storage.remove_folder(self._folder)
