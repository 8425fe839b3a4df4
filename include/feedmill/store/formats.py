"""The two stored formats: a version's manifest and an entry of a name's log. docs/store.md describes them."""

import json
import re
import secrets
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

import msgspec
import xxhash
from msgspec import Struct

from feedmill.errors import DamagedError, DataError

FORMAT = 2
MANIFEST = "_manifest.json"

#: A version's id, as ``new_version`` makes it.
VERSION = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{10}")

#: A vocabulary's kind, as manifests have it.
VOCABULARY_KIND = "numbering"

#: Why a publish did not make its version current.
Reason = Literal["test", "superseded", "held", "staged", "rejected"]
Record = TypeVar("Record", bound=Struct)


def new_version() -> str:
    """Return a new version's id: the time in UTC, and ten random hex digits."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(5)}"


def time_of(version: str) -> float:
    """Return when a version was begun, as a Unix time."""
    timestamp, _, _ = version.partition("-")
    return datetime.fromisoformat(timestamp).timestamp()


class Producer(Struct, frozen=True, kw_only=True):
    """The Airflow task that publishes."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int = -1
    #: The run's ``run_after``, or its logical date if that is earlier.
    run_time: datetime
    #: The same for a task's retries, and new once it is cleared.
    attempt: str
    try_number: int = 1
    #: Whether it runs under ``airflow tasks test``.
    test: bool = False


class FileOrigin(Struct, frozen=True):
    """The earlier version of the same name and partition that first held a file's bytes.

    Files with the same origin have the same bytes. Two files of one version may have the same origin.
    """

    version: str
    path: str


class FileRecord(Struct, frozen=True, omit_defaults=True):
    """One file of a version."""

    #: From the version's folder.
    path: str
    #: A side file holds no rows.
    role: Literal["data", "side"]
    size: int
    xxh3: str
    origin: FileOrigin | None = None
    #: Whether its bytes lie only in the origin's folder, as on S3, which has no links.
    at_origin: bool = False
    #: What S3 called it when it was stored. While that stays, its bytes need not be read to trust them.
    etag: str | None = None

    def __post_init__(self) -> None:
        # A prune removes files by these paths, and the cache names its copies by the checksum.
        parts = self.path.split("/")
        if self.origin:
            parts += f"{self.origin.version}/{self.origin.path}".split("/")
        if "" in parts or ".." in parts or not self.xxh3.isalnum():
            raise ValueError(f"the file {self.path!r} would lie outside its version")


class InputRecord(Struct, frozen=True, omit_defaults=True):
    """A file or folder outside the store that a version was made from."""

    url: str
    size: int
    #: Changes whenever the input does.
    identity: str
    #: What the job used it for, such as ``source``. Older manifests have no roles.
    role: str | None = None
    #: The marker file, such as _SUCCESS, that lay beside it.
    marker: str | None = None


class Parent(Struct, frozen=True, omit_defaults=True):
    """An artifact that a version was made from."""

    name: str
    partition: str | None
    version: str
    #: As for an input.
    role: str | None = None


class Bounds(Struct, frozen=True, array_like=True):
    """A range of numbers that includes its ends. None leaves that side open."""

    low: float | None = None
    high: float | None = None

    def __contains__(self, value: float) -> bool:
        return (self.low is None or value >= self.low) and (self.high is None or value <= self.high)


class CheckRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One statistic of a version, and how it was judged."""

    name: str
    #: None if it is not a finite number, or if the check is a function.
    value: float | None
    #: ``unchecked`` means that there was no rule for it, or no baseline.
    #: ``accepted`` means that a change which was accepted upstream explains it.
    status: Literal["passed", "failed", "waived", "unchecked", "accepted"]
    #: What it had to lie within.
    limits: Bounds | None = None
    #: Its median over the baseline.
    baseline: float | None = None
    #: Why it failed.
    reason: str | None = None
    #: What it allows the versions whose baseline this one is part of.
    allows: Bounds | None = None
    #: A hash of the settings that give it its meaning. It is compared only with values that have the same.
    basis: str | None = None
    #: Whether the report draws it over the series.
    is_main: bool = False


class Manifest(Struct, frozen=True, kw_only=True):
    """What a version holds, and what it was made from."""

    name: str
    partition: str | None
    version: str
    kind: str
    created: datetime
    producer: Producer | None
    files: list[FileRecord]
    stats: dict[str, Any]
    details: dict[str, Any]
    settings: dict[str, Any] = {}
    inputs: list[InputRecord] = []
    parents: list[Parent] = []
    #: A hash of the code, the settings and the inputs. None if the version must never be reused.
    fingerprint: str | None = None
    seconds: float | None = None
    #: A hash of the code and the settings alone. Versions that share it can share the work on unchanged inputs.
    method: str | None = None
    #: The job's version and its libraries' releases. Older manifests lack it.
    code: dict[str, Any] = {}
    #: How its inputs were read, and what was skipped.
    reading: dict[str, Any] = {}
    checks: list[CheckRecord] = []
    #: The versions that the checks compared it with, the newest first.
    baseline: list[Parent] = []
    #: A hash of the places that its sources lie at, without any date. A command's versions that share it are a series.
    series: str | None = None

    @property
    def base(self) -> str | None:
        """For a table, the version that its deltas start from. A base names itself."""
        base = self.details.get("base")
        return base if isinstance(base, str) and VERSION.fullmatch(base) else None


class State(Struct, frozen=True):
    """All that decides a publish. Each entry carries it, so that only the last one needs reading."""

    current: str | None = None
    held: bool = False
    #: For each DAG, the time of the latest run that has published here.
    latest_runs: dict[str, datetime] = {}
    #: The versions that nothing may remove.
    pins: list[str] = []
    #: A trainer's dumps that a following table skips, each with the version that was refused for it.
    refused_dumps: dict[str, str] = {}
    #: Whether the log has ended in a damaged entry since a version last became current. ``current`` is then only
    #: the last one that is known.
    in_doubt: bool = False


class Entry(Struct, frozen=True, kw_only=True):
    """One event in the log of a name and partition."""

    format: int = FORMAT
    action: Literal["publish", "reuse", "rollback", "promote", "reject", "pin", "unpin", "prune", "remove"]
    #: Empty for a prune or a removal.
    version: str
    time: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    producer: Producer | None = None
    not_current: Reason | None = None
    #: The state after the event.
    state: State
    #: Whether it made another version current.
    moved: bool = False
    #: The versions and the attempts that a prune or a removal deletes.
    pruned: list[str] = []
    #: Whether a prune leaves no version at all.
    emptied: bool = False
    #: The keys that a prune leaves in their folders, until no other version needs them.
    retained: list[str] = []
    #: A published version's ``Manifest.base``. Entries of format 1 lack it, and ``based_on`` and ``parents`` too.
    base: str | None = None
    #: The version that a published delta was applied to.
    based_on: str | None = None
    #: A published version's parents, so that its lineage outlives its manifest.
    parents: list[Parent] = []
    #: Why a version was rejected.
    reason: str | None = None


class RollbackRequest(Struct, frozen=True, kw_only=True):
    """A rollback whose target is chosen and verified. Any writer that finds one stored logs it first."""

    version: str
    producer: Producer | None
    #: How long the log was before the choice.
    after: int
    #: Its entry gets this time, which tells it from any other rollback's.
    time: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))


def encode(record: Struct) -> bytes:
    """Return a record as one line of JSON, with the format's number and a checksum."""
    # A task's own statistics may be numpy's numbers, or a NaN, which JSON has to write as null.
    builtins = msgspec.to_builtins(record, str_keys=True, enc_hook=lambda number: number.tolist())
    without_nans = json.loads(json.dumps(builtins), parse_constant=lambda _: None)
    fields = {"format": FORMAT, **without_nans}
    fields["xxh3"] = _checksum(fields)
    return json.dumps(fields).encode() + b"\n"


def decode(data: bytes, kind: type[Record], path: object) -> Record:
    """Return the record that ``encode`` wrote. Errors name ``path``.

    Raises DamagedError if the bytes have changed, and DataError if they are of a newer format.
    """
    try:
        fields = json.loads(data)
        if fields["format"] <= FORMAT:
            stored_checksum = fields.pop("xxh3")
            if stored_checksum != _checksum(fields):
                raise ValueError("its checksum does not match")
            return msgspec.convert(fields, kind)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged: {error}.") from None
    raise DataError(f"{path} has format {fields['format']}, and this feedmill reads {FORMAT}. Upgrade feedmill.")


def _checksum(fields: dict[str, Any]) -> str:
    canonical = json.dumps(fields, sort_keys=True, separators=(",", ":"))
    return xxhash.xxh3_64_hexdigest(canonical.encode())
