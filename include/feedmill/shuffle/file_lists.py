"""A folder's file list, which names the files to read there."""

import posixpath

from feedmill.errors import DataError, MissingError
from feedmill.shuffle.settings import FILE_LIST
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Inputs, Origin


def listed_files(origin: Origin, file_list: str, inputs: Inputs) -> list[InputFile]:
    """Return an origin's files. Each folder that has a file list gives those that it names, and no others."""
    listings = {f.path.removesuffix(file_list): f for f in origin.files if f.path.endswith(f"/{file_list}")}
    if not listings and file_list != FILE_LIST:
        listing = inputs.file(origin.files[0].fs, posixpath.join(origin.folder, file_list))
        if listing is None:
            raise MissingError(f"There is no {file_list} in {origin.folder}.")
        return _named_by(listing, origin.folder, inputs)
    files, done = [], set()
    for file in origin.files:
        above = (file.path[: at + 1] for at, character in enumerate(file.path) if character == "/")
        folder = next((folder for folder in above if folder in listings), None) if listings else None
        if folder is None:
            files.append(file)
        elif folder not in done:
            done.add(folder)
            files += _named_by(listings[folder], folder, inputs)
    return files


def _named_by(listing: InputFile, folder: str, inputs: Inputs) -> list[InputFile]:
    files: dict[str, InputFile] = {}
    for number, line in enumerate(listing.read().decode("utf-8-sig", "surrogateescape").splitlines(), 1):
        if name := line.strip():
            path = posixpath.normpath(posixpath.join(folder, name))
            if path in files:
                raise DataError(f"{listing.url} line {number} names {name!r} again, which would repeat its rows.")
            file = inputs.file(listing.fs, path)
            if file is None:
                raise MissingError(f"{listing.url} line {number} names {name!r}, which does not exist.")
            files[path] = file
    if not files:
        raise DataError(f"{listing.url} names no files.")
    return list(files.values())
