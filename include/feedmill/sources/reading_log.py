"""Records how the input was read: the forms of its files, and what was skipped."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgspec

from feedmill.core.text_options import UTF8
from feedmill.errors import quote
from feedmill.sources.files import InputFile

log = logging.getLogger(__name__)

#: The role of a column that the job does not read.
SKIPPED = "skipped"

# These keep the manifest small, whatever the input.
_MAX_FORMS = 20
_MAX_COLUMNS = 100
_MAX_NAME_CHARACTERS = 100


@dataclass(frozen=True)
class Form:
    """How a file was read. Files that were read alike have equal forms."""

    format: str
    separator: str | None = None
    #: None for a format that has no such choice.
    header: bool | None = None
    #: Each column's name, or else its position, and its role.
    columns: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    #: ``ReadingLog.add`` takes these two from the file.
    encoding: str | None = None
    compression: str | None = None

    def __str__(self) -> str:
        parts = [self.format]
        if self.compression:
            parts.append(f"compressed with {self.compression}")
        if self.encoding:
            parts.append(f"in {self.encoding}")
        if self.separator:
            parts.append("separated by " + ("blanks" if self.separator == " " else quote(self.separator)))
        if self.header is not None:
            parts.append("with a header" if self.header else "with no header")
        text = ", ".join([*parts, *self.notes])
        roles = ", ".join(name if name == role else f"{name} ({role})" for name, role in self.columns)
        return f"{text}. Columns: {roles}" if roles else text


_OTHER_FORMS = Form("other forms")


class _Count(msgspec.Struct):
    count: int
    #: The first one's file.
    example: str | None


class ReadingLog(msgspec.Struct):
    """Counts files by their form, and what was skipped by its kind. Logs are merged in the input's order."""

    forms: list[tuple[Form, _Count]] = []
    skipped: dict[str, _Count] = {}

    def add(self, file: InputFile, form: Form, files: int = 1) -> None:
        """Note how a file was read. Of the shards that share a file, only the one that has its start calls this."""
        encoding = file.text_options.encoding
        is_decoded = form.header is not None and encoding != UTF8
        form = replace(
            form, columns=_shortened(form), encoding=encoding if is_decoded else None, compression=file.codec
        )
        self._count_form(form, _Count(files, _printable(file.url)))

    def add_folder(self, url: str, form: Form, files: int) -> None:
        """Note how the files of an album were read."""
        self._count_form(replace(form, columns=_shortened(form)), _Count(files, _printable(url)))

    def skip(self, what: str, count: int = 1, example: str | None = None) -> None:
        """Count things that were left out.

        :param what: Their kind, in the plural, such as ``"repeated headers"``.
        :param example: The URL of the first one's file.
        """
        if count:
            self.skipped.setdefault(what, _Count(0, example and _printable(example))).count += count

    def merge(self, later: "ReadingLog") -> None:
        for form, files in later.forms:
            self._count_form(form, _Count(files.count, files.example))
        for what, things in later.skipped.items():
            self.skip(what, things.count, things.example)

    def write_to_log(self) -> None:
        for form, files in self.forms:
            others = f" and {files.count - 1:,} more" if files.count > 1 else ""
            log.info("Read %s%s as %s.", files.example, others, form)
        for what, things in self.skipped.items():
            example = f" (first: {things.example})" if things.example else ""
            log.info("Skipped %s: %d%s.", what, things.count, example)

    def as_json(self) -> dict[str, Any]:
        """Return the log as the manifest has it."""
        forms = [{**asdict(form), "files": files.count, "example": files.example} for form, files in self.forms]
        skipped = [{"what": what, **msgspec.structs.asdict(things)} for what, things in sorted(self.skipped.items())]
        return msgspec.json.decode(msgspec.json.encode({"forms": forms, "skipped": skipped}))

    def _count_form(self, form: Form, files: _Count) -> None:
        for known_form, known_files in self.forms:
            if known_form == form:
                known_files.count += files.count
                return
        if len(self.forms) < _MAX_FORMS or form == _OTHER_FORMS:
            self.forms.append((form, files))
        else:
            self._count_form(_OTHER_FORMS, files)


def _shortened(form: Form) -> tuple[tuple[str, str], ...]:
    columns = [(name[:_MAX_NAME_CHARACTERS], role) for name, role in form.columns[:_MAX_COLUMNS]]
    left_out = form.columns[_MAX_COLUMNS:]
    if left_out:
        skipped = sum(role == SKIPPED for _, role in left_out)
        columns.append((f"{len(left_out):,} more", f"{skipped:,} of them {SKIPPED}"))
    return tuple(columns)


def _printable(url: str) -> str:
    """Return a file's name in a form that JSON holds, even if the name is not UTF-8."""
    return url.encode(errors="backslashreplace").decode()
