"""The shape of a job, and what the runner hands it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from feedmill.errors import SettingsError
from feedmill.runtime.rejects import Rejects
from feedmill.runtime.settings import JobSettings
from feedmill.runtime.workers import Workers
from feedmill.sources.inputs import Inputs
from feedmill.store.draft import Draft
from feedmill.store.store import Store

Settings = TypeVar("Settings", bound=JobSettings)


@dataclass(frozen=True)
class Context:
    """What a job has from the start."""

    store: Store
    name: str
    partition: str | None
    inputs: Inputs
    workers: Workers
    memory: int

    def require_memory(self, size: int, purpose: str) -> None:
        """Refuse, before it is tried, what cannot fit."""
        if size > self.memory:
            raise SettingsError(
                f"{purpose} needs about {size / 1e6:,.0f} MB, but memory is {self.memory / 1e6:,.0f} MB. Raise memory."
            )


@dataclass(frozen=True)
class Run(Context):
    """What a job has once it is known to be needed."""

    draft: Draft
    rejects: Rejects


@dataclass(frozen=True)
class Summary:
    #: Numbers only: they travel in the reference, which holds no text from the data.
    stats: dict[str, Any]
    #: What readers and later jobs need to know of the files. It stays in the manifest.
    details: dict[str, Any] = field(default_factory=dict)


class Job(ABC, Generic[Settings]):
    """A function from inputs and settings to the files of one artifact.

    Publishing, reuse, progress, bad rows and cancelling are the runner's business.
    """

    #: The kind of artifact that it makes.
    kind: ClassVar[str]

    def __init__(self, settings: Settings, context: Context) -> None:
        """Find every input through ``context.inputs``, so that the runner can tell whether any changed."""
        self.settings = settings
        self.source = context.inputs.find(settings.source)

    @abstractmethod
    def build(self, run: Run) -> Summary:
        """Write the artifact's files to ``run.draft``."""
