"""A generator run as a script, as Paddle's ``pipe_command`` runs it."""

import sys
from collections.abc import Iterable
from typing import Any

from feedmill.errors import DataError
from feedmill.runtime.rejects import BadRow
from feedmill.slots.checking import SlotSurvey, check_samples
from feedmill.slots.generators import MultiSlotDataGenerator
from feedmill.slots.proto import describe_feed
from feedmill.slots.samples import run_generator


def write_samples(generator: MultiSlotDataGenerator, groups: Iterable[list[Any]], origin: str) -> str | None:
    """Write the lines' samples to standard output. Returns their proto, if there were any."""
    survey, lines_before = SlotSurvey(), 0
    for lines in groups:
        samples = run_generator(generator, lines)
        checked = check_samples(samples)
        if samples.faults:
            row, cause = min(samples.faults.items())
            raise DataError(str(BadRow(origin, lines_before + row + 1, (lines[row] or "").rstrip("\n"), cause)))
        if checked:
            survey.add(checked, f"{origin} line {lines_before + samples.first_row + 1}")
            sys.stdout.write(checked.lines.tobytes().decode())
        lines_before += len(lines)
    shapes = survey.shapes()
    return describe_feed(shapes) if shapes else None
