"""Puts a report together, as one page that runs no script and loads nothing."""

import importlib
import logging
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from feedmill.report import checks, sections
from feedmill.report.figures import Figure, FigureFunction, KindReport
from feedmill.report.numbers import number
from feedmill.report.tiles import tiles_of
from feedmill.report.versions import Subject
from feedmill.store.artifact import Artifact
from feedmill.store.status import REASONS
from feedmill.store.store import Store

log = logging.getLogger(__name__)

_MAX_CELL_CHARACTERS = 300


def artifact_page(store: Store, artifact: Artifact, note: str = "") -> bytes:
    """Return the report of a version, with a note at its top."""
    subject = Subject(store, artifact)
    kind_report = kind_reports().get(artifact.kind, KindReport())
    return _render(
        "artifact.html",
        subject=subject,
        manifest=artifact.manifest,
        made_by=sections.made_by(artifact.manifest.producer),
        note=note,
        reasons=REASONS,
        checks=_draw_all([checks.checks], subject),
        series=checks.series_charts(subject),
        tiles=tiles_of(subject, kind_report),
        figures=_draw_all([*kind_report.figures, sections.rejected_rows], subject),
        details=_draw_all(sections.DETAILS, subject),
    )


def message_page(title: str, advice: str, error: str = "") -> bytes:
    """Return a page that stands in for a report."""
    return _render("message.html", title=title, advice=advice, error=error)


@cache
def kind_reports() -> dict[str, KindReport]:
    """Collect ``REPORTS`` from each family's ``report.py``, so that a new family need not be listed anywhere."""
    package_folder = Path(__file__).parents[1]
    reports: dict[str, KindReport] = {}
    for file in package_folder.glob("*/report.py"):
        reports |= importlib.import_module(f"feedmill.{file.parent.name}.report").REPORTS
    return reports


def _draw_all(functions: Iterable[FigureFunction], subject: Subject) -> list[Figure]:
    """Return the figures that apply. One that fails becomes a card that says why."""
    figures = []
    for draw in functions:
        try:
            figure = draw(subject)
        except Exception as error:
            # A damaged file is when the rest of the report is needed most.
            log.warning("Could not draw the %s of %s: %r", draw.__name__, subject.artifact, error)
            title = draw.__name__.replace("_", " ").capitalize()
            figure = Figure(title, f"This could not be drawn: {type(error).__name__}: {error}")
        if figure is not None:
            figures.append(figure)
    return figures


def _cell_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return number(value)
    text = str(value)
    if len(text) > _MAX_CELL_CHARACTERS:
        return f"{text[:_MAX_CELL_CHARACTERS]}…"
    return text


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("feedmill.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell"] = _cell_text
    return environment


def _render(template: str, **values: Any) -> bytes:
    html = _templates().get_template(template).render(values)
    # A file's name need not be valid UTF-8.
    return html.encode(errors="backslashreplace")
