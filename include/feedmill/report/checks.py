"""The figures that a report leads with: how the version was judged, and its main statistics over the series."""

from markupsafe import Markup

from feedmill.report import charts
from feedmill.report.figures import Figure, FigureTable, Numeral
from feedmill.report.numbers import number
from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact
from feedmill.store.formats import Bounds, CheckRecord

_MAX_ROWS = 200
_MAX_CHARTS = 6
_ORDER = ["failed", "accepted", "waived", "passed"]


def checks(subject: Subject) -> Figure | None:
    """List the checks, those that failed first."""
    manifest = subject.artifact.manifest
    if not manifest.checks:
        return None
    judged = [record for record in manifest.checks if record.status in _ORDER]
    judged.sort(key=lambda record: _ORDER.index(record.status))
    rows = []
    for record in judged[:_MAX_ROWS]:
        limits = Numeral(_limits_text(record.limits))
        rows.append([record.name, record.status, _value(record.value), _value(record.baseline), limits])
    table = FigureTable(["Statistic", "Result", "Value", "Baseline", "Limits"], rows)
    return Figure(
        "Checks", _summary(judged, len(manifest.baseline)), table=table, wide=True, folded=_all_passed(judged)
    )


def series_charts(subject: Subject) -> list[Figure]:
    """Draw the failed and the main statistics over the series, each with the limits that it was held to."""
    records = subject.artifact.manifest.checks
    failed = [record for record in records if record.status == "failed"]
    main = [record for record in records if record.is_main and record.status != "failed"]
    figures = []
    for record in [*failed, *main][:_MAX_CHARTS]:
        chart = _chart_of(record, subject.series)
        if chart:
            figures.append(Figure(f"{record.name} over the series", "The grey bars are the limits.", chart))
    return figures


def _chart_of(record: CheckRecord, series: list[Artifact]) -> Markup | None:
    points = []
    for artifact in series:
        for past in artifact.manifest.checks:
            if past.name == record.name and past.basis == record.basis and past.value is not None:
                points.append(charts.JudgedPoint(series_label(artifact), past.value, past.limits))
    return charts.points_within_limits(points) if len(points) > 1 else None


def series_label(artifact: Artifact) -> str:
    """Return a short name that tells a version from the others of its series."""
    return artifact.partition or f"{artifact.manifest.created:%m-%d %H:%M}"


def _summary(judged: list[CheckRecord], baseline_length: int) -> str:
    statuses = [record.status for record in judged]
    counts = [f"{statuses.count(status):,} {status}" for status in _ORDER if status in statuses]
    outcome = ", ".join(counts) or "No limit applied"
    if baseline_length == 0:
        return f"{outcome}. There was no baseline."
    versions = "one version" if baseline_length == 1 else f"{baseline_length} versions"
    return f"{outcome}, against a baseline of {versions}."


def _all_passed(judged: list[CheckRecord]) -> bool:
    return all(record.status == "passed" for record in judged)


def _value(value: float | None) -> float | None:
    """Return a count as an integer, as which it is written in full."""
    return int(value) if value is not None and float(value).is_integer() and abs(value) < 1e15 else value


def _limits_text(limits: Bounds | None) -> str:
    if limits is None:
        return ""
    if limits.high is None:
        return "" if limits.low is None else f"at least {number(round(limits.low, 12))}"
    if limits.low is None:
        return f"at most {number(limits.high)}"
    return f"{number(round(limits.low, 12))} to {number(limits.high)}"
