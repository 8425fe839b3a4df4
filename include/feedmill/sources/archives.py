"""Tar and zip archives as file systems, for sources such as ``tar://rows::s3://lake/export.tgz``.

fsspec's own go by an archive's name for its compression, keep ``./`` in their paths, and take a tar that is cut off
at a header for a whole one with fewer files.
"""

import io
import posixpath
import tarfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.compression import compr

from feedmill.errors import DataError, MissingError, SettingsError
from feedmill.sources.decoding import DECOMPRESSION_ERRORS, is_from_storage
from feedmill.sources.fetch_cache import FetchCache
from feedmill.sources.files import InputFile
from feedmill.sources.lookup import Info
from feedmill.sources.stat_cache import StatCache
from feedmill.sources.tables import decompress_whole
from feedmill.store.credentials import without_credentials
from feedmill.store.remote import FileSystems

CHAIN = "::"

_DAMAGE = (*DECOMPRESSION_ERRORS, tarfile.TarError, zipfile.BadZipFile, zlib.error, RuntimeError)
_CHUNK_BYTES = 1 << 20
_MAX_REWINDS = 4


class Archive(AbstractFileSystem):
    """The files of an archive, by their paths without ``./``. Damage is a DataError."""

    cachable = False
    root_marker = ""

    def __init__(self, file: InputFile) -> None:
        super().__init__()
        self.file = file
        self._entries: dict[str, Info] = {"": {"name": "", "type": "directory", "size": 0}}
        self._children: dict[str, list[str]] = {"": []}
        self._openers: dict[str, Callable[[], IO[bytes] | None]] = {}
        stored = file.open_stored()
        weakref.finalize(self, stored.close)
        with self.damage_as_data_error():
            self._read_index(stored)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.file == other.file

    def __hash__(self) -> int:
        return hash(self.file)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return _normalised(path.removeprefix(f"{cls.protocol}://"))

    def info(self, path: str, **options: Any) -> Info:
        try:
            return self._entries[self._strip_protocol(path)]
        except KeyError:
            raise FileNotFoundError(path) from None

    def ls(self, path: str, detail: bool = True, **options: Any) -> list[Any]:
        name = self.info(path)["name"]
        names = self._children.get(name, [name])
        return [self._entries[name] for name in names] if detail else list(names)

    def _open(self, path: str, mode: str = "rb", **options: Any) -> io.RawIOBase:
        if mode != "rb":
            raise SettingsError(f"{self.file.url} is an archive, which cannot be written to.")
        if path not in self._openers:
            raise FileNotFoundError(path)
        with self.damage_as_data_error():
            return _Member(self._openers[path](), self)

    def damage_as_data_error(self) -> AbstractContextManager[None]:
        return _damage_as_data_error(self.file, str(self.protocol))

    def _read_index(self, stored: io.BufferedReader) -> None:
        raise NotImplementedError

    def _add_file(self, name: str, opener: Callable[[], IO[bytes] | None], **info: Any) -> None:
        path = _normalised(name)
        self._add(path, {"name": path, "type": "file", **info})
        self._openers[path] = opener

    def _add_folder(self, name: str) -> None:
        path = _normalised(name)
        if path not in self._children:
            self._children[path] = []
            self._add(path, {"name": path, "type": "directory", "size": 0})

    def _add(self, path: str, info: Info) -> None:
        if path not in self._entries:
            self._add_folder(posixpath.dirname(path))
            self._children[posixpath.dirname(path)].append(path)
        self._entries[path] = info


class TarArchive(Archive):
    protocol = "tar"

    def _read_index(self, stored: io.BufferedReader) -> None:
        tar = _open_tar(self.file, stored)
        self._tar = tar
        self._last_offset = 0
        self._rewinds = 0
        links = []
        for member in tar:
            self.file.cache.raise_if_cancelled()
            if member.isdir():
                self._add_folder(member.name)
            elif member.isfile():
                self._add_file(member.name, partial(self._extract, member), size=member.size, mtime=member.mtime)
            elif member.issym() or member.islnk():
                links.append(member)
        _check_end(tar)
        for link in links:
            self._add_link(link)

    def _extract(self, member: tarfile.TarInfo) -> IO[bytes] | None:
        """Each step back in a compressed tar decompresses it from the start. After a few, it is kept decompressed."""
        if self.file.codec and member.offset < self._last_offset:
            self._rewinds += 1
            if self._rewinds == _MAX_REWINDS:
                import pyarrow as pa

                content = decompress_whole(self.file)
                self._tar.fileobj = pa.BufferReader(content)
        self._last_offset = member.offset
        return self._tar.extractfile(member)

    def _add_link(self, link: tarfile.TarInfo) -> None:
        """Add a link to a file. One to a folder is left out, as the folder's files are there anyway."""
        folder = posixpath.dirname(link.name) if link.issym() else ""
        target = _normalised(posixpath.join(folder, link.linkname))
        if target in self._openers:
            info = self._entries[target]
            real_path = info.get("real_path", target)
            self._add_file(
                link.name, self._openers[target], size=info["size"], mtime=info["mtime"], real_path=real_path
            )


class ZipArchive(Archive):
    protocol = "zip"

    def _read_index(self, stored: io.BufferedReader) -> None:
        archive = zipfile.ZipFile(stored)
        for member in archive.infolist():
            if member.is_dir():
                self._add_folder(member.filename)
            else:
                opener = partial(archive.open, member)
                self._add_file(member.filename, opener, size=member.file_size, ETag=f"{member.CRC:08x}")


_ARCHIVES: dict[str, type[Archive]] = {"tar": TarArchive, "zip": ZipArchive}


class WithArchives:
    """Gives the file system and the path of any URL. It opens each archive once, wherever that lies."""

    def __init__(self, file_systems: FileSystems, cache: FetchCache) -> None:
        self._file_systems = file_systems
        self._cache = cache
        self._files: dict[tuple[AbstractFileSystem, str], InputFile | None] = {}
        self._archives: dict[tuple[str, str], Archive] = {}

    def file_at(self, fs: AbstractFileSystem, path: str) -> InputFile | None:
        """Return an archive's own file as it was when it was first asked for, or None if there is none."""
        if (fs, path) not in self._files:
            file = StatCache().find(fs, path)
            self._files[fs, path] = file and replace(file, cache=self._cache)
        return self._files[fs, path]

    def __call__(self, url: str) -> tuple[AbstractFileSystem, str]:
        member_url, is_chain, archive_url = url.partition(CHAIN)
        protocol, _, path = member_url.partition("://")
        if not is_chain or protocol not in _ARCHIVES:
            return self._file_systems(url)
        if (protocol, archive_url) not in self._archives:
            file = self.file_at(*self(archive_url))
            if file is None:
                raise MissingError(f"The archive {without_credentials(archive_url)} does not exist.")
            self._archives[protocol, archive_url] = _ARCHIVES[protocol](file)
        return self._archives[protocol, archive_url], _normalised(path)


class _Member(io.RawIOBase):
    """A file in an archive, whose damage shows only as it is read."""

    def __init__(self, stream: Any, archive: Archive) -> None:
        self._stream = stream
        self._archive = archive

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stream.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._archive.damage_as_data_error():
            return self._stream.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        with self._archive.damage_as_data_error():
            return self._stream.read(size)


def _normalised(path: str) -> str:
    return posixpath.normpath(f"/{path}").lstrip("/")


def tar_members(
    file: InputFile, is_wanted: Callable[[tarfile.TarInfo], bool]
) -> Iterator[tuple[tarfile.TarInfo, bytes | None]]:
    """Yield a tar's members in one pass, each with its content if it is a file that is wanted."""
    with file.open_stored() as stored, _damage_as_data_error(file, "tar"):
        tar = _open_tar(file, stored)
        while member := tar.next():
            file.cache.raise_if_cancelled()
            content = None
            if member.isreg() and not member.issparse() and is_wanted(member):
                tar.fileobj.seek(member.offset_data)
                content = tar.fileobj.read(member.size)
            yield member, content
            tar.members.clear()  # type: ignore[attr-defined]
        _check_end(tar)


def _open_tar(file: InputFile, stored: io.BufferedReader) -> tarfile.TarFile:
    if file.codec not in compr:
        raise DataError(f"{file.url} is compressed with {file.codec}. Decompress it first.")
    return tarfile.TarFile(fileobj=compr[file.codec](stored, mode="rb") if file.codec else stored)


@contextmanager
def _damage_as_data_error(file: InputFile, protocol: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        # zipfile says "not a zip file" if it could not read one.
        for cause in (error, error.__context__):
            if cause is not None and is_from_storage(cause):
                raise cause from None
        raise DataError(f"{file.url} is not a whole {protocol} archive: {error}.") from None


def _check_end(tar: tarfile.TarFile) -> None:
    """Raise an error unless only zeros follow a tar's last member. Reading to the end also checks any compression."""
    content = tar.fileobj
    content.seek(tar.offset)
    rest = content.read(_CHUNK_BYTES)
    if len(rest) < tarfile.BLOCKSIZE:
        raise tarfile.ReadError("it is cut off")
    while rest:
        if rest.strip(b"\0"):
            raise tarfile.ReadError("what follows its last readable file is damaged, or is another archive")
        rest = content.read(_CHUNK_BYTES)
