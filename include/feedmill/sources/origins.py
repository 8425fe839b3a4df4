"""What a source setting resolves to."""

import posixpath
from dataclasses import dataclass, replace

from feedmill.core.text_options import TextOptions
from feedmill.errors import DataError, SettingsError
from feedmill.sources.files import InputFile
from feedmill.sources.finding import before_wildcards
from feedmill.store.address import SCHEME
from feedmill.store.artifact import Artifact


@dataclass(frozen=True)
class Origin:
    """One file, folder, glob or artifact of a source."""

    files: list[InputFile]
    artifact: Artifact | None = None
    #: Where it was asked for, unless it is an artifact.
    path: str | None = None

    @property
    def folder(self) -> str:
        """The folder that was asked for, or the one that the file or the glob starts in."""
        path = str(self.artifact.path) if self.artifact else str(self.path)
        if any(file.path.startswith(f"{path}/") for file in self.files):
            return path
        if not self.files:
            return path
        if self.files[0].path == path:
            return posixpath.dirname(path)
        return before_wildcards(path)


@dataclass(frozen=True)
class Source:
    """All that a job reads in one role, in order."""

    origins: list[Origin]

    @property
    def files(self) -> list[InputFile]:
        return [file for origin in self.origins for file in origin.files]

    def artifact(self, kind: str) -> Artifact:
        """Return the one artifact that the source must be."""
        if len(self.origins) != 1 or self.origins[0].artifact is None:
            raise DataError(f"The source must be one artifact of kind {kind}, such as {SCHEME}NAME.")
        return self.origins[0].artifact.expect(kind)

    def only_file(self) -> InputFile:
        """Return the one file that the source must be, such as a spec. Its own format says how it is written."""
        file, *others = self.files
        if others:
            raise SettingsError(f"Expected one file, but found {file.url} and {len(others)} more.")
        return replace(file, text_options=TextOptions())
