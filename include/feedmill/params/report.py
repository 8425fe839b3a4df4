"""The figures of a parameter table."""

from feedmill.report import charts
from feedmill.report.figures import Figure, KindReport, Numeral, Table
from feedmill.report.numbers import number
from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact

_CHANGES = {"added": charts.GREEN, "changed": charts.BLUE, "removed": charts.RED}


def changes_by_version(subject: Subject) -> Figure:
    tables = _tables(subject)[::-1]
    series = {change: ([it.stats[f"{change}_keys"] for it in tables], colour) for change, colour in _CHANGES.items()}
    chart = charts.stacked_bars([f"{it.manifest.created:%m-%d %H:%M}" for it in tables], series, "made (UTC)", "keys")
    return Figure("Changes by version", "Each version against the one that was current before it.", chart)


def keys_by_version(subject: Subject) -> Figure:
    tables = _tables(subject)
    rows = [
        [
            f"{it.version}{' (this one)' if it.version == subject.artifact.version else ''}",
            it.details["mode"],
            it.stats["keys"],
            *(_count(it, change) for change in _CHANGES),
        ]
        for it in tables
    ]
    caption = "A number after ≈ is estimated from a sample." * any(it.details["changes_estimated"] for it in tables)
    table = Table(["Version", "Mode", "Keys", *map(str.capitalize, _CHANGES)], rows)
    return Figure("Keys by version", caption, table=table, wide=True)


def vector_norms(subject: Subject) -> Figure | None:
    if not (norms := subject.artifact.details["norms"]):
        return None
    caption = f"The median is {number(norms['median'])}, over a sample of {sum(norms['counts']):,} keys."
    return Figure("Vector norms", caption, charts.histogram(norms["edges"], norms["counts"], "L2 norm", "keys"))


def _tables(subject: Subject) -> list[Artifact]:
    """Return the name's recent versions, the newest first."""
    stored = [it.artifact for it in subject.versions if it.artifact and it.artifact.kind == subject.artifact.kind]
    return stored or [subject.artifact]


def _count(table: Artifact, change: str) -> Numeral:
    return Numeral("≈" * table.details["changes_estimated"] + number(table.stats[f"{change}_keys"]))


REPORTS = {"params": KindReport("keys", "keys", [changes_by_version, vector_norms, keys_by_version])}
