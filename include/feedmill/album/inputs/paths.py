"""Works out paths on a file system. On the web a path is a whole URL, which ``posixpath`` would mangle."""

import posixpath
import re
from collections.abc import Sequence

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from feedmill.sources.files import InputFile

_SERVER = re.compile(r"\w+://[^/]*")


def split_server(path: str) -> tuple[str, str]:
    """Return a URL's scheme and host, which any other path lacks, and the rest."""
    match = _SERVER.match(path)
    return (match[0], path[match.end() :] or "/") if match else ("", path)


def common_folder(folders: Sequence[str]) -> str:
    """Return the deepest folder that holds all of these. It is empty if they lie on several servers."""
    servers, paths = zip(*map(split_server, folders), strict=True)
    return servers[0] + posixpath.commonpath(paths) if len(set(servers)) == 1 else ""


def remote_path(folder: str, relative: str) -> str:
    """Return where a path leads from a folder, on the same server. An object store takes ./ and ../ for names."""
    server, path = split_server(folder)
    return server + posixpath.normpath(posixpath.join(path, relative))


def joined(fs: AbstractFileSystem, folder: str, relative: str) -> str:
    """Return where a path leads from a folder. On a disk ``..`` is left to the system, which knows of links."""
    return posixpath.join(folder, relative) if isinstance(fs, LocalFileSystem) else remote_path(folder, relative)


def folder_and_parent(file: InputFile) -> list[str]:
    """Return a file's folder, and the one above."""
    folder = posixpath.dirname(file.path)
    return [folder, posixpath.dirname(folder) if file.is_local else remote_path(folder, "..")]


def without_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and "/" not in suffix else name
