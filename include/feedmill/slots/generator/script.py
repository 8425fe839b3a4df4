"""Runs a generator as a script, as Paddle's ``pipe_command`` does: lines go to standard output, until a row is bad."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from feedmill.errors import DataError
from feedmill.slots.generator.checking import CheckedSamples, SampleChecker, usual_sample
from feedmill.slots.generator.hash_watch import HashWatch
from feedmill.slots.generator.samples import FlatSamples, RowErrors, Sample, flatten_samples
from feedmill.slots.proto import describe_feed
from feedmill.slots.statistics.slots import merge_statistics
from feedmill.sources.bad_rows import BadRow

#: Yields the samples of some lines, each after its row, and adds what goes wrong to the errors.
GenerateSamples = Callable[[Iterable[Any], RowErrors], Iterator[tuple[int, Sample]]]

_SAMPLES_PER_BATCH = 1024
#: A negative integer is right only in a slot that has floats. Up to this many batches wait for the first of those.
_MAX_HELD_BATCHES = 64


class _ScriptInput:
    """Gives the input's lines until one is known to be bad, and remembers the last ones for the message."""

    def __init__(self, lines: Iterable[Any], origin: str) -> None:
        self._lines = lines
        self._origin = origin
        self._recent: deque[tuple[int, Any]] = deque(maxlen=2 * _SAMPLES_PER_BATCH)
        self.errors: RowErrors = {}

    def __iter__(self) -> Iterator[Any]:
        for row, line in enumerate(self._lines):
            self._recent.append((row, line))
            yield line
            if self.errors:
                return

    def raise_first_error(self) -> None:
        """Raise DataError for the first bad row, if there is one."""
        if not self.errors:
            return
        row = min(self.errors)
        line = dict(self._recent).get(row) or ""
        raise DataError(str(BadRow(self._origin, row + 1, line.rstrip("\n"), self.errors[row])))


def write_samples(generate: GenerateSamples, lines: Iterable[Any], origin: str) -> str | None:
    """Write the lines' samples to standard output. Returns their proto, or None if there were no samples."""
    source = _ScriptInput(lines, origin)
    batches = _batches(generate(source, source.errors), source.errors)
    first_batch = next(batches, None)
    if first_batch is None:
        source.raise_first_error()
        return None

    usual = usual_sample(first_batch)
    assert usual is not None  # No batch is empty.
    checker = SampleChecker(usual, instance_id=None)
    statistics = checker.new_statistics()
    held: list[tuple[FlatSamples, CheckedSamples]] = []
    for batch in chain([first_batch], batches):
        checked = checker.check(batch)
        source.raise_first_error()
        statistics = merge_statistics([statistics, checked.statistics])
        held.append((batch, checked))
        if not checker.has_misplaced_integers(statistics):
            sys.stdout.writelines(ready.text.tobytes().decode() for _, ready in held)
            held.clear()
        elif len(held) == _MAX_HELD_BATCHES:
            break

    if held:  # No float came, so the rows with negative integers are bad.
        strict_checker = SampleChecker(usual, None, checker.slots_without_floats(statistics))
        for batch, _ in held:
            strict_checker.check(batch)
    source.raise_first_error()
    return describe_feed(checker.shapes(statistics))


def _batches(samples: Iterator[tuple[int, Sample]], errors: RowErrors) -> Iterator[FlatSamples]:
    """Run the generator for one batch of samples at a time."""
    while True:
        with HashWatch() as hash_watch:
            batch = flatten_samples(islice(samples, _SAMPLES_PER_BATCH), errors)
        hash_watch.raise_if_seed_was_used()
        if not batch.rows:
            return
        yield batch
