"""What a job family's ``report.py`` builds its figures from.

Such a module has ``REPORTS``, which maps each kind of artifact that the family makes to a ``KindReport``. It is run
when someone looks, in Airflow's API server, so it reads little and compiles no kernel.
"""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from markupsafe import Markup
from PIL import Image

from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact

#: The longer side of a picture on the page, in pixels. It is shown smaller, and so is sharp on a dense screen.
PICTURE_SIDE = 256

_JPEG_QUALITY = 85
#: Formats for which Pillow starts another program are left out.
_PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "TIFF", "BMP")


class Numeral(str):
    """A number that is already written out, such as ``12%``."""


@dataclass(frozen=True)
class FigureTable:
    """Text and numbers. Columns of numbers, or of ``Numeral``, are set to the right."""

    #: May be empty.
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def numeric_columns(self) -> set[int]:
        """The positions of the columns that hold any number."""
        columns = set()
        for row in self.rows:
            for column, value in enumerate(row):
                if isinstance(value, int | float | Numeral):
                    columns.add(column)
        return columns


class PictureLabel(NamedTuple):
    """Text over a picture, with its top left corner at a pixel. The browser draws it, and so knows every script."""

    x: int
    y: int
    text: str


@dataclass(frozen=True)
class Picture:
    """A captioned picture, whose bytes are in its ``data:`` URL."""

    url: str
    caption: str
    size: tuple[int, int]
    labels: Sequence[PictureLabel]

    @classmethod
    def of(cls, image: Image.Image, caption: str, labels: Sequence[PictureLabel] = ()) -> Self:
        """Encode an RGB image. Its colours keep their full resolution, so that thin boxes stay sharp."""
        jpeg = io.BytesIO()
        image.save(jpeg, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
        encoded = base64.b64encode(jpeg.getvalue()).decode()
        return cls(f"data:image/jpeg;base64,{encoded}", caption, image.size, labels)


@dataclass(frozen=True)
class Figure:
    """One card of the page."""

    title: str
    caption: str = ""
    #: From ``feedmill.report.charts``.
    chart: Markup | None = None
    pictures: Sequence[Picture] = ()
    table: FigureTable | None = None
    #: Whether it takes the page's whole width.
    wide: bool = False
    #: Whether its table shows only on a click.
    folded: bool = False


#: Returns None if its figure does not apply to the version. If it raises, its name is the title of a card that says so.
FigureFunction = Callable[[Subject], Figure | None]


@dataclass(frozen=True)
class KindReport:
    """What a family adds to the report of one kind of artifact."""

    #: The statistic that counts what the artifact holds, and the word for those things.
    rows_out: str = "rows_out"
    unit: str = "rows"
    figures: Sequence[FigureFunction] = ()


def data_names(artifact: Artifact) -> list[str]:
    """Return the names of the files with rows. Unlike ``data_files``, it fetches none of them."""
    return [file.path for file in artifact.manifest.files if file.role == "data"]


def open_picture(data: bytes) -> Image.Image:
    """Open an encoded picture."""
    return Image.open(io.BytesIO(data), formats=_PICTURE_FORMATS)


def fit_picture(image: Image.Image) -> Image.Image:
    """Return a picture in RGB, at the size of the page's pictures."""
    scale = PICTURE_SIDE / max(image.size)
    width = max(1, round(image.width * scale))
    height = max(1, round(image.height * scale))
    image.draft("RGB", (width, height))  # A large JPEG is then decoded at a smaller size.
    return image.convert("RGB").resize((width, height))
