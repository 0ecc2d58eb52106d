"""Measures the Python client beside the C++ one, and a training step beside PyTorch's own.

It needs the sherwood package, PyTorch, and sherwood-bench. docs/benchmarks.md has the method.
"""

import argparse
import contextlib
import functools
import importlib.util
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
import torch
from torch import Tensor

import sherwood
import sherwood.torch

BATCH = 16384
DIM = 16
RATE = 0.01
CALLS_IN_FLIGHT = 2
CORES = sorted(os.sched_getaffinity(0))[:2]

Item = TypeVar("Item")
Turn = Callable[[], float]
"""Runs for a while, and returns keys a second."""
Train = Callable[[Iterable[Tensor]], None]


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


def loss_of(rows: Tensor) -> Tensor:
    return rows.square().sum()


def with_sherwood(
    module: sherwood.torch.Embedding, prefetch: bool, repeatable: bool = False
) -> Train:
    optimizer = sherwood.torch.SparseOptimizer(module)

    def train(batches: Iterable[Tensor]) -> None:
        if prefetch:
            batches = sherwood.torch.prefetch(batches, module.request, repeatable=repeatable)
        for keys in batches:
            loss_of(module(keys)).backward()
            optimizer.step()

    return train


def with_pytorch(weights: Tensor) -> Train:
    module = torch.nn.Embedding.from_pretrained(weights, freeze=False, sparse=True)
    optimizer = torch.optim.Adagrad(module.parameters(), RATE)

    def train(batches: Iterable[Tensor]) -> None:
        with torch.sparse.check_sparse_tensor_invariants(False):
            for keys in batches:
                loss_of(module(keys)).backward()
                optimizer.step()
                optimizer.zero_grad()

    return train


def with_fbgemm(weights: Tensor) -> Train:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops

    table = len(weights), DIM, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU
    module = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [table],
        optimizer=ops.OptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
        eps=1e-10,
        stochastic_rounding=False,
    )
    module.split_embedding_weights()[0].copy_(weights)
    offsets = torch.arange(BATCH + 1)

    def train(batches: Iterable[Tensor]) -> None:
        for keys in batches:
            loss_of(module(keys, offsets)).backward()

    return train


def measure_steps(flags: argparse.Namespace) -> None:
    print(f"An Adagrad step: {flags.rows:,} rows of dim 16, 16,384 keys")
    weights = torch.randn(flags.rows, DIM)
    batches = itertools.cycle(torch.randint(flags.rows, (flags.rows // BATCH, BATCH)))

    def turn(train: Train, threads: int) -> float:
        torch.set_num_threads(threads)
        steps = itertools.count()
        start = time.perf_counter()
        train(keys for keys, _ in zip(until(start + flags.seconds, batches), steps, strict=False))
        return next(steps) * BATCH / (time.perf_counter() - start)

    with on_cores(CORES), sherwood.local(flags.shards) as client:
        table = client.create_table(
            "steps", DIM, optimizer=sherwood.Adagrad(RATE), layout=flags.layout
        )
        module = sherwood.torch.Embedding.from_pretrained(table, weights, freeze=False)
        peers = {"torch.nn.Embedding(sparse=True)": with_pytorch(weights)}
        if importlib.util.find_spec("fbgemm_gpu"):
            peers["FBGEMM's table-batched embedding"] = with_fbgemm(weights)
        else:
            print("  fbgemm-gpu-cpu is not installed.")

        keys = next(batches)
        for train in with_sherwood(module, prefetch=True), *peers.values():
            train([keys])
        torch.testing.assert_close(module(keys), weights[keys])  # PyTorch trains them in place.

        ways = {
            "Sherwood, with prefetch": with_sherwood(module, prefetch=True),
            "Sherwood, with repeatable prefetch": with_sherwood(module, True, repeatable=True),
            "Sherwood, without": with_sherwood(module, prefetch=False),
        }
        contenders: dict[str, Turn] = {
            name: functools.partial(turn, train, 1) for name, train in ways.items()
        }
        for (name, train), threads in itertools.product(peers.items(), (1, 2)):
            contenders[f"{name}, threads: {threads}"] = functools.partial(turn, train, threads)
        ours, *others = contenders
        report(take_turns(contenders, flags.rounds), ours, others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=["clients", "steps"])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=15, help="a rate is the median of this many")
    parser.add_argument("--seconds", type=float, default=1, help="of each turn")
    parser.add_argument("--shards", type=int, default=2, help="for the step")
    parser.add_argument("--layout", choices=["auto", "packed"], default="packed", help="the same")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="has sherwood-bench")
    flags = parser.parse_args()
    if flags.rows < 20_000 or flags.rounds < 1:
        parser.error("it needs 20,000 rows and one round, or more")
    print("Rates are in millions of keys a second.\n")
    if flags.only != "steps":
        measure_clients(flags)
    if flags.only != "clients":
        measure_steps(flags)


if __name__ == "__main__":
    main()
