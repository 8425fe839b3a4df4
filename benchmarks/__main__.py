"""Times feedmill beside its peers, and prints a Markdown table."""

import argparse
import importlib
import pkgutil
import statistics
import sys

from benchmarks import cases
from benchmarks.harness import CASES, WARMING_SCALE, Bench, best_of, time_once


def describe(timing):
    return f"{timing.seconds:.3g} s, {timing.megabytes:,.0f} MB" + (f", {timing.remark}" if timing.remark else "")


def compare(name, comparison, options):
    peers, yardsticks = (comparison.peers, comparison.yardsticks) if options.peers else ([], [])
    choose = statistics.median_low if options.median else min
    ours, *timings = best_of(options.rounds, comparison.ours, peers, yardsticks, comparison.inputs, choose)
    if options.verbose:
        print(ours.log, file=sys.stderr)
    others = [
        f"{command.name} {describe(timing)} ({timing.seconds / ours.seconds:.2f}x)"
        for command, timing in zip(peers + yardsticks, timings, strict=True)
    ]
    ratio = min(timings[: len(peers)]).seconds / ours.seconds if peers else None
    missed = ratio and comparison.target and ratio < comparison.target
    target = f"{comparison.target}x{', missed' if missed else ''}" if comparison.target else ""
    cells = [f"`{name}`: {comparison.title}", describe(ours), "; ".join(others), f"{ratio:.2f}x" if ratio else ""]
    print("|", " | ".join([*cells, target]), "|", flush=True)


def main():
    for module in pkgutil.iter_modules(cases.__path__):
        importlib.import_module(f"{cases.__name__}.{module.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__, epilog=" ".join(CASES))
    parser.add_argument("names", nargs="*", help="cases, or the starts of their names (default: all but the shapes)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--median", action="store_true", help="report each command's median run, not its best")
    parser.add_argument("--scale", type=float, default=1, help="a fraction of the usual size of the inputs")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs and compile the kernels")
    parser.add_argument("--verbose", action="store_true", help="show the log and the CPU time of our best run")
    options = parser.parse_args()
    chosen = {}
    for name in options.names or [name for name in CASES if not name.startswith("shape")]:
        found = [name] if name in CASES else [known for known in CASES if known.startswith(name)]
        if not found:
            parser.error(f"there is no case {name}")
        chosen |= {known: CASES[known] for known in found}
    if not options.prepare:
        print("| Case | feedmill | Others | Ratio to the fastest peer | Target |\n|---|---|---|---|---|")
    for name, make_comparison in chosen.items():
        comparison = make_comparison(Bench(options.scale))
        time_once(make_comparison(Bench(WARMING_SCALE)).ours, [])
        if not options.prepare:
            compare(name, comparison, options)


main()
