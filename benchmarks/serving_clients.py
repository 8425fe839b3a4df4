"""python -m benchmarks.serving_clients FUNCTION ARGUMENT...: start ``feedmill serve``, and time requests to it."""

import http.client
import itertools
import multiprocessing
import os
import struct
import sys
import time

import numpy as np

from benchmarks.peers.params import time_lookups
from benchmarks.peers.serving import running

NAME = "swap_params"
LOAD_SECONDS = 4
LOAD_KEYS = 1000
REQUESTS_A_SECOND = 500
REFRESH_SECONDS = 0.05


def serving(store, *options):
    command = [sys.executable, "-m", "feedmill", "serve", NAME, "--store", store, *options]
    return running(lambda port: [*command, "--port", port])


class Client:
    """The binary form, over the standard library's HTTP."""

    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self.version = None

    def get(self, feasigns, slots):
        body = struct.pack("<II", len(feasigns), 1) + feasigns.tobytes() + slots.astype("<u4").tobytes()
        headers = {"Content-Type": "application/octet-stream"}
        self._connection.request("POST", f"/v1/tables/{NAME}/lookup", body, headers)
        answer = self._connection.getresponse()
        body = answer.read()
        assert answer.status == 200, body
        self.version = answer.getheader("Feedmill-Version")
        count, dim = struct.unpack_from("<II", body)
        return np.frombuffer(body, "<f4", count * dim, 8).reshape(count, dim)


def median_lookup(store, queries, batch):
    """Print the median seconds of a lookup, as the peers do."""
    with serving(store) as port:
        time_lookups(Client(port).get, queries, int(batch))


def tail_latency(store, queries, mode):
    """Print the 99th percentile at a fixed rate, at ``rest`` or while ``swapping`` between the last two versions.

    A request is timed from when it was due, so one stall counts for all that it holds up.
    """
    feasigns, slots = np.load(queries)
    starts = itertools.cycle(range(0, len(feasigns), LOAD_KEYS))
    seconds = []
    versions = []
    with serving(store, "--refresh-every", REFRESH_SECONDS) as port:
        swapper = start_swapper(store, port, mode == "swapping")
        client = Client(port)
        started = time.perf_counter()
        for number in range(min(LOAD_SECONDS * REQUESTS_A_SECOND, len(feasigns))):
            due = started + number / REQUESTS_A_SECOND
            time.sleep(max(0, due - time.perf_counter()))
            start = next(starts)
            client.get(feasigns[start : start + LOAD_KEYS], slots[start : start + LOAD_KEYS])
            seconds.append(time.perf_counter() - due)
            versions.append(client.version)
        assert swapper.is_alive()
        swapper.terminate()
    swaps = sum(before != after for before, after in itertools.pairwise(versions))
    print(f"{swaps} swaps, median {np.median(seconds):.2g} s", file=sys.stderr)
    print(np.percentile(seconds, 99))


def start_swapper(folder, port, is_swapping):
    """Start a process that makes the other version current as soon as the server has moved. At rest it only asks."""
    import feedmill

    store = feedmill.Store(folder)
    current = store.show(NAME).version
    (other,) = {row["version"] for row in store.ls(NAME)} - {current}

    def swap_for_ever():
        # A rollback verifies on all cores. It stands for a job on another machine, so it gets only idle time.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        client = Client(port)
        no_keys = np.empty(0, np.uint64)
        for version in itertools.cycle([other, current]):
            if is_swapping:
                store.rollback(f"{NAME}@{version}")
            while client.version != version:
                time.sleep(REFRESH_SECONDS)
                client.get(no_keys, no_keys)

    swapper = multiprocessing.get_context("fork").Process(target=swap_for_ever, daemon=True)
    swapper.start()
    return swapper


if __name__ == "__main__":
    function, *arguments = sys.argv[1:]
    {"median_lookup": median_lookup, "tail_latency": tail_latency}[function](*arguments)
