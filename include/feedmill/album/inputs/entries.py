"""What the reader of any format gives: an entry for each picture, which is loaded only if it is chosen."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from feedmill.album.inputs.columns import ColumnTypes
from feedmill.album.inputs.records import BoxLayout, Embedded, RecordId
from feedmill.sources.files import InputFile
from feedmill.sources.reading_log import Form


class Description(Struct):
    """What a dataset says of one picture."""

    fields: dict[str, Any]
    #: Its file, or a path that is looked for in ``folders``, or its place in the entry's own file.
    picture: InputFile | str | Embedded
    #: By default, the folder of the entry's file and the one above.
    folders: Sequence[str] | None = None
    box_layout: BoxLayout | None = None
    stated_size: tuple[int, int] | None = None
    #: How many things of each kind the reader has left out.
    left_out: dict[str, int] = {}
    #: Stands for the content of the picture, where that is known better than by its file's path and age.
    picture_identity: str | None = None


class Entry(NamedTuple):
    """A record that has not been loaded yet."""

    id: RecordId
    #: The file that describes it, or that file's path.
    file: InputFile | str
    #: Is given that file, on any thread. It raises BadRecord if the description makes no sense.
    describe: Callable[[InputFile], Description]
    #: Its line or row, in a file that describes many.
    line: int | None = None
    split: str | None = None


class Dataset(ABC):
    """The reader of one format."""

    #: Whether the reader has made its fields itself, so that they need no conversion and hold no stale geometry.
    has_clean_fields: ClassVar[bool] = False
    #: Whether a few files list the pictures, so that the source may have others.
    lists_pictures: ClassVar[bool] = False
    #: Whether the reader has made sure that no two entries have the same id.
    has_distinct_ids: bool = False

    @abstractmethod
    def entries(self) -> Iterator[Entry]:
        """Yield the entries of the chosen splits, in the album's order."""

    @abstractmethod
    def form(self) -> Form:
        """Return the format's name, and where ids, pictures and labels come from. Call it after ``entries``."""

    def column_types(self) -> ColumnTypes:
        """Return the types that the format gives to columns. Those of the others are inferred from their values."""
        return {}
