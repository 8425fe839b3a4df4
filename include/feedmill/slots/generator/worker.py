"""What a job's subprocess does with a user's generator. It imports no numeric library, so that it starts quickly."""

import io
from typing import Any

from feedmill.slots.generator.base import MultiSlotDataGenerator, generate_samples
from feedmill.slots.generator.construction import construct_generator
from feedmill.slots.generator.samples import FlatSamples, RowErrors, flatten_samples

#: This process's one generator, under the name of the pass over the input that it serves.
_generators: dict[str, MultiSlotDataGenerator] = {}


def run_generator(generator_class: Any, arguments: dict[str, Any], pass_name: str, text: bytes) -> FlatSamples:
    """Return the samples of some lines.

    Each pass gets a new instance, so that what a generator remembers of the trial does not change the real rows.
    """
    if pass_name not in _generators:
        _generators.clear()
        _generators[pass_name] = construct_generator(generator_class, arguments)
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", "surrogateescape", newline="\n")
    errors: RowErrors = {}
    samples = generate_samples(_generators[pass_name], lines, errors)
    return flatten_samples(samples, errors)
