"""The figure of the duplicates that an album or a shuffle has left out."""

import json
from itertools import islice

from feedmill.report.figures import Figure, FigureTable
from feedmill.report.versions import Subject
from feedmill.runtime.training_set.duplicate_list import DUPLICATES

_SHOWN_DUPLICATES = 20


def duplicates(subject: Subject) -> Figure | None:
    """List the first duplicates that were left out, each with its original."""
    count = subject.artifact.stats.get("dropped_duplicates")
    if not count:
        return None
    with subject.artifact.open(DUPLICATES) as file:
        listed = [json.loads(line) for line in islice(file, _SHOWN_DUPLICATES)]
    rows = [[str(duplicate["id"]), str(duplicate["duplicate_of"])] for duplicate in listed]
    caption = f"Left out: {count:,}. {DUPLICATES} lists them all."
    return Figure("Duplicates", caption, table=FigureTable(["Record", "Duplicate of"], rows))
