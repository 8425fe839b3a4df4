"""Reading and updating an album's records one at a time."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from feedmill.album.columns import FACE_COUNT, FOR_TRAINING, USUAL_TYPES, as_array, read_schema, tidy
from feedmill.album.listing import Listing
from feedmill.album.records import BadRecord, RecordFiles
from feedmill.album.rendering import Renderer
from feedmill.album.settings import AlbumSettings
from feedmill.album.updates import update_record
from feedmill.errors import DataError, MissingError, SettingsError
from feedmill.sources.files import InputFile
from feedmill.sources.finding import files_under
from feedmill.store.remote import default_file_system

_JOBS_ONLY = {"ids", "where", "annotate", "write_back"}


class Album:
    """A folder of records or of plain pictures, read with any of ``augment_album``'s settings for a picture.

    It holds no open file, so threads and processes can share it. Updates need records on a local or mounted disk.
    """

    def __init__(self, folder: str | os.PathLike[str], **settings: Any) -> None:
        self._given = {"source": folder, **settings}
        self._settings = self._parse({})
        self._fs, self._folder = default_file_system(os.fspath(folder))
        if not self._fs.isdir(self._folder):
            raise MissingError(f"There is no folder at {self._folder}.")
        self._paths: dict[int | str, str] = {}

    def ids(self) -> list[int | str]:
        """Return the ids that the album has now, in order."""
        self._fs.invalidate_cache()
        paths = (file.path for file in files_under(self._fs, self._folder))
        self._paths = dict(Listing(self._fs, [self._folder], paths))
        return list(self._paths)

    def read(self, id: int | str, **settings: Any) -> dict[str, Any]:
        """Return a record's plain row, with its picture as ``image``. Settings given here replace the album's."""
        if self._parse(settings).faces:
            raise SettingsError("With faces=True a record has a row for each face. Call rows.")
        return self.rows(id, **{**settings, "copies": 1})[0]

    def rows(self, id: int | str, **settings: Any) -> list[dict[str, Any]]:
        """Return the rows that ``augment_album`` would make of a record: each face, and each copy."""
        chosen, (id, path) = self._parse(settings), self._find(id)
        schema = chosen.schema and read_schema(InputFile.at(*default_file_system(os.fspath(chosen.schema))))
        files = RecordFiles(self._fs, schema, chosen, default_file_system)
        record = files.load(id, path) if isinstance(id, int) else files.load_picture(id, path, os.path.dirname(id))
        assert record
        if record.bad:
            raise DataError(str(record.bad))
        files.require_box_format(record)
        renderer = Renderer(chosen, files)
        try:
            scene = renderer.stage(record)
            renderer.paint(scene, None)
        except BadRecord as problem:
            raise DataError(str(files.bad_row(record, problem))) from None
        kept = renderer.columns([*(schema or ()), *record.values, *record.linked])
        rows: list[dict[str, Any]] = [{column: values.get(column) for column in kept} for _, values in scene.shots]
        return (
            rows if chosen.image_format == "raw" else [row | {"image": renderer.encode(row["image"])} for row in rows]
        )

    def update_embedding(self, id: int, column: str, vector: ArrayLike) -> None:
        """Write float32 values to ``<storage>/<id><column>.bin``, and give the record that path."""
        self._update(id, {}, {column: vector})

    def update_strings(self, id: int, column: str, texts: Iterable[str]) -> None:
        listed = [texts] if isinstance(texts, str) else list(texts)
        if not all(isinstance(text, str) for text in listed):
            raise DataError(f"Expected only text for {column} of record {id}.")
        self._update(id, {column: listed}, {})

    def update_floats(self, id: int, column: str, numbers: ArrayLike) -> None:
        self._update(id, {column: np.asarray(numbers, np.float64).ravel().tolist()}, {})

    def update_is_for_train(self, id: int, is_for_train: int) -> None:
        self._update(id, {FOR_TRAINING: int(is_for_train)}, {})

    def update_face_count(self, id: int, count: int) -> None:
        self._update(id, {FACE_COUNT: int(count)}, {})

    def _update(self, id: int | str, values: dict[str, Any], embeddings: dict[str, Any]) -> None:
        id, path = self._find(id)
        if isinstance(id, str) or "file" not in self._fs.protocol:
            raise SettingsError("Only <id>.json records on a local or mounted disk can be updated.")
        for column, value in (values | {column: [0.5] for column in embeddings}).items():
            if (kind := USUAL_TYPES.get(column)) and as_array([tidy(value, kind)], kind) is None:
                raise DataError(f"Expected {kind} for {column} of record {id}.")
        update_record(id, path, values, embeddings, self._settings)

    def _parse(self, settings: dict[str, Any]) -> AlbumSettings:
        given = self._given | settings
        if refused := _JOBS_ONLY & given.keys():
            raise SettingsError(f"{min(refused)} is a setting of augment_album, and not of Album.")
        return AlbumSettings.parse(given)

    def _find(self, id: int | str) -> tuple[int | str, str]:
        id = int(id) if str(id).isdecimal() and str(id) not in self._paths else id
        # Most records lie where their id says, which spares listing the album.
        if isinstance(id, int) and self._fs.isfile(path := f"{self._folder}/{id}.json"):
            return id, path
        if id not in self._paths and id not in self.ids():
            raise MissingError(f"The album at {self._folder} has no record {id!r}.")
        return id, self._paths[id]
