"""``feedmill serve``: lookups from a Python client beside Redis, and the slowest requests during swaps."""

import subprocess
import sys
from functools import partial

from benchmarks.cases import params
from benchmarks.harness import OUT, Bench, Command, Comparison, case, feedmill, peer

# A fifth of the table of the other cases, as Redis reads all of it in before each run.
SCALE = 0.2


def client(name, *words, **options):
    return Command(name, [sys.executable, "-m", "benchmarks.serving_clients", *words], times_itself=True, **options)


def lookups(bench, batch, target):
    bench = Bench(bench.scale * SCALE)
    queries = params.queries_file(bench)
    store = params.our_store(bench, 0)
    redis = params.peer_store(bench, "redis", family="serving")
    ours = client("feedmill", "median_lookup", store, queries, batch)
    peers = [peer("serving.redis_mget", redis, queries, batch, times_itself=True)]
    title = f"{batch:,} random keys of {bench.scaled(params.ROWS):,}, over loopback"
    return Comparison(title, [store, redis], ours, peers, target)


case("serve-get-1000")(partial(lookups, batch=1000, target=2.5))
case("serve-get-10000")(partial(lookups, batch=10_000, target=3.5))


def two_bases(bench):
    """Return a store whose two versions share no file."""
    first = params.our_store(bench, 0)
    words = feedmill("swap-params", params.base_file(bench), "--format", "slotted", "--no-reuse").words

    def load(path):
        params.link_copy(first, path)
        subprocess.check_output([str(word).replace(OUT, str(path)) for word in words], stderr=subprocess.DEVNULL)

    return bench.input(f"vectors-{bench.scaled(params.ROWS)}-twice.store", load)


def swaps(bench, mode):
    """Compare the 99th percentile while the server swaps with that at rest. Within twice that is a ratio of 0.5."""
    bench = Bench(bench.scale * SCALE)
    queries = params.queries_file(bench)
    store = two_bases(bench) if mode == "base" else params.our_store(bench, 1)
    copy = partial(params.link_copy, store)
    ours = client("feedmill", "tail_latency", OUT, queries, "swapping", before=copy)
    at_rest = client("at rest", "tail_latency", OUT, queries, "rest", before=copy)
    return Comparison(f"the 99th percentile while a {mode} is swapped in", [store], ours, [at_rest], 0.5)


for mode in ("delta", "base"):
    case(f"serve-swap-{mode}")(partial(swaps, mode=mode))
