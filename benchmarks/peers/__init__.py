"""The fastest known ways to do each job without feedmill, one module for each job family.

A peer is a function of an input path, an output folder and any further arguments as text. It does a whole job
on two threads. None checks its input or writes checksums. They run in an environment of their own.
"""

from concurrent.futures import ThreadPoolExecutor

THREADS = 2


def in_threads(function, items):
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(function, items))
