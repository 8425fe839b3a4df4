"""What a stage leaves for later stages: files, and records in buckets. None of it reaches the artifact."""

import itertools
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, Protocol, TypeVar, cast

from numpy.typing import DTypeLike

from feedmill.core.memory import MemoryBudget
from feedmill.core.workers import Workers
from feedmill.runtime.exchange_files import ExchangeFile, ExchangeRecord, ExchangeWriter
from feedmill.store.draft import EXCHANGE, Draft
from feedmill.store.history import History

if TYPE_CHECKING:
    from feedmill.compute.arrays import Array, Borrowed, Int64Array
    from feedmill.compute.spill import BucketLoader, Buckets, BucketSink
    from feedmill.runtime.bucket_files import BucketSender

Resource = TypeVar("Resource")

#: For each name, its files in the order of stages and shards.
ExchangeIndex = dict[str, list[ExchangeRecord]]


class FilledBuckets(Protocol):
    """Buckets that an earlier stage has filled. Records last until their thread asks for another bucket's."""

    #: The count of records in each bucket.
    sizes: "Int64Array"

    def take(self, bucket: int) -> "Borrowed[Array]":
        """Return one bucket's records."""

    def loaders(self, buckets: range) -> Iterator["BucketLoader"]:
        """Yield a function for each of some buckets that takes it, on any thread. It makes far fewer requests."""


class Exchange:
    """One task's view of the files between stages.

    :param draft: Returns the draft that holds this task's exchange files. It is first called when one is needed.
    :param is_sharded: Whether other tasks take the other stages and shards.
    """

    def __init__(
        self, history: History, draft: Callable[[], Draft], workers: Workers, memory: MemoryBudget, is_sharded: bool
    ) -> None:
        self.is_sharded = is_sharded
        self._history = history
        self._draft = draft
        self._workers = workers
        self._memory = memory
        self._lock = threading.Lock()
        self._file_numbers = itertools.count()
        self._files: dict[str, list[ExchangeFile]] = {}
        self._buckets: dict[str, Buckets] = {}
        self._senders: dict[str, BucketSender] = {}
        self._resources = ExitStack()
        #: The files that this task has written.
        self.written: ExchangeIndex = {}

    @property
    def ships_buckets(self) -> bool:
        """Whether records in buckets are copied to other machines, so that they cannot point at open files."""
        return self.is_sharded

    def create(self, name: str) -> BinaryIO:
        """Open a file for writing from start to end. Any number of shards and stages may use the same name."""
        with self._lock:
            draft = self._draft()
            path = f"{EXCHANGE}/{next(self._file_numbers)}"
        key = f"{self._history.version_key(draft.version)}/{path}"
        on_close = partial(self._add_written, name, draft, path)
        return cast(BinaryIO, ExchangeWriter(draft.create(path), key, on_close))

    def files(self, name: str) -> list[ExchangeFile]:
        """Return the closed files of that name, in the order of stages and shards."""
        return list(self._files.get(name, []))

    def file(self, name: str) -> ExchangeFile:
        """Return the only file of that name."""
        (only,) = self.files(name)
        return only

    def create_buckets(self, name: str, count: int, dtype: DTypeLike) -> "BucketSink":
        """Return buckets for this shard to fill. They may hold all of the budget's spill buffers."""
        # A job without buckets need not load their kernels.
        from feedmill.compute.spill import Buckets
        from feedmill.runtime.bucket_files import BucketSender

        memory = self._memory.spill_buffers
        if self.is_sharded:
            self._senders[name] = BucketSender(count, dtype, memory, self.keep_open(self.create(name)))
            return self._senders[name]
        self._buckets[name] = self.keep_open(Buckets(count, dtype, memory, self._draft().path))
        return self._buckets[name]

    def buckets(self, name: str, wanted: Collection[int]) -> FilledBuckets:
        """Return buckets that hold every shard's records of at least the wanted ones, in the shards' order.

        On one machine they are the very ones that were filled, so nothing is written or copied.
        """
        if not self.is_sharded:
            return self._buckets[name]
        from feedmill.runtime.bucket_files import BucketReceiver

        return BucketReceiver(self.files(name), self.files(_index_name(name)), wanted, self._workers, self._memory)

    def keep_open(self, resource: AbstractContextManager[Resource]) -> Resource:
        """Enter a context that lasts until this task's last stage ends, such as files that records point at."""
        return self._resources.enter_context(resource)

    # The methods below are the runner's.

    def add_earlier(self, index: ExchangeIndex) -> None:
        """Make the files of earlier tasks readable."""
        for name, records in index.items():
            files = [ExchangeFile(record, self._history.storage) for record in records]
            self._files.setdefault(name, []).extend(files)

    def end_stage(self) -> None:
        """Finish the files of the buckets that a stage has filled for other tasks."""
        while self._senders:
            name, sender = self._senders.popitem()
            with self.create(_index_name(name)) as index_file:
                sender.finish(index_file)

    def release(self) -> None:
        """Close the buckets, and all that was given to ``keep_open``. The files stay readable."""
        self._buckets.clear()
        self._senders.clear()
        self._resources.close()

    def _add_written(self, name: str, draft: Draft, path: str, record: ExchangeRecord) -> None:
        with self._lock:
            self.written.setdefault(name, []).append(record)
            self._files.setdefault(name, []).append(ExchangeFile(record, self._history.storage, draft.path / path))


def _index_name(buckets_name: str) -> str:
    return f".index of {buckets_name}"
