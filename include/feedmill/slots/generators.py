"""The base classes of users' generators, with the interface of Paddle's own."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from feedmill.errors import SettingsError

#: A list, a tuple or a ``zip`` of ``(name, values)``.
Sample = Iterable[tuple[str, Any]]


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

    def set_hadoop_config(self, hadoop_host: Any = None, hadoop_ugi: Any = None, proto_path: Any = None) -> None:
        """Do nothing. A script that sets this up still runs, unless it asks for the upload."""

    def run_from_stdin(self, is_local: bool = True, proto_filename: str | None = None) -> None:
        """Write the samples of standard input's lines to standard output."""
        self._run_as_script(sys.stdin, "standard input", is_local, proto_filename)

    def run_from_memory(self, is_local: bool = True, proto_filename: str | None = None) -> None:
        """Write the samples that ``generate_sample(None)`` gives to standard output."""
        self._run_as_script([None], "run_from_memory", is_local, proto_filename)

    def _run_as_script(self, lines: Iterable[Any], origin: str, is_local: bool, proto: str | None) -> None:
        if not is_local:
            raise SettingsError(
                "feedmill does not upload to Hadoop. Give this class to encode_slots as its generator, with a store "
                'URL such as store="s3://bucket/feedmill": the parts and the proto are published there.'
            )
        from feedmill.slots.script import write_samples

        description = write_samples(self, lines, origin)
        if proto and description:
            Path(proto).write_text(description, encoding="utf-8")


class MultiSlotStringDataGenerator(MultiSlotDataGenerator):
    """The same, for generators that give their values as text."""


class MultiSlotDataset(MultiSlotDataGenerator):
    """The same, under the name that older programs use."""
