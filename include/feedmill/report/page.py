"""Puts a report together, as one page that runs no script and loads nothing."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jinja2

from feedmill.report import sections
from feedmill.report.figures import Figure, KindReport, Numeral, kind_reports
from feedmill.report.numbers import number
from feedmill.report.versions import Subject
from feedmill.store.artifact import REASONS, Artifact
from feedmill.store.store import Store

log = logging.getLogger(__name__)

_LONGEST_TEXT = 300


def artifact_page(store: Store, artifact: Artifact, note: str = "") -> bytes:
    """Return the report of a version, with a note at its top."""
    subject, kind = Subject(store, artifact), kind_reports().get(artifact.kind, KindReport())
    return _render(
        "artifact.html",
        subject=subject,
        manifest=artifact.manifest,
        made_by=sections.made_by(artifact.manifest.producer),
        note=note,
        reasons=REASONS,
        tiles=sections.tiles(subject, kind),
        figures=_drawn([*kind.figures, sections.rejected_rows], subject),
        details=_drawn(sections.DETAILS, subject),
    )


def message_page(title: str, advice: str, error: str = "") -> bytes:
    """Return a page that stands in for a report."""
    return _render("message.html", title=title, advice=advice, error=error)


def _drawn(figures: Iterable[Callable[[Subject], Figure | None]], subject: Subject) -> Iterator[Figure]:
    for draw in figures:
        try:
            if figure := draw(subject):
                yield figure
        except Exception as error:
            # A damaged file is when the rest of the report is needed most.
            log.warning("Could not draw the %s of %s: %r", draw.__name__, subject.artifact, error)
            title = draw.__name__.replace("_", " ").capitalize()
            yield Figure(title, f"This could not be drawn: {type(error).__name__}: {error}")


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return number(value)
    text = "" if value is None else str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("feedmill.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["cell"] = _cell
_templates.tests["numeral"] = lambda value: isinstance(value, int | float | Numeral)


def _render(template: str, **values: Any) -> bytes:
    # A file's name need not be valid UTF-8.
    return _templates.get_template(template).render(values).encode(errors="backslashreplace")
