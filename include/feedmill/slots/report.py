"""The figures of MultiSlot samples."""

import gzip
from itertools import islice
from typing import Any

from feedmill.report import charts
from feedmill.report.figures import Figure, KindReport, Numeral, Table, data_names
from feedmill.report.numbers import number, share
from feedmill.report.versions import Subject

_SHOWN_SLOTS = 500
_SHOWN_VALUES = 16


def fill_rates(subject: Subject) -> Figure:
    slots = subject.artifact.details["slot_statistics"]
    emptiest = min(slots, key=lambda slot: slot["fill_rate"])
    caption = f"The emptiest slot is {emptiest['name']}, at {share(emptiest['fill_rate'])}."
    names, rates = zip(*((slot["name"], 100 * slot["fill_rate"]) for slot in slots[:_SHOWN_SLOTS]), strict=True)
    chart = charts.bars(names, rates, "", "% of the rows")
    return Figure("Fill rate", caption if emptiest["fill_rate"] < 1 else "Every row fills every slot.", chart)


def sample_row(subject: Subject) -> Figure:
    artifact = subject.artifact
    part = data_names(artifact)[0]
    with artifact.open(part) as file:
        line = (gzip.GzipFile(fileobj=file) if part.endswith(".gz") else file).readline()
    words = iter(line.decode(errors="replace").split())
    groups = [list(islice(words, int(count))) for count in words]
    names = [slot["name"] for slot in artifact.details["slot_statistics"]]
    names = ["instance id"] * (len(groups) - len(names)) + names
    rows = [
        [name, " ".join(values[:_SHOWN_VALUES]) + f" … ({len(values):,} values)" * (len(values) > _SHOWN_VALUES)]
        for name, values in zip(names, groups, strict=True)
    ]
    return Figure("A sample row", f"The first line of {part}.", table=Table(["Slot", "Values"], rows[:_SHOWN_SLOTS]))


def each_slot(subject: Subject) -> Figure:
    slots = subject.artifact.details["slot_statistics"]
    columns = {
        "Slot": lambda slot: slot["name"],
        "Type": lambda slot: slot["type"] + ", dense" * bool(slot["dense_width"]),
        "Filled": lambda slot: Numeral(share(slot["fill_rate"])),
        "Length": _length,
        "Smallest": lambda slot: slot["min"],
        "Largest": lambda slot: slot["max"],
        "Distinct, about": lambda slot: slot["distinct"],
    }
    if any(slot.get("unknown_rate") is not None for slot in slots):
        columns["Unknown"] = lambda slot: None if (rate := slot.get("unknown_rate")) is None else Numeral(share(rate))
    rows = [[cell(slot) for cell in columns.values()] for slot in slots[:_SHOWN_SLOTS]]
    caption = f"The first {_SHOWN_SLOTS} of {len(slots):,}." if len(slots) > _SHOWN_SLOTS else ""
    return Figure("Slots", caption, table=Table(list(columns), rows), wide=True)


def _length(slot: dict[str, Any]) -> Numeral:
    shortest, longest = slot["min_length"], slot["max_length"]
    spread = f" to {longest:,}, mean {number(slot['mean_length'])}" if longest > shortest else ""
    return Numeral(f"{shortest:,}{spread}")


REPORTS = {"multislot": KindReport(figures=[fill_rates, sample_row, each_slot])}
