"""The base classes of users' generators, with the interface of Paddle's own."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from feedmill.errors import SettingsError

#: A list, a tuple or a ``zip`` of ``(name, values)``.
Sample = Iterable[tuple[str, Any]]

_LINES_AT_ONCE = 2048


class MultiSlotDataGenerator:
    """Override ``generate_sample``, and pass the class as ``generator`` or run it as a script."""

    batch_size_ = 32

    def set_batch(self, batch_size: int) -> None:
        """Set how many samples ``generate_batch`` gets at once."""
        self.batch_size_ = batch_size

    def generate_sample(self, line: Any) -> Callable[[], Iterable[Sample | None]]:
        """Return a function that yields the samples of a line, which comes with its newline."""
        raise NotImplementedError("Override generate_sample to yield [(name, values), ...] for a line.")

    def generate_batch(self, samples: list[Sample]) -> Callable[[], Iterable[Sample | None]]:
        """Return a function that yields the samples to write for a batch."""
        return lambda: samples

    def run_from_stdin(self, is_local: bool = True, proto_filename: str | None = None) -> None:
        """Write the samples of standard input's lines to standard output."""

        def groups() -> Iterator[list[Any]]:
            while lines := list(islice(sys.stdin, _LINES_AT_ONCE)):
                yield lines

        self._run_as_script(groups(), "standard input", is_local, proto_filename)

    def run_from_memory(self, is_local: bool = True, proto_filename: str | None = None) -> None:
        """Write the samples that ``generate_sample(None)`` gives to standard output."""
        self._run_as_script([[None]], "run_from_memory", is_local, proto_filename)

    def _run_as_script(self, groups: Iterable[list[Any]], origin: str, is_local: bool, proto: str | None) -> None:
        if not is_local:
            raise SettingsError("feedmill does not upload to Hadoop. Run encode_slots with a store instead.")
        from feedmill.slots.script import write_samples

        description = write_samples(self, groups, origin)
        if proto and description:
            Path(proto).write_text(description, encoding="utf-8")


class MultiSlotStringDataGenerator(MultiSlotDataGenerator):
    """The same, for generators that give their values as text."""


class MultiSlotDataset(MultiSlotDataGenerator):
    """The same, under the name that older programs use."""
