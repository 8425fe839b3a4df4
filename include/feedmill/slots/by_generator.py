"""Encoding by a user's generator, which holds the GIL and so runs in a process for each thread."""

import multiprocessing
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from contextlib import ExitStack
from importlib.machinery import PathFinder
from typing import Any

import cloudpickle
import numpy as np

from feedmill.errors import DataError, SettingsError
from feedmill.runtime.job import Run
from feedmill.slots.checking import Checked, SlotSurvey, check_samples
from feedmill.slots.proto import Encoded, SlotShape
from feedmill.slots.samples import Samples
from feedmill.sources.files import InputFile
from feedmill.sources.rows import Dialect, Rows, read_rows, whole_lines

_BLOCK_BYTES = 256 << 10
_STANDARD_ERROR = 2
_SECONDS_TO_END = 1


def _pickled(generator: Any, arguments: dict[str, Any]) -> bytes:
    """A class that a new process cannot import, such as one in a DAG file, is sent as its code."""
    if not isinstance(generator, str | type):
        raise SettingsError('generator is a class, "module:Class" or "file.py:Class".')
    with ExitStack() as undo:
        module = sys.modules.get(generator.__module__) if isinstance(generator, type) else None
        if module and not PathFinder.find_spec(module.__name__.partition(".")[0]):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps((generator, arguments))


class _Worker:
    """A plain subprocess, because multiprocessing's own cannot start under Airflow's executors."""

    def __init__(self, pickled: bytes) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "feedmill.slots.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=_STANDARD_ERROR,
                pass_fds=[theirs.fileno()],
            )
        self._connection.send((sys.path, pickled))

    def run(self, lines: list[bytes], run: Run) -> Samples:
        try:
            self._connection.send(lines)
            while not self._connection.poll(0.1):
                run.workers.check()
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            raise OSError(f"The generator's process ended with code {self._process.wait()}.") from None
        if isinstance(answer, str):
            raise SettingsError(f"The generator cannot run: {answer}")
        return answer

    def dismiss(self) -> None:
        """An idle process then ends by itself, and flushes what it has printed."""
        self._connection.close()

    def reap(self, deadline: float) -> None:
        try:
            self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class ByGenerator:
    spec_slots = None

    def __init__(self, generator: Any, arguments: dict[str, Any]) -> None:
        self._pickled = _pickled(generator, arguments)
        self._survey = SlotSurvey()

    def encode(self, run: Run, files: list[InputFile]) -> Generator[Encoded, None, None]:
        workers: dict[int, _Worker] = {}

        def encode(rows: Rows, _: Dialect) -> tuple[int, str, Checked | None]:
            thread, text = threading.get_ident(), rows.cells.text[: rows.block.size].tobytes()
            workers[thread] = workers.get(thread) or _Worker(self._pickled)
            bounds = zip(rows.cells.starts[rows.firsts].tolist(), rows.cells.ends[rows.firsts].tolist(), strict=True)
            samples = workers[thread].run([text[start:end] + b"\n" for start, end in bounds], run)
            place = f"{rows.block.file.url}, after byte {rows.block.offset}"
            checked = check_samples(samples)
            rows.reject(np.isin(np.arange(len(rows)), list(samples.faults)), samples.faults.__getitem__)
            return rows.block.size, place, checked

        layouts = [(file, whole_lines(file)) for file in files]
        try:
            for size, place, checked in read_rows(run, "Encoding", layouts, encode, _BLOCK_BYTES):
                if checked:
                    self._survey.add(checked, place)
                    yield Encoded(size, checked.count, checked.lines)
        finally:
            for worker in list(workers.values()):
                worker.dismiss()
            deadline = time.monotonic() + _SECONDS_TO_END
            for worker in list(workers.values()):
                worker.reap(deadline)

    def shapes(self) -> list[SlotShape]:
        if not (shapes := self._survey.shapes()):
            raise DataError("The generator yielded no samples. What it prints is not part of the artifact.")
        return shapes
