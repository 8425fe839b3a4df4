"""A pool of threads that maps a function over chunks in order, reports progress and can be stopped."""

import logging
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self, TypeVar

from feedmill.core.machine import default_threads
from feedmill.core.thread_pool import ThreadPool
from feedmill.errors import Cancelled

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_REPORTS = 10
_SECONDS_BEFORE_A_BAR = 0.2
_SECONDS_TO_STOP = 2
_IO_THREADS = 16

_shows_bars = False


def show_bars() -> None:
    """From now on, show progress as a bar on standard error, and not in the log."""
    global _shows_bars
    _shows_bars = True


class Progress:
    """Logs how far a stage is, its rate and the time left.

    :param total: The amount of work, if it is known.
    :param unit: What the amounts count, such as ``"rows"``.
    """

    def __init__(self, title: str, total: float | None, unit: str) -> None:
        self._title = title
        self._total = total
        self._unit = unit
        self._done = 0.0
        self._start_time = time.monotonic()
        self._last_report_time = self._start_time
        self._bar = None
        if _shows_bars:
            from tqdm import tqdm

            self._bar = tqdm(
                desc=title, total=total, unit=f" {unit}", unit_scale=True, leave=False, delay=_SECONDS_BEFORE_A_BAR
            )

    def advance(self, amount: float) -> None:
        """Count some more work as done."""
        self._done += amount
        if self._bar is not None:
            # A total can be an estimate, and a bar that runs past its total loses its shape.
            remaining = self._total - self._bar.n if self._total else math.inf
            self._bar.update(min(amount, remaining))
            return
        now = time.monotonic()
        if self._done > 0 and now - self._last_report_time >= _SECONDS_BETWEEN_REPORTS:
            self._last_report_time = now
            log.info(self._describe(now - self._start_time))

    def finish(self) -> None:
        """Remove the bar, and log how long the work took."""
        if self._bar is not None:
            self._bar.close()
        log.info("%s: done in %.2f s", self._title, time.monotonic() - self._start_time)

    def _describe(self, seconds: float) -> str:
        rate = self._done / seconds
        text = f"{self._title}: {self._done:,.0f} {self._unit}, {rate:,.1f} a second"
        if self._total:
            seconds_left = (self._total - self._done) / rate
            text += f", {self._done / self._total:.0%} done, {seconds_left:.0f} s left"
        return text


class _TaskGroup:
    """The unfinished chunks of a job, on whichever of its pools they run, and whether they must stop."""

    def __init__(self) -> None:
        self._unfinished: set[Future[Any]] = set()
        self._lock = threading.Lock()
        self._is_closed = False
        self._is_draining = False

    def raise_if_cancelled(self) -> None:
        if self._is_closed or self._is_draining:
            raise Cancelled

    def submit(self, pool: ThreadPool, work: Callable[[Chunk], Result], chunk: Chunk) -> Future[Result]:
        with self._lock:
            self.raise_if_cancelled()
            future = pool.submit(work, chunk)
            self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def drain(self) -> None:
        """Stop all chunks and wait until none is running. New ones can then be submitted, unless it is closed."""
        with self._lock:
            self._is_draining = True
        wait(self._cancel_waiting())
        self._is_draining = False

    def close(self) -> None:
        """Stop all chunks for good, without waiting for those that are running."""
        with self._lock:
            self._is_closed = True
        self._cancel_waiting()

    def _cancel_waiting(self) -> list[Future[Any]]:
        """Cancel the chunks that have not started, and return the others."""
        started = []
        for future in self._unfinished.copy():
            if not future.cancel():
                started.append(future)
        return started


class Workers:
    """A pool of threads, which start as they are needed. Use it in a ``with`` block.

    :param threads: By default, one for each core that the process may use.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or default_threads()
        self._pool = ThreadPool(self.threads, "feedmill")
        self._tasks = _TaskGroup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._tasks.close()
        self._pool.close()

    def with_threads(self, threads: int) -> "Workers":
        """Return another pool for the same job, whose chunks are stopped and waited for along with this one's.

        It takes no ``with`` block. Its threads end once nothing refers to it.
        """
        other = Workers(threads)
        other._tasks = self._tasks
        return other

    def raise_if_cancelled(self) -> None:
        """Raise Cancelled if the job was stopped or has failed. A long chunk calls this now and then."""
        self._tasks.raise_if_cancelled()

    def submit(self, work: Callable[[Chunk], Result], chunk: Chunk) -> Future[Result]:
        """Start on one chunk, after all that were submitted before it. So a later chunk may wait for its result."""
        return self._tasks.submit(self._pool, work, chunk)

    def map(
        self, work: Callable[[Chunk], Result], chunks: Iterable[Chunk], in_flight: int | None = None
    ) -> Iterator[Result]:
        """Yield each chunk's result, in the order of the chunks.

        :param in_flight: The most chunks that are submitted but not yet yielded, which bounds the memory in use.
            By default it is twice the threads, and one more.
        """
        if in_flight is None:
            in_flight = 2 * self.threads + 1
        futures: deque[Future[Result]] = deque()
        try:
            for chunk in chunks:
                futures.append(self._tasks.submit(self._pool, work, chunk))
                if len(futures) >= in_flight:
                    yield self._result_of(futures.popleft())
            while futures:
                yield self._result_of(futures.popleft())
        finally:
            for future in futures:
                future.cancel()

    def map_io(
        self, work: Callable[[Chunk], Result], chunks: Iterable[Chunk], in_flight: int | None = None
    ) -> Iterator[Result]:
        """Like ``map``, on up to 16 threads of its own, for requests that spend their time waiting for a server.

        The memory budget does not count these threads. So ``work`` should borrow no scratch buffers, and if its
        results are large, ``in_flight`` should be small.
        """
        return self.with_threads(_IO_THREADS).map(work, chunks, in_flight)

    def map_with_progress(
        self, title: str, work: Callable[[Chunk], Result], chunks: Iterable[Chunk], unit: str = "chunks"
    ) -> Iterator[Result]:
        """Like ``map``, and log its progress."""
        total = len(chunks) if isinstance(chunks, Sized) else None
        progress = Progress(title, total, unit)
        for result in self.map(work, chunks):
            progress.advance(1)
            yield result
        progress.finish()

    def supervise(self, work: Callable[[], Result]) -> Result:
        """Run ``work`` on a thread of its own while this one waits, and return its result.

        Python handles signals only on the main thread, and only between native calls. With nothing else to do,
        the main thread hears of a kill or a timeout at once. The pool is then stopped for good.

        If ``work`` raises, no chunk is still running by the time that the caller sees the exception, so it can clean
        up. The pool can then be used again.
        """
        outcome: Future[Result] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                self._tasks.drain()
                outcome.set_exception(error)

        try:
            threading.Thread(target=run, name="feedmill-job", daemon=True).start()
            wait([outcome])
        except BaseException:
            self._tasks.close()
            wait([outcome], _SECONDS_TO_STOP)
            raise
        return outcome.result()

    def _result_of(self, future: Future[Result]) -> Result:
        """Wait for a chunk and return its result. Raise Cancelled if the job stops before the chunk has started."""
        self.raise_if_cancelled()
        try:
            return future.result()
        except CancelledError:
            raise Cancelled from None


@contextmanager
def cancel_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into ``Cancelled``, after calling any handler that was there. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    # Looked up first, as the signal can come the moment that the new handler is in place.
    earlier_handler = signal.getsignal(signal.SIGTERM)
    if earlier_handler is None:  # It was set outside Python, and cannot be put back.
        earlier_handler = signal.SIG_DFL

    def cancel(number: int, frame: FrameType | None) -> None:
        if callable(earlier_handler):
            earlier_handler(number, frame)
        raise Cancelled("stopped by SIGTERM")

    try:
        signal.signal(signal.SIGTERM, cancel)
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)
