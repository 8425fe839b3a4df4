"""All that decides a run's output, as data. A version is reused only by a run with the same identity."""

from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import xxhash

from feedmill.core.digests import digest
from feedmill.core.settings import SELECTION, JobSettings
from feedmill.runtime.job import Job
from feedmill.sources.inputs import Inputs


@cache
def release_of(distribution: str) -> str | None:
    """Return the installed version of a distribution, or None if it is not installed."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@cache
def source_digest() -> str:
    """Return the digest of all of feedmill's code. The tasks of a sharded job must share it, but reuse ignores it."""
    modules = sorted(Path(__file__).parents[1].rglob("*.py"))
    return xxhash.xxh3_128_hexdigest(b"".join(module.read_bytes() for module in modules))


@dataclass(frozen=True)
class RunIdentity:
    """The job, its code and its settings. With the inputs they decide the output."""

    job: str
    #: The job's version and its libraries' releases.
    code: dict[str, Any]
    settings: dict[str, Any]
    calls_user_code: bool
    #: The names of the settings that only choose among the input's records.
    selection: list[str]

    @classmethod
    def of(cls, settings: JobSettings, job_class: type[Job[Any, Any]]) -> Self:
        libraries = {name: release_of(name) for name in job_class.libraries}
        code = {"version": job_class.version, "libraries": libraries}
        return cls(settings.function, code, settings.recorded(), settings.calls_user_code(), settings.marked(SELECTION))

    @property
    def method(self) -> str:
        """The digest of all but the inputs and the selection. Versions that share it can share unchanged records."""
        settings = {name: value for name, value in self.settings.items() if name not in self.selection}
        return digest([self.job, self.code, settings])

    def fingerprint(self, inputs: Inputs) -> str | None:
        """Return the digest of everything, or None if something that decides the output cannot be known."""
        input_identity = inputs.identity()
        if self.calls_user_code or input_identity is None:
            return None
        return digest([self.method, input_identity, *(self.settings[name] for name in self.selection)])
