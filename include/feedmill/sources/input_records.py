"""A run's inputs as plain data, each with its role.

The records are the inputs' part of the run's identity. They also let the tasks of a sharded job use the plan's files
without listing them again. They pass through the store, so they hold no credential: a URL is known by its digest.
"""

import os
from typing import Self

import msgspec

from feedmill.sources.files import InputFile

DEFAULT_MARKER = "_SUCCESS"


class FoundFile(msgspec.Struct, frozen=True, array_like=True):
    """One file. Its path is kept relative to the path that was asked for, which may hold a credential."""

    #: How many characters its path shares with that one, and the rest.
    shared: int
    rest: str
    size: int
    identity: str

    @classmethod
    def of(cls, file: InputFile, asked_path: str) -> Self:
        shared = len(os.path.commonprefix([file.path, asked_path]))  # noqa: RUF071 (a glob can end within a name)
        return cls(shared, file.path[shared:], file.size, file.identity)

    def may_hold_credentials(self, asked_path: str) -> bool:
        """Whether ``rest`` has a login or a query of a URL."""
        return "://" in self.path(asked_path) and ("@" in self.rest or "?" in self.rest)

    def path(self, asked_path: str) -> str:
        return asked_path[: self.shared] + self.rest


class SearchRules(msgspec.Struct, frozen=True):
    """What a search of a folder or a glob goes by."""

    #: The name of the file that says that an export is complete. It is no data.
    marker: str = DEFAULT_MARKER
    #: Whether pictures are the data.
    pictures: bool = False


class SkippedFiles(msgspec.Struct):
    """The files that were left out for one reason."""

    count: int
    #: The first one's URL, without credentials.
    example: str


class SearchRecord(msgspec.Struct, frozen=True):
    """How some files were found. It has no bearing on their rows."""

    rules: SearchRules
    #: Of all the paths that a folder or a glob held, to see whether they change. A single file has none.
    digest: str | None
    is_glob: bool
    skipped: dict[str, SkippedFiles]
    #: The URL of a marker, if each of the files has one.
    marker_url: str | None


class FoundFiles(msgspec.Struct, frozen=True, tag=True):
    """The files at a path, a glob or a URL, or one that another input names."""

    role: str
    #: Names the file system: empty for the local one, and else the digest of a URL or an artifact's version.
    location: str
    #: The path that was asked for, where the location does not give it.
    path: str | None
    files: list[FoundFile]
    #: The archive that the files lie in, if the URL is a chain such as ``tar://...::data.tar``.
    archive: FoundFile | None = None
    #: Folders named ``key=value`` that start within this many characters of a file's path are above the source.
    root_length: int = 0
    search: SearchRecord | None = None


class FoundPictures(msgspec.Struct, frozen=True, tag=True):
    """A folder whose files are too many to record. The job adds what it made of them as a ``FoundFolder``."""

    role: str
    location: str
    path: str | None
    search: SearchRecord


class FoundListing(msgspec.Struct, frozen=True, tag=True):
    """Stands for ``FoundFiles`` whose paths may hold credentials, as signed links do. A task lists those again."""

    role: str
    location: str
    digest: str
    rules: SearchRules


class FoundArtifact(msgspec.Struct, frozen=True, tag=True):
    role: str
    name: str
    partition: str | None
    version: str
    uri: str


class FoundValue(msgspec.Struct, frozen=True, tag=True):
    """A value that need not have come from a file, such as a spec or an array."""

    role: str
    digest: str


class FoundFolder(msgspec.Struct, frozen=True, tag=True):
    """Many files that count as one input."""

    role: str
    url: str
    size: int
    digest: str


class FoundChecksums(msgspec.Struct, frozen=True, tag=True):
    """Lets the tasks on other hosts recognise small local files. It is only in a snapshot."""

    by_identity: dict[str, str]
    role: str = ""


FoundInput = FoundChecksums | FoundFiles | FoundPictures | FoundListing | FoundArtifact | FoundValue | FoundFolder
