"""Output that is written in order and cut into numbered parts."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, BinaryIO, Generic, Self, TypeVar

from feedmill.runtime.context import Run

Writer = TypeVar("Writer")


class Parts(Generic[Writer]):
    """Starts the next ``part-NNNNN`` once one has taken ``capacity``. Use it in a ``with`` block.

    :param open_writer: Given a part's file, opens what writes batches to it.
    """

    def __init__(
        self,
        run: Run,
        suffix: str,
        capacity: int,
        open_writer: Callable[[BinaryIO], AbstractContextManager[Writer]],
        folder: str = "",
    ) -> None:
        self._run = run
        self._suffix = suffix
        self._folder = folder
        self._capacity = capacity
        self._open_writer = open_writer
        self._open_part = ExitStack()
        self._room = 0
        #: How many parts have been started.
        self.count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._open_part.__exit__(*error)

    def writer_for(self, amount: int) -> Writer:
        """Return the writer for the next batch, which takes that much of its part's capacity."""
        if self._room <= 0:
            self._start_part()
        self._room -= amount
        return self._writer

    def _start_part(self) -> None:
        self._open_part.close()
        name = self._run.next_part(self._suffix, self._folder)
        file = self._open_part.enter_context(self._run.draft.create(name))
        self._writer = self._open_part.enter_context(self._open_writer(file))
        self._room = self._capacity
        self.count += 1
