"""State that each thread keeps for itself."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

State = TypeVar("State")


class PerThread(Generic[State]):
    """Like ``threading.local``, but every thread's state can be collected when the work is done."""

    def __init__(self, make: Callable[[], State]) -> None:
        self._make = make
        self._states: dict[int, State] = {}

    def mine(self) -> State:
        thread = threading.get_ident()
        if thread not in self._states:
            self._states[thread] = self._make()
        return self._states[thread]

    def take_all(self) -> list[State]:
        states, self._states = self._states, {}
        return list(states.values())
