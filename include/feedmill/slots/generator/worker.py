"""What a job's subprocess does with a user's generator. For text it imports no numeric library, to start quickly."""

import io
from collections.abc import Iterable
from typing import Any

from feedmill.slots.generator.base import MultiSlotDataGenerator, generate_samples
from feedmill.slots.generator.construction import construct_generator
from feedmill.slots.generator.samples import FlatSamples, RowErrors, flatten_samples

#: This process's one generator, under the name of the pass over the input that it serves.
_generators: dict[str, MultiSlotDataGenerator] = {}


def run_generator(
    generator_class: Any, arguments: dict[str, Any], pass_name: str, data: bytes, is_table: bool
) -> FlatSamples:
    """Return the samples of some lines, or of the rows in an Arrow stream.

    Each pass gets a new instance, so that what a generator remembers of the trial does not change the real rows.
    """
    if pass_name not in _generators:
        _generators.clear()
        _generators[pass_name] = construct_generator(generator_class, arguments)
    rows: Iterable[Any]
    if is_table:
        import pyarrow as pa

        rows = pa.ipc.open_stream(data).read_all().to_pylist()
    else:
        rows = io.TextIOWrapper(io.BytesIO(data), "utf-8", "surrogateescape", newline="\n")
    errors: RowErrors = {}
    samples = generate_samples(_generators[pass_name], rows, errors)
    return flatten_samples(samples, errors)
