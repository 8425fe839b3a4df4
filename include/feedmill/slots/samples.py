"""Running a user's generator over lines. Light: a worker process imports nothing else."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Integral, Real
from typing import Any

import msgspec

from feedmill.errors import SettingsError, describe_exception
from feedmill.slots.generators import MultiSlotDataGenerator, Sample

#: Why some of the input's rows are bad.
Faults = dict[int, str]


class Samples(msgspec.Struct):
    """Samples that have not been checked yet, as a line of JSON each.

    A library writes JSON some twenty times faster than Python can walk a sample, and a kernel then does the rest.
    """

    text: bytearray
    #: For each line, the input row that gave it.
    rows: list[int]
    faults: Faults


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str):
        return "".join(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Iterable) and not isinstance(value, Mapping):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is neither a number nor a list")


_write_json = msgspec.json.Encoder(enc_hook=_plain).encode_into


def _of_lines(generator: MultiSlotDataGenerator, lines: Iterable[Any], faults: Faults) -> Iterator[tuple[int, Sample]]:
    for row, line in enumerate(lines):
        try:
            for sample in generator.generate_sample(line)():
                if sample is not None:
                    yield row, sample
        except Exception as error:
            faults[row] = f"the generator raised {describe_exception(error)}"


def _batched(
    generator: MultiSlotDataGenerator, samples: Iterator[tuple[int, Sample]], faults: Faults
) -> Iterator[tuple[int, Sample]]:
    """Pass samples through ``generate_batch``. What comes out is put down to the rows that went in, in order."""
    while batch := list(islice(samples, generator.batch_size_)):
        try:
            for place, sample in enumerate(generator.generate_batch([sample for _, sample in batch])()):
                if sample is not None:
                    yield batch[min(place, len(batch) - 1)][0], sample
        except Exception as error:
            faults.update({row: f"generate_batch raised {describe_exception(error)}" for row, _ in batch})


def samples_of(generator: MultiSlotDataGenerator, lines: Iterable[Any], faults: Faults) -> Iterator[tuple[int, Sample]]:
    """Yield each sample after the number of its line, and note in ``faults`` what the generator raises."""
    if type(generator).generate_sample is MultiSlotDataGenerator.generate_sample:
        raise SettingsError(f"{type(generator).__name__} must override generate_sample.")
    samples = _of_lines(generator, lines, faults)
    if type(generator).generate_batch is MultiSlotDataGenerator.generate_batch:
        return samples
    return _batched(generator, samples, faults)


def collect(samples: Iterable[tuple[int, Sample]], faults: Faults) -> Samples:
    text, rows = bytearray(), []
    for row, sample in samples:
        size = len(text)
        try:
            _write_json(sample, text, -1)
        except Exception as error:
            del text[size:]
            faults.setdefault(row, f"the sample cannot be written: {describe_exception(error)}")
        else:
            text.append(10)
            rows.append(row)
    return Samples(text, rows, faults)
