"""Runs uvicorn's workers, so that the port closes when they stop, and they stop when their parent dies."""

import multiprocessing
import signal

import uvicorn
from uvicorn.supervisors import Multiprocess


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        """Close the parent's copy of the socket too. Otherwise clients could still connect, and would get no answer."""
        for socket in self.sockets:
            socket.close()
        super().terminate_all()


def run_workers(config: uvicorn.Config) -> None:
    """Serve until a signal comes. A single worker is this process itself."""
    if config.workers == 1:
        uvicorn.Server(config).run()
    else:
        _Supervisor(config, sockets=[config.bind_socket()]).run()


def stop_if_orphaned() -> None:
    """Make a worker drain if its parent was killed. It would otherwise keep the port for ever."""
    parent = multiprocessing.parent_process()
    if parent is not None and not parent.is_alive():
        signal.raise_signal(signal.SIGTERM)
