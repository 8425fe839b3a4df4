"""The settings that every job takes. Light enough to import while a DAG is parsed."""

import os
import re
from collections.abc import Mapping
from datetime import date
from numbers import Integral
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import msgspec
from msgspec import Meta, Struct

from feedmill.core.rules import parse_rules
from feedmill.core.text_options import UTF8, Quoting, TextOptions, encoding_named, parse_separator
from feedmill.errors import SettingsError

Checked = TypeVar("Checked", bound=Struct)

#: A run may leave out an ``"optional reduce"`` stage, along with the map stage before it. The map stages on both sides
#: of one must be over the same work, as Airflow then takes the count of tasks of both from the same place.
StageKind = Literal["map", "reduce", "optional reduce"]

Seed = Annotated[int, Meta(ge=0, le=2**63 - 1, description="Seed of the random numbers.")]
#: What stands before the colon in a key such as ``user:42``.
NodeType = Annotated[str, Meta(pattern=r"^[^:\s]+\Z", description="a name with no colon or blank")]
Holdout = Annotated[float, Meta(ge=0, lt=1, description="The fraction to hold out for validation, such as 0.05.")]
HoldoutBy = Annotated[
    Literal["row", "label"], Meta(description="Hold out single rows (of an album, records), or whole classes.")
]
HoldoutPairs = Annotated[
    int, Meta(ge=0, le=1_000_000, description="How many pairs of held-out pictures to list, for verification.")
]
PAIRS_NEED_LABELS = 'holdout_pairs needs holdout and holdout_by="label"'

# Marks a setting that names input. Its files are recorded and compared in place of its value.
INPUT = Meta(extra={"input": True})
# Marks a setting that names, or is handed to, the user's own code. It is neither recorded nor templated.
CODE = Meta(extra={"code": True})
# Marks a function of the user's that judges the result. It is not templated, and has no bearing on the rows.
CALLBACK = Meta(extra={"callback": True})
# Marks a setting that chooses among the input's records and changes none. A rerun with another value stays incremental.
SELECTION = Meta(extra={"selection": True})
# Marks a setting that says where or how fast a job runs, and has no bearing on its rows.
_CONTEXT = Meta(extra={"context": True})

_SIZE = re.compile(r"(?P<number>\d+(?:\.\d+)?) *(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?", re.IGNORECASE)
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_PERCENTAGE = re.compile(r"\d{1,2}(\.\d+)?%")


def group(title: str) -> Meta:
    """Return the mark of a group's first setting. ``--help`` lists it, and those that follow, under the title."""
    return Meta(extra={"group": title})


def parse_size(size: int | str) -> int:
    """Return the bytes in a size such as ``"512MB"`` or ``"2GiB"``."""
    match = _SIZE.fullmatch(str(size).strip())
    if not match or not float(match["number"]):
        raise ValueError(f'memory is a size such as "512MB", not {size!r}')
    power = _POWERS[match["prefix"].lower()] if match["prefix"] else 0
    base = 1024 if match["binary"] else 1000
    return int(float(match["number"]) * base**power)


def _as_builtin(value: Any) -> Any:
    """Return a path, a day or one of numpy's integers as the built-in value that a setting holds."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    return value


def checked(values: Mapping[str, Any], struct_type: type[Checked], location: str) -> Checked:
    """Convert values that may be text from a template, a command line or YAML, or raise SettingsError.

    :param location: What the error's message starts with.
    """
    builtins = {name: _as_builtin(value) for name, value in values.items()}
    try:
        return msgspec.convert(builtins, struct_type, strict=False)
    except msgspec.ValidationError as error:
        from feedmill.core.validation import explain  # Only a wrong setting waits for its imports.

        raise SettingsError(f"{location}: {explain(str(error), builtins, struct_type)}") from None


class _Source(Struct, forbid_unknown_fields=True):
    """Holds the one setting that may be given by position."""

    source: Annotated[Any, INPUT, Meta(description="A file, a folder, a glob, a URL, an artifact, or a list of those.")]


class JobSettings(_Source, kw_only=True):
    """A job's defaults, help and validation. The operator, the function and the command all use it."""

    #: The name of the job's function.
    function: ClassVar[str]
    #: The job's class, as ``module:Class``, so that naming it does not import it.
    job: ClassVar[str]
    #: The stages that are tasks of their own in a sharded job, from the first map stage that it can have to the last.
    #: A DAG needs them before any input is read. With none, the job cannot be sharded.
    sharded_stages: ClassVar[Mapping[str, StageKind]] = {}

    store: Annotated[
        Any,
        _CONTEXT,
        group("every job: storing and running"),
        Meta(description="The store's folder or s3:// URL. Default: $FEEDMILL_STORE."),
    ] = None
    name: Annotated[
        str | None, _CONTEXT, Meta(description="The artifact's name. Default: the name of the job's function.")
    ] = None
    partition: Annotated[
        str | int | None, _CONTEXT, Meta(description="A separate line of versions, such as a day.")
    ] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None, _CONTEXT, Meta(description="Default: every core.")
    ] = None
    memory: Annotated[
        int | str | None, _CONTEXT, Meta(description="Such as 512MB. Default: half of what is allowed.")
    ] = None
    reuse: Annotated[bool, _CONTEXT, Meta(description="Return the current version if nothing changed.")] = True
    stage: Annotated[
        bool, _CONTEXT, Meta(description="Store the version, but let it wait for promote to become current.")
    ] = False

    max_bad_rows: Annotated[
        Annotated[int, Meta(ge=0)] | str,
        group("every job: checks"),
        Meta(description="How many bad rows to set aside before failing: a count, or such as 0.1%."),
    ] = 0
    expect: Annotated[
        dict[str, str] | None,
        _CONTEXT,
        Meta(description='Rules for statistics, such as {"rows_in": "+-30%"}. The rule "any" waives a check.'),
    ] = None
    check: Annotated[
        Any,
        _CONTEXT,
        CALLBACK,
        Meta(description="A function of the new artifact and its baseline, which returns a reason to reject it."),
    ] = None
    require: Annotated[
        str | None,
        _CONTEXT,
        Meta(description="A marker file, such as _SUCCESS, that must lie beside the input. Default: as before."),
    ] = None

    encoding: Annotated[
        str,
        group("every job: reading text"),
        Meta(description="The encoding of the text files, such as cp1252, or else bytes."),
    ] = UTF8
    separator: Annotated[
        str | None,
        Meta(
            description="What stands between cells, such as ; or ::. A space is any run of blanks. Default: detect it."
        ),
    ] = None
    decimal: Annotated[Literal[".", ","], Meta(description="The decimal mark of numbers in text.")] = "."
    header: Annotated[
        bool | None, Meta(description="Whether the first row of text names the columns. Default: detect it.")
    ] = None
    missing: Annotated[
        list[str] | str | None, Meta(description="More cells that stand for no value in text, such as NULL or NA.")
    ] = None
    quoting: Annotated[
        Quoting | None,
        Meta(description="A quote in a quoted cell is doubled (csv) or follows a backslash. Default: detect it."),
    ] = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            self.separator = parse_separator(self.separator)
        if isinstance(self.missing, str):
            self.missing = [self.missing]
        if self.memory is not None:
            self.memory = parse_size(self.memory)
        self.text_options()  # Refuses an unknown encoding.
        parse_rules(self.expect)  # Refuses a rule that is none.
        if isinstance(self.max_bad_rows, str):
            if self.max_bad_rows.isdecimal():
                self.max_bad_rows = int(self.max_bad_rows)
            elif not _PERCENTAGE.fullmatch(self.max_bad_rows):
                raise ValueError(f'max_bad_rows is a count or such as "0.1%", not {self.max_bad_rows!r}')

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Return the settings with these values, or raise SettingsError."""
        return checked(values, cls, cls.function)

    @classmethod
    def marked(cls, mark: Meta) -> list[str]:
        """Return the names of the settings that carry a mark."""
        fields = msgspec.structs.fields(cls)
        return [field.name for field in fields if mark in getattr(field.type, "__metadata__", ())]

    @classmethod
    def help(cls) -> dict[str, str]:
        """Return what each setting means, with its default."""
        texts = {}
        for field in msgspec.structs.fields(cls):
            text = next(meta.description for meta in field.type.__metadata__ if meta.description)
            has_default = field.default not in (None, msgspec.NODEFAULT)
            texts[field.name] = f"{text} Default: {field.default}." if has_default else text
        return texts

    @classmethod
    def groups(cls) -> dict[str, list[str]]:
        """Return the names of the settings under each title: the job's own, and then those of every job."""
        fields = msgspec.structs.fields(cls)
        own = [field for field in fields if field.name not in JobSettings.__struct_fields__]
        shared = [field for field in fields if field not in own and field.name != "source"]
        groups: dict[str, list[str]] = {}
        title = "settings"
        for field in own + shared:
            for meta in field.type.__metadata__:
                title = (meta.extra or {}).get("group", title)
            groups.setdefault(title, []).append(field.name)
        return groups

    @property
    def artifact_name(self) -> str:
        return self.function if self.name is None else self.name

    def text_options(self) -> TextOptions:
        """Return how the user's text is written."""
        encoding = encoding_named(self.encoding)
        return TextOptions(encoding, self.separator, self.decimal, self.header, tuple(self.missing or ()), self.quoting)

    def marked_values(self, mark: Meta) -> dict[str, Any]:
        """Return the settings that carry a mark and have a value."""
        values = {name: getattr(self, name) for name in self.marked(mark)}
        return {name: value for name, value in values.items() if value is not None}

    def calls_user_code(self) -> bool:
        return bool(self.marked_values(CODE))

    def recorded(self) -> dict[str, Any]:
        """Return the settings that, with the inputs, decide the job's rows."""
        left_out = {*self.marked(INPUT), *self.marked(CODE), *self.marked(_CONTEXT)}
        values = msgspec.structs.asdict(self)
        return msgspec.to_builtins({name: value for name, value in values.items() if name not in left_out})
