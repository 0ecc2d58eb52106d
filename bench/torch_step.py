"""Times a training step over 26 tables from PyTorch, beside tables inside the trainer.

docs/benchmarks.md has the method.
"""

import argparse
import importlib.util
import itertools
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import sherwood
import sherwood.torch

# How many values each categorical feature has, in Criteo's Kaggle click log.
CARDINALITIES = [
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194, 27, 14992,
    5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
]  # fmt: skip
DIM, RATE, ZIPF = 16, 0.05, 1.05

Loss = Callable[[Tensor], Tensor]


class Contender(NamedTuple):
    """A batch has a row of keys for each table, and the rows come back side by side."""

    train: Callable[[list[Tensor]], None]
    look_up: Callable[[Tensor], Tensor]


def draw_batch(sizes: list[int], size: int, device: torch.device) -> Tensor:
    """Zipf ranks, by inverting their distribution, and then spread over each table's rows."""
    rows = torch.tensor(sizes)[:, None]
    uniform = torch.rand(len(sizes), size, dtype=torch.float64)
    ranks = torch.lerp(torch.ones(()).double(), (rows + 1).double() ** (1 - ZIPF), uniform)
    return ((ranks ** (1 / (1 - ZIPF))).long() * (2**31 - 1) % rows).to(device)


def finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def loss_costing(milliseconds: float, device: torch.device) -> Loss:
    """A sum of squares, with matrix products that stand for a dense model of that cost."""
    matrix = torch.rand((4096, 4096) if device.type == "cuda" else (128, 128), device=device)
    matrix = matrix.bfloat16() if device.type == "cuda" else matrix

    def multiply(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            torch.mm(matrix, matrix)
        return start

    count = 0
    for _ in range(2 if milliseconds else 0):
        start = multiply(100)
        finish(device)
        count = round(milliseconds / (10 * (time.perf_counter() - start)))

    def loss(rows: Tensor) -> Tensor:
        multiply(count)
        return (rows - 1).square().sum()

    return loss


class Servers:
    """A cluster that runs only in its own turns, so that its snapshots delay only its own steps."""

    def __init__(self, stack: ExitStack, shards: int, *, log: bool) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=".")))
        self._processes: list[Popen[str]] = []
        addresses = []
        for shard in range(shards):
            command = [
                str(Path(sys.executable).with_name("sherwood-server")),
                *("--listen=127.0.0.1:0", f"--shard={shard}", f"--shards={shards}"),
                f"--data-dir={folder / str(shard)}" if log else "--in-memory",
                "--log-level=warning",
            ]
            server = stack.enter_context(Popen(command, stdout=PIPE, text=True))
            stack.callback(server.kill)
            self._processes.append(server)
            assert server.stdout is not None
            addresses.append(server.stdout.readline().removeprefix("listening on ").strip())
        self.client = stack.enter_context(
            sherwood.connect(addresses, credentials=sherwood.Credentials())
        )
        stack.callback(self._signal, signal.SIGCONT)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._signal(signal.SIGCONT)
        yield
        self.client.flush()
        self._signal(signal.SIGSTOP)

    def _signal(self, number: int) -> None:
        for process in self._processes:
            process.send_signal(number)


def in_sherwood(servers: Servers, loss: Loss, device: torch.device, *, ahead: bool) -> Contender:
    names = [f"feature-{i}" for i in range(len(CARDINALITIES))]
    create = servers.client.create_table
    model = sherwood.torch.EmbeddingBagCollection(
        {name: create(name, DIM, optimizer=sherwood.Adagrad(RATE)) for name in names}, device=device
    )
    optimizer = sherwood.torch.SparseOptimizer(model)

    def features_of(batch: Tensor) -> Any:
        return dict(zip(names, batch, strict=True))

    def rows_of(features: Any) -> Tensor:
        return torch.cat(list(model(features).values()), dim=1)

    @servers.running()
    def train(batches: list[Tensor]) -> None:
        inputs: Iterable[Any] = map(features_of, batches)
        for features in sherwood.torch.prefetch(inputs, model.request) if ahead else inputs:
            loss(rows_of(features)).backward()
            optimizer.step()

    @servers.running()
    def look_up(batch: Tensor) -> Tensor:
        return rows_of(features_of(batch))

    return Contender(train, look_up)


def in_pytorch(
    sizes: list[int], loss: Loss, device: torch.device
) -> tuple[Contender, list[Tensor]]:
    bags = [
        nn.EmbeddingBag.from_pretrained(
            torch.zeros(size, DIM, device=device), freeze=False, mode="sum", sparse=True
        )
        for size in sizes
    ]
    optimizer = torch.optim.Adagrad([bag.weight for bag in bags], RATE)

    def look_up(batch: Tensor) -> Tensor:
        return torch.cat([bag(keys) for bag, keys in zip(bags, batch[..., None], strict=True)], 1)

    def train(batches: list[Tensor]) -> None:
        with torch.sparse.check_sparse_tensor_invariants(False):
            for batch in batches:
                loss(look_up(batch)).backward()
                optimizer.step()
                optimizer.zero_grad()

    return Contender(train, look_up), [bag.weight for bag in bags]


def in_fbgemm(sizes: list[int], loss: Loss, size: int) -> tuple[Contender, list[Tensor]]:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops

    tables = ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, DIM, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU) for rows in sizes],
        optimizer=ops.OptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
        eps=1e-10,
        stochastic_rounding=False,
    )
    offsets = torch.arange(len(sizes) * size + 1)

    def look_up(batch: Tensor) -> Tensor:
        rows: Tensor = tables(batch.view(-1), offsets)
        return rows

    def train(batches: list[Tensor]) -> None:
        for batch in batches:
            loss(look_up(batch)).backward()

    return Contender(train, look_up), tables.split_embedding_weights()


def with_no_tables(loss: Loss, size: int, device: torch.device) -> Contender:
    rows = torch.zeros(size, len(CARDINALITIES) * DIM, device=device, requires_grad=True)

    def train(batches: list[Tensor]) -> None:
        for _ in batches:
            torch.autograd.grad(loss(rows), rows)

    return Contender(train, lambda batch: rows)


def check_agreement(
    ours: list[Contender], peers: list[tuple[Contender, list[Tensor]]], batch: Tensor
) -> None:
    """From Sherwood's initial rows, all must take the same two steps."""
    with torch.no_grad():
        initial = ours[0].look_up(batch).split(DIM, dim=1)
        for _, weights in peers:
            for weight, keys, rows in zip(weights, batch, initial, strict=True):
                weight[keys] = rows
    results = []
    for contender in [*ours, *(peer for peer, _ in peers)]:
        for _ in range(2):
            contender.train([batch])
        results.append(contender.look_up(batch).detach())
        torch.testing.assert_close(results[-1], results[0], atol=1e-4, rtol=0)


def take_turns(
    contenders: dict[tuple[str, int], Contender], draw: Callable[[], Tensor], flags: Any
) -> dict[tuple[str, int], float]:
    """Returns milliseconds a step, by name and number of threads. The first turn only warms up."""
    seconds = dict.fromkeys(contenders, 0.0)
    for turn, (way, contender) in itertools.product(range(1 + flags.turns), contenders.items()):
        torch.set_num_threads(way[1])
        batches = [draw() for _ in range(flags.steps)]
        finish(flags.device)
        time.sleep(flags.pause)
        start = time.perf_counter()
        contender.train(batches)
        finish(flags.device)
        seconds[way] += time.perf_counter() - start if turn > 0 else 0
    return {way: 1000 * total / (flags.turns * flags.steps) for way, total in seconds.items()}


def run(flags: Any, stack: ExitStack) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(1)
    device, sizes = flags.device, [min(size, flags.most_rows) for size in CARDINALITIES]
    loss = loss_costing(flags.dense_ms, device)
    ours = {
        name: in_sherwood(Servers(stack, flags.shards, log=log), loss, device, ahead=ahead)
        for name, log, ahead in [
            ("Sherwood, with prefetch", True, True),
            ("Sherwood", True, False),
            ("Sherwood, with prefetch and no log", False, True),
            ("Sherwood, with no log", False, False),
        ]
    }
    peers = {"torch.nn.EmbeddingBag": in_pytorch(sizes, loss, device)}
    if device.type == "cpu" and importlib.util.find_spec("fbgemm_gpu"):
        peers["FBGEMM"] = in_fbgemm(sizes, loss, flags.batch)
    elif device.type == "cpu":
        print("FBGEMM is left out, since fbgemm-gpu-cpu is not installed.")
    check_agreement([*ours.values()], [*peers.values()], draw_batch(sizes, flags.batch, device))

    contenders = {(name, 1): contender for name, contender in ours.items()}
    for (name, (peer, _)), threads in itertools.product(peers.items(), (1, 2)):
        if threads == 1 or device.type == "cpu":
            contenders[name, threads] = peer
    contenders["no tables", 1] = with_no_tables(loss, flags.batch, device)
    times = take_turns(contenders, lambda: draw_batch(sizes, flags.batch, device), flags)

    print(f"Batch {flags.batch:,} on {device}, with PyTorch {torch.__version__}")
    ahead, waiting, *_ = (times[name, 1] for name in ours)
    for (name, threads), each in times.items():
        label = name if threads == 1 else f"{name}, on {threads} threads"
        print(f"  {label:<48}{each:7.2f} ms   the first is {each / ahead:.2f}x")
    if flags.dense_ms:
        hidden = (waiting - ahead) / (waiting - times["no tables", 1])
        print(f"prefetch hides {hidden:.0%} of the sparse time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument(
        "--device", type=torch.device, default="cpu", help="of the keys and the model"
    )
    parser.add_argument("--dense-ms", type=float, default=0, help="adds a dense model of this cost")
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--most-rows", type=int, default=sys.maxsize, help="of a table")
    parser.add_argument("--turns", type=int, default=10)
    parser.add_argument("--steps", type=int, default=20, help="in a turn")
    parser.add_argument(
        "--pause",
        type=float,
        default=0.25,
        help="seconds before a turn, for OpenMP's threads to stop spinning",
    )
    flags = parser.parse_args()
    if min(flags.batch, flags.shards, flags.most_rows, flags.turns, flags.steps) < 1:
        parser.error("sizes and counts must be at least 1")
    with ExitStack() as stack:
        run(flags, stack)


if __name__ == "__main__":
    main()
