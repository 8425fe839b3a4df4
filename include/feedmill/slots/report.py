"""The figures that the Report tab shows for a MultiSlot artifact."""

import gzip
from collections.abc import Callable
from itertools import islice
from typing import Any, BinaryIO

from feedmill.report import charts
from feedmill.report.figures import Figure, FigureTable, KindReport, Numeral, data_names
from feedmill.report.numbers import number, percentage
from feedmill.report.versions import Subject

_SHOWN_SLOTS = 500
_SHOWN_VALUES = 16

#: One element of an artifact's ``details["slot_statistics"]``.
SlotDescription = dict[str, Any]


def fill_rates(subject: Subject) -> Figure:
    """Chart how many of each slot's cells held a value."""
    slots = subject.artifact.details["slot_statistics"]
    emptiest = min(slots, key=lambda slot: slot["fill_rate"])
    if emptiest["fill_rate"] < 1:
        caption = f"The emptiest slot is {emptiest['name']}, at {percentage(emptiest['fill_rate'])}."
    else:
        caption = "Every row fills every slot."
    names = [slot["name"] for slot in slots[:_SHOWN_SLOTS]]
    rates = [100 * slot["fill_rate"] for slot in slots[:_SHOWN_SLOTS]]
    return Figure("Fill rate", caption, charts.bars(names, rates, "", "% of the rows"))


def sample_row(subject: Subject) -> Figure:
    """Show the artifact's first row, slot by slot."""
    artifact = subject.artifact
    part = data_names(artifact)[0]
    with artifact.open(part) as file:
        if part.endswith(".arrow"):
            slots = _first_arrow_row(file)
        else:
            text = gzip.GzipFile(fileobj=file) if part.endswith(".gz") else file
            slots = _split_line(text.readline())
    names = [slot["name"] for slot in artifact.details["slot_statistics"]]
    names = ["instance id", "content"][: len(slots) - len(names)] + names
    rows = [[name, _show_values(values)] for name, values in zip(names, slots, strict=True)]
    table = FigureTable(["Slot", "Values"], rows[:_SHOWN_SLOTS])
    return Figure("A sample row", f"The first row of {part}.", table=table)


def _first_arrow_row(file: BinaryIO) -> list[list[str]]:
    """Return the values of each slot in a part's first row."""
    import pyarrow as pa

    row = pa.ipc.open_file(file).get_batch(0)[:1]
    values = [column if column.type == pa.string() else column.flatten() for column in row.columns]
    return [column.cast(pa.string()).to_pylist() for column in values]


def _split_line(line: bytes) -> list[list[str]]:
    """Return the values of each slot in a line."""
    words = iter(line.decode(errors="replace").split())
    slots = []
    for count in words:
        slots.append(list(islice(words, int(count))))
    return slots


def _show_values(values: list[str]) -> str:
    shown = " ".join(values[:_SHOWN_VALUES])
    if len(values) > _SHOWN_VALUES:
        shown += f" … ({len(values):,} values)"
    return shown


def each_slot(subject: Subject) -> Figure:
    """List each slot's statistics."""
    slots = subject.artifact.details["slot_statistics"]
    columns: dict[str, Callable[[SlotDescription], Any]] = {
        "Slot": lambda slot: slot["name"],
        "Type": _show_type,
        "Filled": lambda slot: Numeral(percentage(slot["fill_rate"])),
        "Length": _show_length,
        "Smallest": lambda slot: slot["min"],
        "Largest": lambda slot: slot["max"],
        "Distinct, about": lambda slot: slot["distinct"],
    }
    if any(slot.get("unknown_rate") is not None for slot in slots):
        columns["Unknown"] = _show_unknown_rate
    rows = []
    for slot in slots[:_SHOWN_SLOTS]:
        rows.append([show(slot) for show in columns.values()])
    caption = f"The first {_SHOWN_SLOTS} of {len(slots):,}." if len(slots) > _SHOWN_SLOTS else ""
    return Figure("Slots", caption, table=FigureTable(list(columns), rows), wide=True)


def _show_type(slot: SlotDescription) -> str:
    return f"{slot['type']}, dense" if slot["dense_width"] else slot["type"]


def _show_length(slot: SlotDescription) -> Numeral:
    shortest = slot["min_length"]
    longest = slot["max_length"]
    if longest == shortest:
        return Numeral(f"{shortest:,}")
    return Numeral(f"{shortest:,} to {longest:,}, mean {number(slot['mean_length'])}")


def _show_unknown_rate(slot: SlotDescription) -> Numeral | None:
    rate = slot.get("unknown_rate")
    return None if rate is None else Numeral(percentage(rate))


REPORTS = {"multislot": KindReport(figures=[fill_rates, sample_row, each_slot])}
