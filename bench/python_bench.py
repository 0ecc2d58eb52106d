"""Measures the Python client beside the C++ one.

It needs the sherwood package and sherwood-bench. docs/benchmarks.md has the method.
"""

import argparse
import contextlib
import functools
import itertools
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

import sherwood

BATCH = 16384
DIM = 16
CALLS_IN_FLIGHT = 2
CORES = sorted(os.sched_getaffinity(0))[:2]

Item = TypeVar("Item")
Turn = Callable[[], float]
"""Runs for a while, and returns keys a second."""


def take_turns(contenders: dict[str, Turn], rounds: int) -> dict[str, list[float]]:
    rates = [[turn() for turn in contenders.values()] for _ in range(1 + rounds)]
    return dict(zip(contenders, map(list, zip(*rates[1:], strict=True)), strict=True))


def report(rates: dict[str, list[float]], ours: str, peers: Iterable[str]) -> None:
    """A ratio is the median of the rounds' ratios, since a machine's speed drifts."""
    print(f"  {ours:<52}{statistics.median(rates[ours]) / 1e6:6.2f}")
    for peer in peers:
        lead = statistics.median(a / b for a, b in zip(rates[ours], rates[peer], strict=True))
        print(f"  {peer:<52}{statistics.median(rates[peer]) / 1e6:6.2f}   the first is {lead:.2f}x")
    print(flush=True)


@contextlib.contextmanager
def on_cores(cores: list[int]) -> Iterator[None]:
    """For this thread, and the threads and processes that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def measure_clients(flags: argparse.Namespace) -> None:
    print(f"Clients: {flags.rows:,} rows of dim 16, 16,384 keys a call, two in flight")
    with on_cores(CORES[:1]):
        client = sherwood.local()
    command = [flags.bin / "sherwood-bench", f"--rows={flags.rows}", "caller", client.servers]
    with (
        client,
        on_cores(CORES[-1:]),
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as cxx,
    ):

        def in_cxx(what: str) -> float:
            assert cxx.stdin and cxx.stdout
            print(what, flags.seconds, file=cxx.stdin, flush=True)
            return float(cxx.stdout.readline())

        in_cxx("insert")
        table = client.table("bench")
        keys = np.concatenate([batch.keys for batch in table])
        batches = itertools.cycle(
            list(np.random.default_rng(1).choice(keys, len(keys)).reshape(-1, BATCH))
        )
        gradients = np.full((BATCH, DIM), 1e-3, np.float32)
        assert table.pull(next(batches), return_found=True)[1].all()

        def in_python(call: Callable[[np.ndarray], object]) -> float:
            def caller(end: float) -> int:
                return sum(1 for _ in map(call, until(end, batches)))

            start = time.perf_counter()
            with ThreadPoolExecutor(CALLS_IN_FLIGHT) as pool:
                calls = sum(pool.map(caller, [start + flags.seconds] * CALLS_IN_FLIGHT))
            return calls * BATCH / (time.perf_counter() - start)

        calls: dict[str, Callable[[np.ndarray], object]] = {
            "pull": table.pull,
            "push": lambda keys: table.push(keys, gradients),
        }
        for what, call in calls.items():
            contenders: dict[str, Turn] = {
                f"{what}, Python": functools.partial(in_python, call),
                f"{what}, C++": functools.partial(in_cxx, what),
            }
            ours, *peers = contenders
            report(take_turns(contenders, flags.rounds), ours, peers)


def until(end: float, items: Iterator[Item]) -> Iterator[Item]:
    """Yields at least one."""
    yield next(items)
    while time.perf_counter() < end:
        yield next(items)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=15, help="a rate is the median of this many")
    parser.add_argument("--seconds", type=float, default=1, help="of each turn")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="has sherwood-bench")
    flags = parser.parse_args()
    if flags.rows < 20_000 or flags.rounds < 1:
        parser.error("it needs 20,000 rows and one round, or more")
    print("Rates are in millions of keys a second.\n")
    measure_clients(flags)


if __name__ == "__main__":
    main()
