"""What the readers that feed a trainer share: numbered epochs, batches that are made ahead, and resuming."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Generic, NamedTuple, TypeVar

from feedmill.core.workers import Workers
from feedmill.errors import SettingsError

Batch = TypeVar("Batch")


class Position(NamedTuple):
    """A place between two batches."""

    epoch: int
    #: How many of the epoch's steps are done.
    step: int


@dataclass
class Cursor:
    """How far a reader has come."""

    #: After the last batch that was given.
    reached: Position
    #: Where the next pass starts. A pass that is left early does not go on.
    next_pass: Position


class EpochReader(ABC, Generic[Batch]):
    """Each pass over it is the next epoch. Threads make its batches ahead.

    :param threads: By default, one for each core.
    """

    #: How many steps a thread takes at a time. Handing one over can take as long as making a batch of short rows.
    _steps_per_task = 1

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._cursor = Cursor(Position(0, 0), Position(0, 0))
        #: Where a loaded state lies, until its epoch is finished or another is chosen.
        self._loaded: Position | None = None

    @abstractmethod
    def _steps(self, workers: Workers, start: Position) -> Iterable[Callable[[], Batch | None]]:
        """Yield a function for each step that is left of an epoch. It makes the batch, or None to skip the step."""

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """Return what gives a step's number its meaning, as plain JSON."""

    def __iter__(self) -> Iterator[Batch]:
        cursor = self._cursor
        start = cursor.next_pass
        next_epoch = Position(start.epoch + 1, 0)
        cursor.reached = start
        cursor.next_pass = next_epoch
        with Workers(self._threads) as workers:
            steps = iter(self._steps(workers, start))
            tasks = iter(lambda: list(islice(steps, self._steps_per_task)), [])
            batches = chain.from_iterable(workers.map(_make_batches, tasks))
            for steps_done, batch in enumerate(batches, start.step + 1):
                if batch is not None:
                    cursor.reached = Position(start.epoch, steps_done)
                    yield batch
        if cursor.next_pass == next_epoch:  # Otherwise the user has moved it meanwhile.
            cursor.reached = next_epoch
            self._loaded = None

    @property
    def epoch(self) -> int:
        """The epoch that the next pass gives, from 0."""
        return self._cursor.next_pass.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch. If a loaded state lies within it, the pass still starts there."""
        start = Position(_count("epoch", epoch), 0)
        if self._loaded is not None and self._loaded.epoch != start.epoch:
            self._loaded = None
        self._move_to(self._loaded or start)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch that was given, as plain JSON."""
        return {**self._cursor.reached._asdict(), **self._identity()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass start where a state was taken. Raises SettingsError if it is of other data or settings."""
        if not isinstance(state, Mapping) or not state.keys() >= {*Position._fields, *self._identity()}:
            raise SettingsError(f"Expected what the state_dict of a {type(self).__name__} returns, but got {state!r}.")
        position = Position(_count("epoch", state["epoch"]), _count("step", state["step"]))
        self._check_state(state)
        self._loaded = position
        self._move_to(position)

    def _check_state(self, state: Mapping[str, Any]) -> None:
        """Raise SettingsError if a state's step would mean other rows here."""
        for name, value in self._identity().items():
            if state[name] == value:
                continue
            if name == "data":
                raise SettingsError("The state was taken on other data. To start afresh on this, call set_epoch.")
            raise SettingsError(f"The state was taken with {name}={state[name]!r}, but here {name} is {value!r}.")

    def _move_to(self, position: Position) -> None:
        self._cursor.reached = position
        self._cursor.next_pass = position


def _make_batches(steps: list[Callable[[], Batch]]) -> list[Batch]:
    return [step() for step in steps]


def _count(name: str, value: Any) -> int:
    """Return a whole number that is not negative, of any integer type."""
    if not hasattr(value, "__index__") or value < 0:
        raise SettingsError(f"{name} is a whole number from 0, not {value!r}.")
    return operator.index(value)
