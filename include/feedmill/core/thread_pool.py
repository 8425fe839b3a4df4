"""A pool of threads that cannot keep a stopped process alive.

Python joins the threads of a ``ThreadPoolExecutor`` as it ends, and one that waits for a silent server holds it up
for minutes. These threads are daemons, and what they are running gets half a second to finish.
"""

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
#: None tells the threads to end.
_Calls = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]

_SECONDS_AT_EXIT = 0.5

_running: set[Future[Any]] = set()


class ThreadPool:
    """Runs calls in the order of their submission. Threads start as they are needed, and end with the pool."""

    def __init__(self, threads: int, name: str) -> None:
        self._name = name
        self._calls: _Calls = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(threads)
        #: Lets the threads end after the calls that were submitted. Dropping the pool does so too.
        self.close = weakref.finalize(self, self._calls.put, None)

    def submit(self, work: Callable[..., Result], *arguments: Any) -> Future[Result]:
        """Return the future of a call."""
        future: Future[Result] = Future()
        self._calls.put((future, partial(work, *arguments)))
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=_serve, args=(self._calls, self._idle), name=self._name, daemon=True).start()
        return future


def _serve(calls: _Calls, idle: threading.Semaphore) -> None:
    while call := calls.get():
        _run(*call)
        del call  # An idle thread must not keep a chunk or its result in memory.
        idle.release()
    calls.put(None)


def _run(future: Future[Result], work: Callable[[], Result]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    _running.add(future)
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
    finally:
        _running.discard(future)
        del future  # The error's traceback holds this frame, which would make a cycle.


atexit.register(lambda: wait(_running.copy(), _SECONDS_AT_EXIT))
os.register_at_fork(after_in_child=_running.clear)
