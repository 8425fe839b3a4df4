"""A process that runs a user's generator. It serves one connection, and ends when that closes."""

import importlib.util
import pickle
import pkgutil
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from feedmill.errors import describe_exception
from feedmill.slots.generators import MultiSlotDataGenerator
from feedmill.slots.samples import run_generator


def _load_class(generator: Any) -> Any:
    if not isinstance(generator, str):
        return generator
    place, _, name = generator.rpartition(":")
    if not place.endswith(".py"):
        return pkgutil.resolve_name(generator)
    sys.path.insert(0, str(Path(place).resolve().parent))
    spec = importlib.util.spec_from_file_location("feedmill_generator", place)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def _serve(connection: Connection) -> None:
    """Answer each list of lines with its samples. Text as the answer is why the generator cannot run."""
    sys.path[:], pickled = connection.recv()
    lines = connection.recv()
    try:
        kind, arguments = pickle.loads(pickled)
        generator = _load_class(kind)(**arguments)
        if not isinstance(generator, MultiSlotDataGenerator):
            raise TypeError(f"{type(generator).__name__} must derive from feedmill.MultiSlotDataGenerator")
        samples = run_generator(generator, lines)
    except Exception as error:
        connection.send(describe_exception(error))
        return
    while True:
        connection.send(samples)
        samples = run_generator(generator, connection.recv())


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])))
