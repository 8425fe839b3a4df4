"""What a subprocess does with a user's generator. Light: it loads no numeric library."""

import io
from typing import Any

from feedmill.slots.generators import MultiSlotDataGenerator
from feedmill.slots.samples import Faults, Samples, collect, samples_of

#: This process's generator, by the stage that it serves.
_instance: dict[int, MultiSlotDataGenerator] = {}


def _construct(kind: Any, arguments: dict[str, Any]) -> MultiSlotDataGenerator:
    if not (isinstance(kind, type) and issubclass(kind, MultiSlotDataGenerator)):
        raise TypeError(f"{getattr(kind, '__name__', kind)} must derive from feedmill.MultiSlotDataGenerator")
    if kind.__init__ is not object.__init__ or not hasattr(kind, "init"):
        return kind(**arguments)
    # PaddleRec's readers have init in place of a constructor, and call it from their main block.
    generator: Any = kind()
    generator.init(**arguments)
    return generator


def run_lines(kind: Any, arguments: dict[str, Any], stage: int, text: bytes) -> Samples:
    """Each stage gets a new generator, so that what one remembers of a trial does not change the real rows."""
    if stage not in _instance:
        _instance.clear()
        _instance[stage] = _construct(kind, arguments)
    faults: Faults = {}
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", "surrogateescape", newline="\n")
    return collect(samples_of(_instance[stage], lines, faults), faults)
