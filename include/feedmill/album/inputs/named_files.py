"""Finds the files that records name by a path."""

from collections.abc import Sequence

from feedmill.album.inputs.album_files import AlbumFiles
from feedmill.album.inputs.paths import joined, split_server
from feedmill.sources.files import InputFile
from feedmill.sources.http import is_http
from feedmill.sources.stat_cache import StatCache


class NamedFiles:
    """Looks for a path in ``data_root``, and then in the folders that a format suggests. It is safe on threads."""

    def __init__(self, files: AlbumFiles) -> None:
        location = files.location
        self._files = files
        self._data_root = [location.data_root.path] if location.data_root else []
        self._is_elsewhere = location.elsewhere is not None
        self._fs = location.file_systems[-1]
        self._stat_cache = StatCache()
        self._server, _ = split_server([*self._data_root, location.root][0])

    def find(self, path: str, folders: Sequence[str]) -> InputFile | None:
        """Return the file at a relative or absolute path, or at a URL on the same file system."""
        if "://" in path:
            own_path = self._path_of_url(path)
            return self._at(own_path) if own_path else None
        bases = self._data_root if self._is_elsewhere else [*self._data_root, *folders]
        # An album that was made on Windows has its backslashes.
        for spelling in (path, path.replace("\\", "/")) if "\\" in path else (path,):
            for base in bases:
                if file := self._at(joined(self._fs, base, spelling)):
                    return file
        return None

    def _at(self, path: str) -> InputFile | None:
        return self._stat_cache.find(self._fs, path) if self._is_elsewhere else self._files.find(path)

    def _path_of_url(self, url: str) -> str | None:
        """Return None for a URL on a server that the user has not named. The data alone never chooses one."""
        if is_http(self._fs):
            return url if split_server(url)[0] == self._server else None
        protocol, _, path = url.partition("://")
        protocols = self._fs.protocol
        return path if protocol in ([protocols] if isinstance(protocols, str) else protocols) else None
