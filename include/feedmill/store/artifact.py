"""One immutable version of a name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from feedmill.errors import DamagedError, DataError, MissingError
from feedmill.runtime.workers import Workers
from feedmill.store.disk import checksum
from feedmill.store.formats import MANIFEST, FileRecord, Manifest, Parent, Reason, decode

REASONS: dict[Reason, str] = {
    "test": "it comes from airflow tasks test",
    "superseded": "a later run of the same DAG has already published there",
    "held": "the name is held after a rollback, until promote",
    "staged": "it is staged, and waits for promote",
}


@dataclass(frozen=True, repr=False)
class Artifact:
    #: A local folder that holds all of its files.
    path: Path
    manifest: Manifest
    #: Why the publish that returned it did not make it current, if so.
    not_current: Reason | None = None

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            data = (path / MANIFEST).read_bytes()
        except FileNotFoundError:
            raise MissingError(f"There is no artifact at {path}.") from None
        return cls(path, decode(data, Manifest, path / MANIFEST))

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def partition(self) -> str | None:
        return self.manifest.partition

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def kind(self) -> str:
        return self.manifest.kind

    @property
    def uri(self) -> str:
        return str(self.path)

    @property
    def stats(self) -> dict[str, Any]:
        return self.manifest.stats

    @property
    def details(self) -> dict[str, Any]:
        return self.manifest.details

    @property
    def data_files(self) -> list[Path]:
        return [self.path / file.path for file in self.manifest.files if file.role == "data"]

    @property
    def reference(self) -> dict[str, Any]:
        """The small JSON value that stands for it in an XCom or on standard output."""
        reference = {"name": self.name, "version": self.version, "uri": self.uri, "stats": self.stats}
        if self.partition is not None:
            reference["partition"] = self.partition
        if self.not_current:
            reference["not_current"] = REASONS[self.not_current]
        return reference

    def as_parent(self) -> Parent:
        return Parent(self.name, self.partition, self.version)

    def expect(self, kind: str) -> Self:
        if self.kind != kind:
            raise DataError(f"Expected an artifact of kind {kind}, but {self} is of kind {self.kind}.")
        return self

    def verify(self, workers: Workers | None = None) -> Self:
        """Compare every file with the manifest."""
        if workers is None:
            with Workers() as own_workers:
                return self.verify(own_workers)
        if faults := [fault for fault in workers.map(self._fault, self.manifest.files) if fault]:
            raise DamagedError(f"{self} is damaged: {', '.join(faults[:10])}.")
        return self

    def _fault(self, file: FileRecord) -> str | None:
        path = self.path / file.path
        if not path.is_file():
            return f"{file.path} is missing"
        if path.stat().st_size != file.size or checksum(path) != file.xxh3:
            return f"{file.path} has changed"
        return None

    def __repr__(self) -> str:
        partition = "" if self.partition is None else f"/{self.partition}"
        return f"artifact://{self.name}{partition}@{self.version}"
