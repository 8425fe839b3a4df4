"""The figures in the report of a shuffle's artifact."""

import base64
import json
from collections.abc import Callable

from PIL import Image

from feedmill.report import charts
from feedmill.report.duplicates import duplicates
from feedmill.report.figures import Figure, FigureTable, KindReport, Picture, data_names, fit_picture, open_picture
from feedmill.report.versions import Subject
from feedmill.runtime.training_set.meaning import CLASSES
from feedmill.store.artifact import Artifact

_SAMPLE_ROWS = 12
_MAX_SAMPLE_BYTES = 32 << 20
# Of the sample, if it is shown as text.
_SHOWN_LINES = 5
_SHOWN_LINE_BYTES = 2000
# More ranks than this are drawn as a line.
_MAX_BARS = 64


def class_balance(subject: Subject) -> Figure | None:
    """Chart the rows of each class: as bars if there are few classes, or else as a curve."""
    artifact = subject.artifact
    balance = artifact.details.get("class_balance")
    if not balance:
        return None
    name_of = _class_namer(artifact)
    class_count = artifact.stats["classes"]
    largest = balance["largest"]
    if class_count <= len(largest):
        names = [name_of(label) for label, _ in largest]
        chart = charts.bars(names, [rows for _, rows in largest], "", "rows")
    else:
        indices, rows = zip(*balance["curve"], strict=True)
        chart = charts.line(indices, rows, "classes, from the largest to the smallest", "rows")

    largest_label, most_rows = largest[0]
    smallest_label, fewest_rows = min(balance["smallest"], key=lambda label_and_rows: label_and_rows[1])
    if most_rows == fewest_rows:
        caption = f"Classes: {class_count:,}. Rows in each: {most_rows:,}."
    else:
        caption = (
            f"{class_count:,} classes. The largest is “{name_of(largest_label)}”, with {most_rows:,} rows, "
            f"and the smallest “{name_of(smallest_label)}”, with {fewest_rows:,}."
        )
    return Figure("Class balance", caption, chart)


def rank_balance(subject: Subject) -> Figure:
    """Chart the rows of each rank."""
    rows = subject.artifact.details["rank_rows"]
    stats = subject.artifact.stats
    in_each = f"{min(rows):,}"
    if max(rows) > min(rows):
        in_each += f" to {max(rows):,}"
    caption = (
        f"Rows in each: {in_each}. Repeated as padding: {stats['padded_rows']:,}. Dropped: {stats['dropped_rows']:,}."
    )
    ranks = range(len(rows))
    if len(ranks) <= _MAX_BARS:
        chart = charts.bars([str(rank) for rank in ranks], rows, "rank", "rows")
    else:
        chart = charts.line(ranks, rows, "rank", "rows")
    return Figure("Rank balance", caption, chart)


def sample_rows(subject: Subject) -> Figure:
    """Show the first rows, as pictures if they hold any. They are shuffled, so they are a fair sample."""
    artifact = subject.artifact
    lines = _first_lines(artifact)
    pictures = [] if artifact.details["layout"] == "lines" else _pictures_in(lines, _class_namer(artifact))
    if not pictures:
        cells = [[line[:_SHOWN_LINE_BYTES].decode(errors="replace")] for line in lines[:_SHOWN_LINES]]
        return Figure("Sample rows", table=FigureTable([], cells), wide=True)
    undecoded = len(lines) - len(pictures)
    caption = f"Of the first {len(lines)} rows, {undecoded} could not be decoded." if undecoded else ""
    return Figure("Sample pictures", caption, pictures=pictures, wide=True)


def _first_lines(artifact: Artifact) -> list[bytes]:
    """Return the first whole lines of the ranks, as far as a bounded read reaches."""
    lines: list[bytes] = []
    bytes_left = _MAX_SAMPLE_BYTES
    for name in data_names(artifact)[:_SAMPLE_ROWS]:
        with artifact.open(name) as file:
            while len(lines) < _SAMPLE_ROWS:
                line = file.readline(bytes_left)
                bytes_left -= len(line)
                if not line.endswith(b"\n"):
                    break
                lines.append(line.removesuffix(b"\n"))
    return lines


def _pictures_in(lines: list[bytes], name_of: Callable[[int | str], str]) -> list[Picture]:
    """Return the pictures of those rows whose base64 is one, with their classes as captions."""
    pictures = []
    for line in lines:
        body, _, label = line.partition(b"\t")
        try:
            image = fit_picture(open_picture(base64.b64decode(body)))
            pictures.append(Picture.of(image, name_of(label.decode())))
        except (OSError, ValueError, Image.DecompressionBombError):
            continue
    return pictures


def _class_namer(artifact: Artifact) -> Callable[[int | str], str]:
    """Return a function that names a label. An album's classes have names, and other labels are shown as they are."""
    names = []
    if artifact.has(CLASSES):
        with artifact.open(CLASSES) as file:
            names = json.load(file)

    def name_of(label: int | str) -> str:
        number = int(label)
        return names[number] if number < len(names) else str(label)

    return name_of


REPORTS = {"ranks": KindReport(figures=[class_balance, rank_balance, sample_rows, duplicates])}
