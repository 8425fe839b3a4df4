"""A folder's file list, which names the files to read there."""

import codecs
import os
import posixpath
from collections.abc import Container, Iterator

from feedmill.errors import DataError, MissingError, quote
from feedmill.shuffle.file_names import FILE_LIST
from feedmill.sources import lookup
from feedmill.sources.files import InputFile
from feedmill.sources.inputs import Inputs
from feedmill.sources.origins import Origin
from feedmill.sources.text.blocks import block_from_bytes
from feedmill.sources.text.head import FileHead
from feedmill.sources.text.rows import BlockRows, is_utf8

# The roles among the job's inputs of a list that is not itself in the source, and of the files that lists name.
_LIST_ROLE = "file_list"
_LISTED_ROLE = "listed_files"

_HEADERS = {b"file", b"files", b"filename", b"file_name", b"file name", b"name", b"path"}


def apply_file_lists(origin: Origin, list_name: str, inputs: Inputs) -> list[InputFile]:
    """Return the files to read in an origin. A folder that has a file list gives those that it names, and no others.

    It adds to the inputs, so only a job's ``plan`` may call it.
    """
    lists_by_folder = {}
    for file in origin.files:
        if file.path.endswith(f"/{list_name}"):
            lists_by_folder[file.path.removesuffix(list_name)] = file
    if not lists_by_folder:
        if list_name == FILE_LIST:
            return origin.files
        return _read_list(_find_list(origin, list_name, inputs), origin.folder, inputs)

    files = []
    folders_done = set()
    for file in origin.files:
        folder = _outermost_folder(file.path, lists_by_folder)
        if folder is None:
            files.append(file)
        elif folder not in folders_done:
            folders_done.add(folder)
            files += _read_list(lists_by_folder[folder], folder, inputs)
    return files


def files_named_by_lists(inputs: Inputs) -> list[InputFile]:
    """Return every file that ``apply_file_lists`` has found in a list. It works in any task."""
    listed = inputs.get(_LISTED_ROLE)
    return [] if listed is None else listed.files


def _find_list(origin: Origin, list_name: str, inputs: Inputs) -> InputFile:
    """Return a list that the user asked for, and that is not among the origin's files: a glob may leave it out."""
    file_list = inputs.add_file(_LIST_ROLE, origin.files[0].fs, posixpath.join(origin.folder, list_name))
    if file_list is None:
        raise MissingError(f"There is no {list_name} in {origin.folder}.")
    return file_list


def _outermost_folder(path: str, folders: Container[str]) -> str | None:
    """Return the outermost of some folders that a path lies in. The folders end in a slash."""
    folder = ""
    for name in path.split("/")[:-1]:
        folder += f"{name}/"
        if folder in folders:
            return folder
    return None


def _read_list(file_list: InputFile, folder: str, inputs: Inputs) -> list[InputFile]:
    """Return the files that a list names, relative to a folder, and add them to the inputs."""
    files: dict[str, InputFile] = {}
    for line, name in _names_in(file_list, folder):
        path = _path_of(name, folder)
        location = f"{file_list.url} line {line} names {quote(name)}"
        if path in files:
            raise DataError(f"{location} again, which would repeat its rows.")
        if path == file_list.path:  # `ls > file_list.txt` lists the list too.
            continue
        file = inputs.add_file(_LISTED_ROLE, file_list.fs, path)
        if file is None:
            advice = "" if is_utf8(name) else " The list is not in UTF-8: set encoding."
            raise MissingError(f"{location}, which does not exist.{advice}")
        files[path] = file
    if not files:
        raise DataError(f"{file_list.url} names no files.")
    return list(files.values())


def _names_in(file_list: InputFile, folder: str) -> Iterator[tuple[int, bytes]]:
    """Yield each name in a list, after the number of its line."""

    def is_file(name: bytes) -> bool:
        return lookup.is_file(file_list.fs, _path_of(name, folder))

    dialect = FileHead(file_list).list_dialect(_HEADERS, is_file)
    text = file_list.read().removeprefix(codecs.BOM_UTF8) + b"\n"
    rows = BlockRows(block_from_bytes(file_list, 0, text), dialect)
    for row, width in enumerate(rows.filled_widths().tolist()):
        # A separator between filled cells is part of the name.
        name = rows.cell(row, 0) if width == 1 else rows.line(row).strip()
        yield int(rows.lines[row]) + 1, name


def _path_of(name: bytes, folder: str) -> str:
    # A list that was made on Windows has backslashes.
    relative = os.fsdecode(name).replace("\\", "/")
    return posixpath.normpath(posixpath.join(folder, relative))
