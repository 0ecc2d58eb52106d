"""Trains a DeepFM on a click log in Criteo's format, with every fifth line held out.

    torchrun --standalone --nproc-per-node 2 examples/train_deepfm.py clicks.tsv --output run

Each epoch is saved, dense and sparse together, and the same command resumes from the last. The
learning curve goes to OUTPUT/curve.png. The ranks read the whole log into memory.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.parallel import DistributedDataParallel

import criteo
import sherwood
import sherwood.torch

FACTORS = 8
RATE = 0.02
BATCH = 256
HELD_OUT_BATCH = 4096


class DeepFM(nn.Module):
    """A row has a feature's own weight, and then its factors."""

    def __init__(self, table: sherwood.Table, click_rate: Tensor) -> None:
        super().__init__()
        self.rows = sherwood.torch.Embedding(table)
        self.bias = nn.Parameter(click_rate.logit())
        self.deep = nn.Sequential(
            nn.Linear(criteo.FEATURES * FACTORS, 64), nn.ReLU(), nn.Linear(64, 1, bias=False)
        )

    def forward(self, keys: Tensor) -> Tensor:
        weights, factors = self.rows(keys).split([1, FACTORS], dim=2)
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1) / 2
        deep = self.deep(factors.flatten(1)).squeeze(1)
        logits: Tensor = self.bias + weights.sum((1, 2)) + pairs + deep
        return logits


class Clicks(NamedTuple):
    keys: Tensor
    labels: Tensor


class Trainer:
    """One rank's, or the only one if there is no process group."""

    def __init__(
        self, client: sherwood.Client, flags: argparse.Namespace, click_rate: Tensor, seed: int = 1
    ) -> None:
        self.flags, self.seed = flags, seed
        self.rank, self.ranks = (
            (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        )
        optimizer = sherwood.Adagrad(lr=RATE, initial_accumulator=1)
        table = client.create_table(flags.name, dim=1 + FACTORS, optimizer=optimizer)
        torch.manual_seed(seed)
        self.model = DeepFM(table, click_rate).to(flags.device)
        self.ddp = DistributedDataParallel(self.model) if self.ranks > 1 else self.model
        self.sparse = sherwood.torch.SparseOptimizer(self.ddp, asynchronous=flags.asynchronous)
        self.dense = torch.optim.Adagrad(self.ddp.parameters(), RATE, initial_accumulator_value=1)
        self.curve: list[tuple[float, float]] = []  # Log loss and AUC, from epoch 0.

    def train(self, clicks: Clicks) -> None:
        """One epoch. Each rank has a share of every batch."""
        seeded = torch.Generator().manual_seed(1000 * (self.seed - 1) + len(self.curve))
        batches = torch.randperm(len(clicks.keys), generator=seeded).split(self.flags.batch_size)
        shares = (batch[self.rank :: self.ranks] for batch in batches)
        loader = (
            Clicks(*(each[lines].to(self.flags.device) for each in clicks)) for lines in shares
        )
        self.model.train()
        for keys, labels in sherwood.torch.prefetch(
            loader, lambda batch: self.model.rows.request(batch.keys), repeatable=True
        ):
            # The ranks' gradients are averaged, and the loss is to be the whole batch's sum.
            (self.ranks * log_loss(self.ddp(keys), labels, reduction="sum")).backward()
            self.dense.step()
            self.sparse.step()
            self.dense.zero_grad()

    def evaluate(self, clicks: Clicks) -> None:
        self.model.eval()
        logits = score(self.model, clicks.keys, self.flags.device)
        self.curve.append((log_loss(logits, clicks.labels).item(), auc(logits, clicks.labels)))

    def save(self) -> None:
        sherwood.torch.save(self.flags.name, self.ddp, {"dense": self.dense, "curve": self.curve})

    def resume(self) -> None:
        saved = sherwood.torch.load(
            self.flags.name, self.ddp, {"dense": self.dense}, missing_ok=True
        )
        self.curve = saved.get("curve", [])
        if saved and self.rank == 0:
            print(f"Resuming after epoch {len(self.curve) - 1}.", flush=True)


def lone_trainer(client: sherwood.Client, name: str, clicks: Clicks, seed: int = 1) -> Trainer:
    """Returns one for a single process on the CPU. The name seeds the table's rows."""
    flags = argparse.Namespace(name=name, device="cpu", asynchronous=False, batch_size=BATCH)
    return Trainer(client, flags, clicks.labels.mean(), seed)


@torch.no_grad()
def score(model: nn.Module, keys: Tensor, device: torch.device | str = "cpu") -> Tensor:
    return torch.cat([model(batch.to(device)).cpu() for batch in keys.split(HELD_OUT_BATCH)])


def auc(scores: Tensor, labels: Tensor) -> float:
    """The chance that a click scores above a line with none, with ties as half."""
    clicks, others = scores[labels == 1], scores[labels == 0].sort().values
    below = torch.searchsorted(others, clicks) + torch.searchsorted(others, clicks, right=True)
    return below.double().mean().item() / (2 * len(others))


def plot(curve: list[tuple[float, float]], path: Path) -> None:
    figure = Figure((9, 3.5), layout="constrained")
    for column, name in enumerate(["held-out log loss", "held-out AUC"]):
        axes = figure.add_subplot(1, 2, column + 1, xlabel="epoch", title=name)
        axes.plot([point[column] for point in curve], marker="o")
        axes.locator_params(axis="x", integer=True)
    figure.savefig(path)


def read(path: Path) -> tuple[Clicks, Clicks]:
    keys, labels = map(torch.from_numpy, criteo.read(path))
    held = torch.arange(len(keys)) % 5 == 4
    if not all(0 < labels[part].mean() < 1 for part in (held, ~held)):
        raise ValueError(f"{path}: the lines for training, and those held out, need both labels")
    return Clicks(keys[~held], labels[~held]), Clicks(keys[held], labels[held])


def connect(flags: argparse.Namespace) -> sherwood.Client:
    """With no --servers, rank 0 starts two."""
    if flags.servers:
        return sherwood.connect(flags.servers)
    own = (
        sherwood.local(2, checkpoint_dir=flags.output / "tables") if dist.get_rank() == 0 else None
    )
    servers = [own.servers if own else ""]
    dist.broadcast_object_list(servers)
    return own or sherwood.connect(servers[0], credentials=sherwood.Credentials())


def run(flags: argparse.Namespace) -> None:
    training, held_out = read(flags.log)
    flags.output.mkdir(parents=True, exist_ok=True)
    with connect(flags) as client:
        trainer = Trainer(client, flags, training.labels.mean())
        trainer.resume()
        while (epoch := len(trainer.curve)) <= flags.epochs:
            if epoch > 0:
                trainer.train(training)
            dist.barrier()  # Every rank's pushes are in.
            trainer.evaluate(held_out)
            trainer.save()
            if dist.get_rank() == 0:
                plot(trainer.curve, flags.output / "curve.png")
                print(
                    "epoch {}: log loss {:.6f}, auc {:.6f}".format(epoch, *trainer.curve[-1]),
                    flush=True,
                )
        dist.barrier()  # The first rank may have the servers.


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("log", type=Path)
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        help="a folder for the curve, and for a local cluster's checkpoint",
    )
    parser.add_argument(
        "--servers", help="a cluster with a --checkpoint-dir; by default, a local one"
    )
    parser.add_argument("--name", default="deepfm", help="of the table and the checkpoint")
    parser.add_argument("--epochs", type=positive, default=3)
    parser.add_argument("--batch-size", type=positive, default=BATCH, help="over all ranks")
    parser.add_argument("--asynchronous", action="store_true", help="make each rank's push a step")
    flags = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("run it with torchrun")
    flags.device, gpus = torch.device("cpu"), torch.cuda.device_count()
    if gpus > 0:
        flags.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus)
        torch.cuda.set_device(flags.device)
    # NCCL needs a GPU for each rank. With Gloo they can share one.
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    try:
        run(flags)
    except (OSError, ValueError, sherwood.Error) as error:
        sys.exit(f"train_deepfm: {error}")
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
