"""The large numbers at the top of every report."""

from dataclasses import dataclass

from feedmill.report.figures import KindReport
from feedmill.report.numbers import change, number, percentage, short, size
from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact
from feedmill.store.measures import numeric_stats, total_bytes


@dataclass(frozen=True)
class ReportTile:
    """One large number, with a line of small print below it."""

    title: str
    value: str
    note: str = ""
    alarming: bool = False


def tiles_of(subject: Subject, kind_report: KindReport) -> list[ReportTile]:
    """Return the tiles for which the version has the statistics."""
    now = numeric_stats(subject.artifact)
    before = numeric_stats(subject.previous) if subject.previous else {}
    rows_in = now.get("rows_in")
    rows_out = now.get(kind_report.rows_out)
    seconds = subject.artifact.manifest.seconds

    tiles = []
    if rows_in is not None:
        tiles.append(_count_tile("Rows in", rows_in, before.get("rows_in")))
    if rows_out is not None:
        tiles.append(_count_tile("Rows out", rows_out, before.get(kind_report.rows_out), kind_report.unit))
    if "bad_rows" in now:
        tiles.append(_rejected_tile(now["bad_rows"], rows_in))
    if rows_in and seconds:
        tiles.append(ReportTile("Throughput", f"{short(rows_in / seconds)} rows/s", f"in {number(seconds)} s"))
    tiles.append(_size_tile(subject.artifact))
    return tiles


def _count_tile(title: str, count: float, previous_count: float | None, unit: str = "rows") -> ReportTile:
    notes = []
    if unit != "rows":
        notes.append(unit)
    if previous_count is not None:
        notes.append(change(previous_count, count) or "unchanged")
    return ReportTile(title, number(count), ", ".join(notes))


def _rejected_tile(bad_rows: float, rows_in: float | None) -> ReportTile:
    note = f"{percentage(bad_rows / rows_in)} of the rows" if bad_rows and rows_in else ""
    return ReportTile("Rejected rows", number(bad_rows), note, alarming=bad_rows > 0)


def _size_tile(artifact: Artifact) -> ReportTile:
    count = len(artifact.manifest.files)
    note = "1 file" if count == 1 else f"{count:,} files"
    return ReportTile("Size", size(total_bytes(artifact)), note)
