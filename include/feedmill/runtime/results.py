"""The results that stages return, kept for the stages after them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_type_hints

from feedmill.core.workers import Workers
from feedmill.runtime.exchange import Exchange
from feedmill.runtime.packing import pack, unpack

Work = Callable[..., Any]


class ResultName(NamedTuple):
    stage: str
    is_map: bool


class StageResults:
    """Keeps results in memory or, between the tasks of a sharded job, in exchange files.

    What a stage returns, and which results it reads, is checked on one machine too.
    """

    def __init__(self, exchange: Exchange, workers: Workers) -> None:
        self._exchange = exchange
        self._workers = workers
        self._in_memory: dict[str, list[Any]] = {}
        self._readable: Mapping[Work, ResultName] = {}

    def allow(self, readable: Mapping[Work, ResultName]) -> None:
        """Say which results the next stage may read, each by the function that returned it."""
        self._readable = readable

    def add(self, stage: str, work: Work, result: object) -> None:
        """Keep what ``work`` has returned for one shard of a stage."""
        if result is not None and "return" not in getattr(work, "__annotations__", {}):
            raise TypeError(f"{work} needs a return annotation, by which another task would load its result.")
        self._in_memory.setdefault(stage, []).append(result)
        if self._exchange.is_sharded:
            with self._exchange.create(_file_name(stage)) as file:
                file.write(pack(result))

    def of_stage(self, stage: str, work: Work) -> list[Any]:
        """Return the result of each shard of a stage, typed as ``work`` says that it returns."""
        if stage not in self._in_memory:
            result_type = get_type_hints(work).get("return", type(None))
            files = self._exchange.files(_file_name(stage))
            # They are unpacked on this thread: numpy parses a header with ast, which Python 3.11 cannot do on several.
            packed = self._workers.map_io(lambda file: file.read(), files)
            self._in_memory[stage] = [unpack(data, result_type) for data in packed]
        return self._in_memory[stage]

    def of_reduce(self, work: Work) -> Any:
        name = self._readable.get(work)
        if name is None or name.is_map:
            raise TypeError(f"{work} is not the work of an earlier reduce stage.")
        return self.of_stage(name.stage, work)[0]

    def of_map(self, work: Work) -> list[Any]:
        name = self._readable.get(work)
        if name is None or not name.is_map:
            raise TypeError(f"{work} is not the work of the map stage right before this one.")
        return self.of_stage(name.stage, work)


def _file_name(stage: str) -> str:
    return f".result of {stage}"
