"""The two stored formats: a version's manifest and an entry of a name's log. docs/store.md describes them."""

import json
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

import msgspec
import xxhash
from msgspec import Struct

from feedmill.errors import DamagedError, DataError

FORMAT = 1
MANIFEST = "_manifest.json"

Reason = Literal["test", "superseded", "held", "staged"]
Record = TypeVar("Record", bound=Struct)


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


class Origin(Struct, frozen=True):
    """The earlier version of the same name and partition that first held a file's bytes."""

    version: str
    path: str


class FileRecord(Struct, frozen=True, omit_defaults=True):
    path: str
    role: Literal["data", "side"]
    size: int
    xxh3: str
    origin: Origin | None = None


class InputRecord(Struct, frozen=True):
    url: str
    size: int
    identity: str


class Parent(Struct, frozen=True):
    name: str
    partition: str | None
    version: str


class Manifest(Struct, frozen=True, kw_only=True):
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
    #: Of the engine, the settings and the inputs. None if the version must never be reused.
    fingerprint: str | None = None
    seconds: float | None = None


class State(Struct, frozen=True):
    """All that decides a publish. Each entry carries it, so that only the last one needs reading."""

    current: str | None = None
    held: bool = False
    #: For each DAG, the time of the latest run that has published here.
    latest_runs: dict[str, datetime] = {}


class Entry(Struct, frozen=True, kw_only=True):
    action: Literal["publish", "reuse", "rollback", "promote"]
    version: str
    time: datetime = msgspec.field(default_factory=lambda: datetime.now(UTC))
    producer: Producer | None = None
    not_current: Reason | None = None
    state: State


def _checksum(fields: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(fields, sort_keys=True, separators=(",", ":")).encode())


def encode(record: Struct) -> bytes:
    """A task's own statistics may be numpy's numbers, or a NaN, which JSON has to write as null."""
    plain = msgspec.to_builtins(record, str_keys=True, enc_hook=lambda number: number.tolist())
    fields = {"format": FORMAT, **json.loads(json.dumps(plain), parse_constant=lambda _: None)}
    return json.dumps({**fields, "xxh3": _checksum(fields)}).encode() + b"\n"


def decode(data: bytes, kind: type[Record], path: object) -> Record:
    try:
        fields = json.loads(data)
        newer = fields["format"] > FORMAT
        if not newer:
            if fields.pop("xxh3") != _checksum(fields):
                raise ValueError("its checksum does not match")
            return msgspec.convert(fields, kind)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged: {error}.") from None
    raise DataError(f"{path} has format {fields['format']}, and this feedmill reads {FORMAT}. Upgrade feedmill.")
