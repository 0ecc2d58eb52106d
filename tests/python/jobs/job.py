"""What the scripts for torchrun share. A job is checked against one process with all the data."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.nn.parallel import DistributedDataParallel

import sherwood
import sherwood.torch

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
client = sherwood.connect(sys.argv[1])
ROWS, DIM = 40, 3


class Model(nn.Module):
    def __init__(self, items, seen):
        super().__init__()
        self.items, self.seen = items, seen
        torch.manual_seed(2)
        self.head = nn.Linear(2 * DIM, 1)

    def forward(self, keys, overflow=False):
        rows = torch.cat([self.items(keys[:, 0]), self.seen(keys[:, 1:])], dim=1)
        loss = (self.head(rows) - 1).square().sum() / 4
        return loss + rows.sum() * 1e38 if overflow else loss  # Of the rows alone.

    def requests(self, keys):
        return self.items.request(keys[:, 0]), self.seen.request(keys[:, 1:])


def batch_of(rank, step):
    """They differ in size, and some are empty."""
    generator = torch.Generator().manual_seed(1000 * rank + step)
    return torch.randint(ROWS, ((step + 3 * rank) % 7, 4), generator=generator)


class Job:
    def __init__(
        self, name, reduction=None, optimizer="Adagrad", wrap=DistributedDataParallel, **options
    ):
        """With a `reduction` it has a group of its own making."""
        torch.manual_seed(1)
        weights = torch.randn(2, ROWS, DIM)
        setting = (
            sherwood.Adagrad(0.1, initial_accumulator=0.1)
            if optimizer == "Adagrad"
            else sherwood.SGD(0.1)
        )
        self.tables = [client.create_table(f"{name}-{i}", DIM, optimizer=setting) for i in (0, 1)]
        kinds = sherwood.torch.Embedding, sherwood.torch.EmbeddingBag
        self.model = Model(
            *(
                kind.from_pretrained(table, each, freeze=False)
                for kind, table, each in zip(kinds, self.tables, weights, strict=True)
            )
        )
        self.ddp = wrap(self.model, **options)
        self.group = reduction and client.join_group(
            name, size=RANKS, worker=RANK, reduction=reduction
        )
        self.sparse = sherwood.torch.SparseOptimizer(self.ddp, group=self.group)
        self.dense = torch.optim.SGD(self.ddp.parameters(), 0.1)

        self.one = Model(
            nn.Embedding.from_pretrained(weights[0], freeze=False),
            nn.EmbeddingBag.from_pretrained(weights[1], freeze=False),
        )
        self.weights = self.one.items.weight, self.one.seen.weight
        self.sparse_factor = RANKS if reduction == "sum" else 1
        self.references = (
            torch.optim.SGD(self.one.head.parameters(), 0.1),
            torch.optim.Adagrad(self.weights, 0.1, initial_accumulator_value=0.1)
            if optimizer == "Adagrad"
            else torch.optim.SGD(self.weights, 0.1),
        )

    def step_one_process(
        self, batches, max_norm=None, clip=nn.utils.clip_grad_norm_, divisor=RANKS
    ):
        (self.one(torch.cat(batches)) / divisor).backward()
        for weight in self.weights:
            weight.grad *= self.sparse_factor
        norm = max_norm and clip(self.one.parameters(), max_norm)
        step(*self.references)
        return norm

    def train_with_one_overflow(self, scaler, scales_sparse, zero_grad):
        """The rows' gradient overflows on one rank, and every rank must skip that step."""
        for number in range(6):
            scaler.scale(self.ddp(batch_of(RANK, number), (RANK, number) == (1, 2))).backward()
            scaler.step(self.dense)
            scaler.step(self.sparse) if scales_sparse(number) else self.sparse.step()
            scaler.update()
            zero_grad()
            if number != 2:
                self.step_one_process(batches_at(number))
        assert scaler.get_scale() == 65536 / 2

    def check(self):
        for table, weight in zip(self.tables, self.weights, strict=True):
            assert_near(torch.tensor(table.pull(range(ROWS))), weight)
        head = get_model_state_dict(self.ddp, options=StateDictOptions(full_state_dict=True))
        assert_near(head["head.weight"], self.one.head.weight)


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-6)


def step(*optimizers):
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def batches_at(number):
    return [batch_of(rank, number) for rank in range(RANKS)]


def run(jobs):
    """Those that the command line names, after the servers. Arguments follow colons."""
    dist.init_process_group("gloo")
    for given in sys.argv[2:]:
        name, *arguments = given.split(":")
        jobs[name](*arguments)
        dist.barrier()
        print(f"{given} passed\n", end="", flush=True)
    client.close()
    dist.destroy_process_group()
