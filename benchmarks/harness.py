"""What a case is made of, and how it is timed.

A case is a function in ``benchmarks/cases`` that makes its input and says what to compare::

    @case("slots-criteo")
    def criteo(bench):
        rows = bench.scaled(5_000_000)
        clicks = bench.input(f"criteo-{rows}.tsv", lambda path: write_clicks(path, rows))
        ours = feedmill("encode-slots", clicks, "--spec", "criteo")
        return Comparison(f"{rows:,} Criteo rows", [clicks], ours, [peer("slots.with_polars", clicks)], target=2)
"""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
FOLDER = Path(os.environ.get("BENCH_DIR", CHECKOUT / ".local" / "bench"))
PEER_PYTHON = Path(os.environ.get("BENCH_PEERS", CHECKOUT / ".local" / "peers"), "bin", "python")
PUBLIC_DATA = CHECKOUT.parent / "shared" / "data"
#: The scale at which a job is run once before it is timed, so that its kernels are compiled.
WARMING_SCALE = 0.001

#: In a command, stands for an empty folder that is new for each run.
OUT = "{out}"

_FAR_BEHIND = 3
_LONG_ROUND_SECONDS = 100

# Users have not set these variables, and they change how long a start takes.
_UNUSUAL = ("OPENBLAS", "PYTHONDONTWRITEBYTECODE")


@dataclass(frozen=True)
class Command:
    name: str
    words: list
    #: Given the output folder before the clock starts, such as to put a store there.
    before: Callable[[Path], object] | None = None
    #: Whether it times itself, without its start-up, and prints the seconds as its last line.
    times_itself: bool = False
    #: Given the output folder after the clock has stopped. Returns a remark, such as a score.
    after: Callable[[Path], str] | None = None


@dataclass(frozen=True)
class Comparison:
    title: str
    #: Files and folders that are read into the page cache before each run.
    inputs: list[Path]
    ours: Command
    #: The ratio is taken to the fastest of these.
    peers: list[Command] = field(default_factory=list)
    target: float | None = None
    #: Timed in the same rounds and given a ratio each, such as a plain copy.
    yardsticks: list[Command] = field(default_factory=list)


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    #: The peak resident size of its largest process, mapped files included.
    megabytes: float
    remark: str
    log: str


CASES: dict[str, Callable[["Bench"], Comparison]] = {}


def case(name):
    return lambda function: CASES.setdefault(name, function)


def feedmill(*words, **options):
    """Return one of feedmill's commands, with the output folder as its store."""
    return Command("feedmill", [sys.executable, "-m", "feedmill", *words, "--store", OUT], **options)


def peer(function, source, *arguments, **options):
    """Return the command that runs ``FAMILY.FUNCTION`` of ``benchmarks/peers``."""
    words = [PEER_PYTHON, "-m", "benchmarks.peers", function, source, OUT, *arguments]
    return Command(function.partition(".")[2], words, **options)


def apart(function, *arguments):
    """Call a function in a child. A command's peak memory starts from this process's, so that must stay small."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(str(function(*arguments))[:200]))
    child.start()
    child.join()
    if child.exitcode:
        sys.exit(child.exitcode)
    return results.get()


@dataclass(frozen=True)
class Bench:
    #: The size of the inputs, as a fraction of the usual one. Kernels are warmed at a very small scale.
    scale: float = 1

    def scaled(self, count, least=20):
        return max(least, round(count * self.scale))

    def input(self, name, make):
        """Return a file or a folder, which ``make(path)`` writes the first time. Put its size in its name."""
        path = FOLDER / "inputs" / name
        made = path.with_name(f".{name}.made")
        if not made.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(path, ignore_errors=True)
            apart(make, path)
            made.touch()
        return path

    def artifact(self, name, *words):
        """Return the folder of the artifact that one of feedmill's commands makes, the first time."""
        command = [sys.executable, "-m", "feedmill", *map(str, words), "--store"]
        store = self.input(
            f"{name}.store", lambda path: subprocess.check_output([*command, path], stderr=subprocess.DEVNULL)
        )
        return next(store.glob("*/versions/*"))


def read_into_cache(paths):
    buffer = bytearray(1 << 20)
    for path in paths:
        for name in filter(Path.is_file, [path, *path.rglob("*")]):
            with name.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass


def users_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith(_UNUSUAL)}


def time_once(command, inputs):
    environment = users_environment()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="out-", dir=FOLDER) as out, tempfile.TemporaryFile("w+") as log:
        if command.before:
            apart(command.before, Path(out))
        read_into_cache(inputs)
        os.sync()
        words = [str(word).replace(OUT, out) for word in command.words]
        started = time.perf_counter()
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, cwd=CHECKOUT, env=environment) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        if status:
            sys.exit(f"{' '.join(words)} failed:\n{log.read()}")
        if command.times_itself:
            seconds = json.loads(printed.splitlines()[-1])
        remark = apart(command.after, Path(out)) if command.after else ""
        cpu = f"CPU: {usage.ru_utime:.2f} s user, {usage.ru_stime:.2f} s system\n"
        return Timing(seconds, usage.ru_maxrss * 1024 / 1e6, remark, log.read() + cpu)


def best_of(rounds, ours, peers, yardsticks, inputs, choose=min):
    """Run the commands in turn, and return each one's fastest run, or the one that ``choose`` picks of its runs.

    A peer that is far behind another is not run again. A round of minutes averages the noise out, and is the only one.
    """
    commands = [ours, *peers, *yardsticks]
    runs = [[time_once(command, inputs)] for command in commands]
    of_peers = [first.seconds for (first,) in runs[1 : 1 + len(peers)]]
    beaten = {at for at, seconds in enumerate(of_peers, 1) if seconds > _FAR_BEHIND * min(of_peers)}
    for _ in range(rounds - 1 if min(of_peers, default=0) < _LONG_ROUND_SECONDS else 0):
        for at, command in enumerate(commands):
            if at not in beaten:
                runs[at].append(time_once(command, inputs))
    return [choose(timings) for timings in runs]
