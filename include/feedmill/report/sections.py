"""The figures that every version's report has, whatever its kind."""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec

from feedmill.report.figures import Figure, FigureFunction, FigureTable, Numeral
from feedmill.report.numbers import change, size
from feedmill.report.versions import Subject
from feedmill.sources.bad_rows import REJECTS
from feedmill.sources.reading_log import Form
from feedmill.store.artifact import Artifact
from feedmill.store.formats import FileRecord, InputRecord, Manifest, Producer
from feedmill.store.measures import numeric_stats, total_bytes

_SHOWN_FILES = 50
_SHOWN_REJECTS = 20


def rejected_rows(subject: Subject) -> Figure | None:
    """Show the first rejected rows."""
    artifact = subject.artifact
    if not artifact.has(REJECTS):
        return None
    with artifact.open(REJECTS) as file:
        rejects = [json.loads(line) for line in islice(file, _SHOWN_REJECTS)]
    rows = [[reject["file"], reject["line"], reject["cause"], reject["text"]] for reject in rejects]
    total = artifact.stats.get("bad_rows", len(rows))
    caption = f"The first {len(rows)} of {total:,}. All are in {REJECTS}." if total > len(rows) else ""
    return Figure("Rejected rows", caption, table=FigureTable(["File", "Line", "Cause", "Row"], rows), wide=True)


def statistics(subject: Subject) -> Figure:
    """Show the statistics, beside those of the previous version if there is one."""
    now = _stats_and_size(subject.artifact)
    if subject.previous is None:
        table = FigureTable([], list(now.items()))
        return Figure("Statistics", "There is no earlier version to compare with.", table=table)
    before = _stats_and_size(subject.previous)
    rows = []
    for key in now | before:
        difference = change(before[key], now[key]) if key in before and key in now else ""
        rows.append([key, before.get(key), now.get(key), Numeral(difference)])
    table = FigureTable(["", "Previous", "This version", "Change"], rows)
    return Figure("Change from the previous version", f"Compared with {subject.previous}.", table=table)


def settings(subject: Subject) -> Figure | None:
    """Show the settings that have a value, and the previous value of each that has changed."""
    now = subject.artifact.manifest.settings
    if not now:
        return None
    before = subject.previous.manifest.settings if subject.previous else now
    changed = {key for key in now if before.get(key) != now[key]}
    rows = []
    for key, value in now.items():
        row = [key, _setting_text(value)]
        if changed:
            row.append(_setting_text(before.get(key)) if key in changed else "")
        if value is not None or key in changed:
            rows.append(row)
    header = ["", "This version", "Previous"] if changed else []
    return Figure("Settings", table=FigureTable(header, rows))


def inputs(subject: Subject) -> Figure | None:
    """List the first inputs, and say of each whether the previous version had it."""
    manifest = subject.artifact.manifest
    if not manifest.inputs:
        return None
    previous_inputs = subject.previous.manifest.inputs if subject.previous else []
    previous_by_url = {record.url: record for record in previous_inputs}
    show_roles = _has_several_roles(manifest)
    rows = []
    for record in manifest.inputs[:_SHOWN_FILES]:
        row: list[object] = [record.url, Numeral(size(record.size))]
        if show_roles:
            row.append(record.role)
        if subject.previous:
            row.append(_compare_input(record, previous_by_url.get(record.url)))
        rows.append(row)
    return Figure("Inputs", _note_if_cut(manifest.inputs), table=FigureTable([], rows))


def how_it_was_read(subject: Subject) -> Figure | None:
    """Show the forms that the input files had, and what was skipped."""
    reading = subject.artifact.manifest.reading
    rows = []
    for form in reading.get("forms", []):
        rows.append([form["files"], str(msgspec.convert(form, Form)), form["example"]])
    for skipped in reading.get("skipped", []):
        rows.append([skipped["count"], f"skipped: {skipped['what']}", skipped["example"]])
    if not rows:
        return None
    return Figure("How the input was read", table=FigureTable(["Count", "Read as", "Such as"], rows), wide=True)


def parents(subject: Subject) -> Figure | None:
    """List the artifacts that the version was made from."""
    manifest = subject.artifact.manifest
    if not manifest.parents:
        return None
    show_roles = _has_several_roles(manifest)
    rows = []
    for parent in manifest.parents:
        name = parent.name if parent.partition is None else f"{parent.name}/{parent.partition}"
        row: list[object] = [name, parent.version]
        if show_roles:
            row.append(parent.role)
        rows.append(row)
    return Figure("Parent artifacts", table=FigureTable([], rows))


def files(subject: Subject) -> Figure:
    """List the version's first files."""
    records = subject.artifact.manifest.files
    rows = []
    for record in records[:_SHOWN_FILES]:
        role = f"{record.role}, inherited" if record.origin else record.role
        rows.append([record.path, role, Numeral(size(record.size))])
    caption = f"{_note_if_cut(records)} In {subject.artifact.uri}".lstrip()
    return Figure("Files", caption, table=FigureTable([], rows))


def versions(subject: Subject) -> Figure | None:
    """List the name's newest versions."""
    if not subject.versions:
        return None
    rows = []
    for listed in subject.versions:
        status = listed.status if listed.artifact else "gone"
        size_text = size(total_bytes(listed.artifact)) if listed.artifact else ""
        rows.append([listed.entry.version, status, made_by(listed.entry.producer), Numeral(size_text)])
    return Figure("Versions", table=FigureTable(["Version", "Status", "Made by", "Size"], rows), wide=True)


#: The lower half of the page, in order.
DETAILS: Sequence[FigureFunction] = (statistics, settings, how_it_was_read, inputs, parents, files, versions)


def made_by(producer: Producer | None) -> str:
    """Name who published a version."""
    if producer is None:
        return "a command or a program"
    return f"{producer.dag_id}.{producer.task_id} in {producer.run_id}"


def _stats_and_size(artifact: Artifact) -> dict[str, float]:
    return {**numeric_stats(artifact), "bytes": total_bytes(artifact)}


def _setting_text(value: Any) -> str:
    """Write a setting as JSON, unless it is text that can be seen as it is."""
    if isinstance(value, str) and value.isprintable():
        return value
    return json.dumps(value, ensure_ascii=False)


def _has_several_roles(manifest: Manifest) -> bool:
    """Return whether roles tell the inputs and parents apart."""
    roles = {record.role for record in manifest.inputs} | {parent.role for parent in manifest.parents}
    return len(roles) > 1


def _compare_input(record: InputRecord, previous: InputRecord | None) -> str:
    if previous is None:
        return "new"
    # Not by role, which older manifests lack.
    is_same = record.size == previous.size and record.identity == previous.identity
    return "same" if is_same else "changed"


def _note_if_cut(records: Sequence[InputRecord | FileRecord]) -> str:
    """Say how much a list holds in all, if only its start is shown."""
    if len(records) <= _SHOWN_FILES:
        return ""
    total = sum(record.size for record in records)
    return f"The first {_SHOWN_FILES} of {len(records):,}, which hold {size(total)}."
