"""What the shuffle expects of a text file: base64 and a label in either order, or whole lines."""

from dataclasses import replace

from feedmill.core.workers import Workers
from feedmill.errors import setting
from feedmill.shuffle.inputs.text_files import TextFile
from feedmill.sources.text.detection import TableDetector
from feedmill.sources.text.dialect import Dialect
from feedmill.sources.text.expected import Expected, Role
from feedmill.sources.text.head import FileHead, filled_width
from feedmill.sources.text.layout import TableLayout
from feedmill.sources.text.roles import find_named

LABEL = "label"
BODY = "base64"

_LABEL_NAMES = ("label", "labels", "label_id", "class", "class_id", "target", "id")
_BODY_ROLE = Role(BODY, "any", ("base64", "b64", "image_base64", "image", "img", "picture", "data"))
_COLUMNS = 2


def _expected(label_column: int | None) -> Expected:
    label = Role(
        LABEL, "integer", _LABEL_NAMES, chosen=label_column, setting="layout", choices="label_first or label_last"
    )
    return Expected((label, _BODY_ROLE), separator="\t")


_EXPECTED_BY_LAYOUT = {"auto": _expected(None), "label_first": _expected(0), "label_last": _expected(1)}


class LayoutDetector:
    """Returns a file's ``TableLayout``, or for ``layout="lines"`` a plain dialect in which each line is one cell."""

    def __init__(self, workers: Workers, files: list[TextFile]) -> None:
        self._layouts = {text.file: text.layout for text in files}
        self._tables = TableDetector(workers, list(self._layouts), self._expected_of)

    def __call__(self, head: FileHead) -> Dialect | None:
        if self._layouts[head.file] == "lines":
            return replace(head.whole_line_dialect(), any_bytes=True)
        layout = self._tables(head)
        if layout is not None:
            _require_two_columns(head, layout)
        return layout

    def _expected_of(self, head: FileHead) -> Expected:
        return _EXPECTED_BY_LAYOUT[self._layouts[head.file]]


def _require_two_columns(head: FileHead, layout: TableLayout) -> None:
    """Ask about rows that are not two columns, unless a header says which has the base64."""
    if layout.width == _COLUMNS:
        if len(layout.sample) < 2 or any(filled_width(cells) > 1 for _, cells in layout.sample):
            return
    elif find_named(_BODY_ROLE, layout.names) == layout.position(BODY):
        return
    line = layout.sample[0][0] if layout.sample else layout.skip_lines
    raise head.question(
        line,
        "expected two columns, base64 and a label",
        f"Name those image and label in a header, or set {setting('layout', 'lines')} to shuffle the lines untouched.",
    )
