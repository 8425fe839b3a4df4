"""Which records are held out for validation, and where an artifact keeps them."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import xxhash

from feedmill.runtime.checks.statistics import Bounds, Statistic
from feedmill.runtime.training_set.meaning import RANKS_KIND
from feedmill.store.artifact import Artifact

#: "holdout" in ASCII. Changing this, or a hash, would move rows that users have validated on into training.
HASH_KEY = 0x686F6C646F7574

#: The splits. Each is a bit, as a photo of several people can give faces to both.
TRAINING = 1
HOLDOUT = 2

#: Its files are side files, so nothing that reads the artifact's data meets them.
HOLDOUT_FOLDER = "_holdout"
# A later job names a face ID#FACE.
_FACE_SUFFIX = re.compile(r"(#[0-9]+)+$")


@dataclass(frozen=True)
class HoldoutRule:
    """Holds out what has a hash in the lowest ``fraction`` of all hashes, so a larger fraction only adds rows.

    A row's split depends on the row alone, never on the seed or on other rows.
    """

    fraction: float
    #: "row", "label" or "column".
    by: str
    #: By column, its name.
    column: str | None = None

    @property
    def threshold(self) -> int:
        """The least hash of a training row. Only 63 bits of a hash count, so that this fits an int64."""
        return int(self.fraction * 2**63)

    @property
    def details(self) -> dict[str, Any] | None:
        """What a manifest's details say under ``holdout``."""
        if not self.fraction:
            return None
        column = {} if self.column is None else {"column": self.column}
        return {"fraction": self.fraction, "by": self.by, **column}

    def splits_of(self, record_id: int | str, labels: list[str]) -> int:
        """Return the bits of the splits that an album's record belongs to.

        :param labels: As ``distinct_labels`` gives them. By label, a record that has none is for training.
        """
        splits = 0
        for name in labels if self.by == "label" else [_photo_name(record_id)]:
            digest = xxhash.xxh3_64_intdigest(name.encode(errors="surrogatepass"), HASH_KEY)
            splits |= HOLDOUT if digest >> 1 < self.threshold else TRAINING
        return splits or TRAINING

    def statistic(self, holdout_rows: int) -> Statistic:
        """Return the check that the holdout is not empty."""
        hint = "The holdout is empty: no row falls within so small a fraction. Raise holdout, or set it to 0."
        if self.column is not None:
            hint += f" Rows whose {self.column} is blank or missing are never held out."
        return Statistic(
            name="holdout_rows",
            value=holdout_rows,
            required=Bounds(1, None),
            basis=self.details,
            hint=hint,
        )


def _photo_name(record_id: int | str) -> str:
    """Return the text that decides a record's split, which all faces of a photo share."""
    name = _FACE_SUFFIX.sub("", str(record_id))
    # 007.json has the id 7 until the album gets a name that is no number, and "007" from then on.
    if name.isascii() and name.isdigit():
        return name.lstrip("0") or "0"
    return name


def normalised_labels(cell: Any) -> list[str]:
    """Return a cell's labels that are not blank, trimmed and in Unicode's composed form.

    Labels that look the same must be one class, and macOS, for one, decomposes the accents in a folder's name.
    """
    values = cell if isinstance(cell, list) else [cell]
    trimmed = [str(value).strip() for value in values if value is not None]
    return [unicodedata.normalize("NFC", label) for label in trimmed if label]


def distinct_labels(cell: Any) -> list[str]:
    """Return each of a cell's ``normalised_labels`` once."""
    return list(dict.fromkeys(normalised_labels(cell)))


def in_holdout(name: str) -> str:
    """Return the name of the holdout's counterpart of a file."""
    return f"{HOLDOUT_FOLDER}/{name}"


def holdout_part_names(artifact: Artifact) -> list[str]:
    """Return the names of the files with an artifact's held-out rows, in order."""
    files = artifact.manifest.files
    if artifact.kind == RANKS_KIND:
        return [in_holdout(file.path) for file in files if file.role == "data" and artifact.has(in_holdout(file.path))]
    return [file.path for file in files if file.path.startswith(in_holdout("part-"))]


def held_out_groups(holdout: dict[str, Any] | None) -> str | None:
    """Say what a holdout keeps whole, given its details, or return None if it takes single rows."""
    if holdout is None or holdout["by"] == "row":
        return None
    return "classes" if holdout["by"] == "label" else f"values of {holdout['column']}"
