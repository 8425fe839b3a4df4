"""Reads a Paddle trainer's donefiles, which list the dumps that it has finished."""

import json
import logging
import os
import posixpath
from dataclasses import dataclass

import msgspec

from feedmill.errors import DataError, MissingError, SettingsError, quote
from feedmill.params.table.layout import FollowedDumps
from feedmill.sources.bad_rows import BadRow
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Inputs
from feedmill.sources.lookup import exists
from feedmill.store.clouds.choosing import cloud_of
from feedmill.store.credentials import without_credentials

log = logging.getLogger(__name__)

BASES = "xbox_base_done.txt"
PATCHES = "xbox_patch_done.txt"

_FOLDERS_IN_A_LABEL = 3


class Dump(msgspec.Struct, frozen=True):
    """A line of a donefile."""

    #: When it was written, in Unix time.
    id: int
    #: The id of the base that it belongs to.
    key: int
    #: Its folder, as the trainer sees it.
    input: str

    @property
    def label(self) -> str:
        """What a manifest calls it: its id and the end of its path.

        Two dumps can have one id, and the start of a path changes when the trainer's output is moved.
        """
        folders = without_credentials(self.input).rstrip("/").split("/")
        return f"{self.id} {'/'.join(folders[-_FOLDERS_IN_A_LABEL:])}"


def _id_in(label: str) -> int:
    return int(label.split()[0])


@dataclass(frozen=True)
class PendingDumps:
    """The dumps that a table lacks, as the URLs of their folders."""

    #: None if the table has the last base already.
    base: str | None
    #: In the order in which they apply.
    patches: list[str]
    #: What the table holds after them. None for a table that follows no dumps, and stays as it is.
    followed: FollowedDumps | None


class Donefiles:
    """The two donefiles in a folder. They are no input of the job, because the trainer appends while it runs."""

    def __init__(self, source: object, inputs: Inputs) -> None:
        if isinstance(source, list) and len(source) == 1:
            (source,) = source
        if isinstance(source, os.PathLike):
            source = os.fspath(source)
        if not isinstance(source, str) or not source:
            raise SettingsError(f'With mode="follow", the source is the one folder that holds {BASES}.')
        self._url = source.rstrip("/")
        if posixpath.basename(self._url) in (BASES, PATCHES):
            self._url = posixpath.dirname(self._url) or "."
        self._fs, self._root = inputs.locate(self._url)

    def pending(self, loaded: FollowedDumps | None, refused: set[str], must_reload: bool) -> PendingDumps:
        """Return the last base and its patches, less what a table has loaded already.

        :param refused: The labels of dumps to skip. If the last base is one, the table stays on its own.
        :param must_reload: Whether there is no table to go on from, even if ``loaded`` says what it held.
        """
        self._fs.invalidate_cache()
        base = self._base_to_serve(loaded, refused, must_reload)
        if base is None:
            return PendingDumps(None, [], loaded)
        if loaded is None or loaded.base != base.label:
            loaded = FollowedDumps(base.label, [])
            must_reload = True

        listed = {dump.label: dump for dump in self._read(PATCHES) if dump.key in (base.id, base.key)}
        known = {*loaded.patches, *loaded.skipped}
        newly_skipped = [label for label in listed if label in refused and label not in known]
        for label in newly_skipped:
            log.warning("The patch %s was rolled back or rejected, and is skipped.", label)
        skipped = [*loaded.skipped, *newly_skipped]
        applied = [] if must_reload else loaded.patches
        left_out = {*applied, *skipped}
        patches = [dump for label, dump in listed.items() if label not in left_out]
        followed = FollowedDumps(base.label, [*applied, *(patch.label for patch in patches)], skipped)
        base_folder = self._folder_of(base) if must_reload else None
        return PendingDumps(base_folder, [self._folder_of(patch) for patch in patches], followed)

    def _base_to_serve(self, loaded: FollowedDumps | None, refused: set[str], must_reload: bool) -> Dump | None:
        """Return the last base or, if that was refused, the table's own. None leaves the table as it is."""
        bases = self._read(BASES)
        if not bases:
            raise MissingError(f"{self._shown(BASES)} is not there, or lists no base yet.")
        last = bases[-1]
        if loaded is not None and last.id < _id_in(loaded.base):
            raise MissingError(
                f"The last base in {self._shown(BASES)} is older than the served one. "
                "If that is meant, set reuse=False."
            )
        own = next((base for base in bases if loaded is not None and base.label == loaded.base), None)
        if last.label not in refused or last == own:
            return last
        problem = f"The last base, {last.label}, was rolled back or rejected"
        if own is None and must_reload:
            raise DataError(f"{problem}, and no whole table is served. To load it all the same, set reuse=False.")
        log.warning("%s, so the table stays on its own. To load it all the same, set reuse=False.", problem)
        return own

    def _shown(self, name: str) -> str:
        return f"{without_credentials(self._url)}/{name}"

    def _read(self, name: str) -> list[Dump]:
        """Return the dumps in a donefile, which need not be there. A half-written last line is skipped."""
        try:
            content = InputFile.at(self._fs, f"{self._root}/{name}").read()
        except FileNotFoundError:
            return []
        # Like any JSON, it says by its first bytes which of Unicode's encodings it has.
        text = content.decode(json.detect_encoding(content), "replace")
        lines = text.encode().rstrip().splitlines()
        dumps = []
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                dumps.append(msgspec.json.decode(line, type=Dump, strict=False))
            except (msgspec.DecodeError, RecursionError) as error:
                is_half_written = number == len(lines) and not line.endswith(b"}")
                if not is_half_written:
                    cause = f"expected JSON with an id, a key and an input ({error})"
                    raise DataError(str(BadRow(self._shown(name), number, line.decode(), cause))) from None
                log.info("%s line %d is half written, and is left for the next run.", self._shown(name), number)
        return dumps

    def _folder_of(self, dump: Dump) -> str:
        """Return the URL of a dump's folder.

        The trainer names it as it sees it, which may be on another file system or from another working folder. So
        unless that very folder is there, ever shorter ends of its path are looked for beside the donefiles.
        """
        if self._is_on_same_file_system(dump.input) and exists(self._fs, dump.input):
            return dump.input
        folders = [folder for folder in dump.input.split("/") if folder not in ("", ".")]
        # A last folder alone, such as 000, could be any dump's.
        for start in range(max(1, len(folders) - 1)):
            tail = folders[start:]
            if tail and ".." not in tail and exists(self._fs, "/".join([self._root, *tail])):
                return "/".join([self._url, *tail])
        raise MissingError(f"The dump {quote(without_credentials(dump.input))} is not under {self._shown('')}.")

    def _is_on_same_file_system(self, path: str) -> bool:
        if "://" not in self._url:
            return path.startswith("/")
        cloud = cloud_of(self._url)
        return cloud is not None and cloud is cloud_of(path)
