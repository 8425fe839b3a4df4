"""The base class of every job."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar, cast

from feedmill.core.settings import JobSettings
from feedmill.runtime.checks.statistics import Statistic
from feedmill.runtime.context import Context
from feedmill.runtime.stages import Stage
from feedmill.store.artifact import Artifact

Settings = TypeVar("Settings", bound=JobSettings)
Plan = TypeVar("Plan")

_USUAL_THREAD_BYTES = 16 << 20


@dataclass(frozen=True)
class Summary:
    """What a job's last stage returns."""

    #: Numbers only: they travel in the reference, which holds no text from the data.
    stats: dict[str, Any]
    #: What readers and later jobs need to know of the files. It stays in the manifest.
    details: dict[str, Any] = field(default_factory=dict)
    #: What the default checks judge. The runner adds the amount ``rows_in``, unless one of these has that name.
    statistics: Sequence[Statistic] = ()


@dataclass(frozen=True)
class UpToDate:
    """What ``plan`` or the last stage returns if this version needs no successor. It is not for jobs with shards."""

    artifact: Artifact


class Job(ABC, Generic[Settings, Plan]):
    """A function from inputs and settings to the files of one artifact, as a list of stages.

    The runner resolves the inputs, decides on reuse, executes the stages, counts bad rows and publishes. It may
    construct the job anew for each stage and shard. So stages pass on only results and exchange files, and any
    attribute that a stage sets is a cache that the next may not find.
    """

    #: The kind of artifact that it makes.
    kind: ClassVar[str]
    #: Raise it whenever the same inputs and settings would give another output. That voids reuse.
    version: ClassVar[int]
    #: The distributions whose release can change the output, such as ``"pillow"``. A new release voids reuse.
    libraries: ClassVar[tuple[str, ...]]
    #: The settings marked ``INPUT`` that ``plan`` adds to the inputs by itself, each under the setting's name.
    own_inputs: ClassVar[tuple[str, ...]] = ()
    #: Whether servers read its versions. Each is then compared with the last ones, whoever made those, and from what.
    is_served: ClassVar[bool] = False

    @classmethod
    def thread_bytes(cls, settings: Settings) -> int:
        """Return the least memory that a thread needs, with its chunks in flight. It caps the count of threads."""
        return _USUAL_THREAD_BYTES

    @classmethod
    def plan(cls, settings: Settings, context: Context) -> Plan | UpToDate:
        """Add any further inputs to ``context.inputs``, and return what every stage needs to know of them.

        It runs once for the whole job, before reuse is decided, and may write exchange files. Its result is
        stored as a stage's is.
        """
        return cast(Plan, None)

    def __init__(self, settings: Settings, context: Context, plan: Plan) -> None:
        """Keep this cheap, as it runs in every task: no listing, and no pass over the input."""
        self.settings = settings
        self.context = context
        self.planned = plan

    @abstractmethod
    def stages(self) -> list[Stage]:
        """Return the stages in order. The last is a reduce stage that returns the ``Summary``.

        Map stages and the last stage may write to ``run.draft``.
        """

    def check_inputs(self) -> None:
        """Raise InputChangedError if files that ``plan`` gave to ``inputs.add_folder`` have changed since."""

    def after_publish(self, artifact: Artifact) -> None:
        """Take a further step once the version has become current. A retry takes it again."""
