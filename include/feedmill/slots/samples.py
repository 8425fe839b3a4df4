"""Running a user's generator over lines. Light: a worker process imports nothing else."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from feedmill.errors import describe_exception
from feedmill.slots.generators import MultiSlotDataGenerator, Sample


@dataclass
class Samples:
    """MultiSlot lines whose values have not been checked yet."""

    #: Those of the first sample, and the input row that gave it.
    names: list[str] = field(default_factory=list)
    first_row: int = 0
    text: bytes = b""
    #: For each line, the input row that gave it, and how many words it should have.
    rows: list[int] = field(default_factory=list)
    widths: list[int] = field(default_factory=list)
    #: Why some of the input's rows are bad.
    faults: dict[int, str] = field(default_factory=dict)


def _samples(
    generator: MultiSlotDataGenerator, lines: Iterable[Any], faults: dict[int, str]
) -> Iterator[tuple[int, Sample]]:
    for row, line in enumerate(lines):
        try:
            for sample in generator.generate_sample(line.decode() if isinstance(line, bytes) else line)():
                if sample is not None:
                    yield row, sample
        except NotImplementedError:
            raise
        except Exception as error:
            faults[row] = f"the generator raised {describe_exception(error)}"


def _batched(
    generator: MultiSlotDataGenerator, samples: Iterator[tuple[int, Sample]], faults: dict[int, str]
) -> Iterator[tuple[int, Sample]]:
    """Pass samples through ``generate_batch``. What comes out is put down to the rows that went in, in order."""
    while batch := list(islice(samples, generator.batch_size_)):
        try:
            for place, sample in enumerate(generator.generate_batch([sample for _, sample in batch])()):
                if sample is not None:
                    yield batch[min(place, len(batch) - 1)][0], sample
        except Exception as error:
            faults.update({row: f"generate_batch raised {describe_exception(error)}" for row, _ in batch})


def run_generator(generator: MultiSlotDataGenerator, lines: Iterable[Any]) -> Samples:
    result, texts = Samples(), []
    samples = _samples(generator, lines, result.faults)
    if type(generator).generate_batch is not MultiSlotDataGenerator.generate_batch:
        samples = _batched(generator, samples, result.faults)
    for row, sample in samples:
        names: list[str] = []
        words: list[Any] = []
        try:
            for name, values in sample:
                if type(values) is not list and isinstance(values, str | bytes):
                    raise TypeError(f"slot {name} has text in place of a list")
                names.append(name)
                words.append(len(values))
                words.extend(values)
        except (TypeError, ValueError) as error:
            result.faults.setdefault(row, f"expected a sample to be pairs of a name and a list of values ({error})")
            continue
        if not result.names and all(isinstance(name, str) and name.isprintable() for name in names):
            result.names, result.first_row = names, row
        if not names or names != result.names:
            result.faults.setdefault(row, f"expected the slots {result.names or 'to have names'}, but got {names}")
            continue
        texts.append(" ".join(map(str, words)).replace("\n", " "))
        result.rows.append(row)
        result.widths.append(len(words))
    text = "\n".join([*texts, ""]).replace("\r", " ").replace(" True", " 1").replace(" False", " 0")
    result.text = text.encode(errors="replace")
    return result
