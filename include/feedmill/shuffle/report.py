"""The figures of a shuffle's rank files."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress

from PIL import Image

from feedmill.report import charts
from feedmill.report.figures import Figure, KindReport, Picture, Table, data_names, decoded, fitted
from feedmill.report.versions import Subject
from feedmill.shuffle.settings import CLASSES
from feedmill.store.artifact import Artifact

_SHOWN_ROWS = 12
_READ_BYTES = 32 << 20
_MOST_BARS = 64


def class_balance(subject: Subject) -> Figure | None:
    artifact = subject.artifact
    if not (balance := artifact.details.get("class_balance")):
        return None
    name_of, classes = _class_names(artifact), artifact.stats["classes"]
    largest, smallest = balance["largest"], balance["smallest"]
    if classes <= len(largest):
        chart = charts.bars([name_of(label) for label, _ in largest], [rows for _, rows in largest], "", "rows")
    else:
        places, rows = zip(*balance["curve"], strict=True)
        chart = charts.line(places, rows, "classes, from the largest to the smallest", "rows")
    (most, most_rows), (least, least_rows) = largest[0], min(smallest, key=lambda counted: counted[1])
    if most_rows == least_rows:
        return Figure("Class balance", f"Classes: {classes:,}. Rows in each: {most_rows:,}.", chart)
    extremes = f"The largest is “{name_of(most)}”, with {most_rows:,} rows, and the smallest “{name_of(least)}”, with"
    return Figure("Class balance", f"{classes:,} classes. {extremes} {least_rows:,}.", chart)


def rank_balance(subject: Subject) -> Figure:
    rows, stats = subject.artifact.details["rank_rows"], subject.artifact.stats
    each = f"{min(rows):,}" + f" to {max(rows):,}" * (max(rows) > min(rows))
    caption = (
        f"Rows in each: {each}. Repeated as padding: {stats['padded_rows']:,}. Dropped: {stats['dropped_rows']:,}."
    )
    if len(rows) <= _MOST_BARS:
        chart = charts.bars([str(rank) for rank in range(len(rows))], rows, "rank", "rows")
    else:
        chart = charts.line(range(len(rows)), rows, "rank", "rows")
    return Figure("Rank balance", caption, chart)


def first_rows(subject: Subject) -> Figure:
    """The rows are shuffled, so the first ones are a fair sample."""
    artifact, pictures = subject.artifact, []
    lines = _first_lines(artifact)
    if artifact.details["layout"] != "lines":
        name_of = _class_names(artifact)
        for text, _, label in (line.partition(b"\t") for line in lines):
            # Base64 need not hold a picture.
            with suppress(OSError, ValueError, Image.DecompressionBombError):
                pictures.append(Picture.of(fitted(decoded(base64.b64decode(text))), name_of(label.decode())))
    if not pictures:
        table = Table([], [[line[:2000].decode(errors="replace")] for line in lines[:5]])
        return Figure("Sample rows", table=table, wide=True)
    others = len(lines) - len(pictures)
    caption = f"Of the first {len(lines)} rows, {others} could not be decoded." if others else ""
    return Figure("Sample pictures", caption, pictures=pictures, wide=True)


def _first_lines(artifact: Artifact) -> list[bytes]:
    lines: list[bytes] = []
    room = _READ_BYTES
    for name in data_names(artifact)[:_SHOWN_ROWS]:
        with artifact.open(name) as file:
            while len(lines) < _SHOWN_ROWS and (line := file.readline(room)):
                room -= len(line)
                if line.endswith(b"\n"):
                    lines.append(line[:-1])
    return lines


def _class_names(artifact: Artifact) -> Callable[[int | str], str]:
    """An album's labels have names. Other labels are shown as they are."""
    names = []
    if artifact.has(CLASSES):
        with artifact.open(CLASSES) as file:
            names = json.load(file)
    return lambda label: names[int(label)] if int(label) < len(names) else str(label)


REPORTS = {"ranks": KindReport(figures=[class_balance, rank_balance, first_rows])}
