"""Run by torchrun. Each job is checked against one process that has all the ranks' data."""

import contextlib
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

import sherwood
import sherwood.torch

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
    def __init__(self, name, reduction="mean", optimizer="Adagrad", **ddp_options):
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
        self.ddp = DistributedDataParallel(self.model, **ddp_options)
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

    def step_one_process(self, batches, max_norm=None):
        (self.one(torch.cat(batches)) / RANKS).backward()
        for weight in self.weights:
            weight.grad *= self.sparse_factor
        norm = max_norm and nn.utils.clip_grad_norm_(self.one.parameters(), max_norm)
        step(*self.references)
        return norm

    def check(self):
        for table, weight in zip(self.tables, self.weights, strict=True):
            assert_near(torch.tensor(table.pull(range(ROWS))), weight)
        assert_near(self.model.head.weight, self.one.head.weight)


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-6)


def step(*optimizers):
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def batches_at(number):
    return [batch_of(rank, number) for rank in range(RANKS)]


def synchronous(optimizer):
    job = Job(f"synchronous-{optimizer}", optimizer=optimizer)
    for number in range(100):
        job.ddp(batch_of(RANK, number)).backward()
        step(job.dense, job.sparse)
        job.step_one_process(batches_at(number))
    job.check()


def synchronous_sgd():
    synchronous("SGD")


def synchronous_adagrad():
    synchronous("Adagrad")


def scaled(name, max_norm, **options):
    job = Job(name, **options)
    scaler = torch.amp.GradScaler("cpu")
    for number in range(20):
        overflowing = {4: 0, 9: RANKS - 1}.get(number)
        scaler.scale(job.ddp(batch_of(RANK, number), overflowing == RANK)).backward()
        if max_norm:
            scaler.unscale_(job.dense)
            scaler.unscale_(job.sparse)
            norm = sherwood.torch.clip_grad_norm_(job.ddp, max_norm)
        for optimizer in job.dense, job.sparse:
            scaler.step(optimizer)
            optimizer.zero_grad(set_to_none=number % 2 == 0)
        scaler.update()
        if overflowing is None:
            expected = job.step_one_process(batches_at(number), max_norm)
            if max_norm:
                assert_near(norm, expected)
    assert scaler.get_scale() == 65536 / 4
    job.check()


def scaled_and_clipped():
    scaled("clipped", 0.5)


def scaled_and_clipped_sums():
    scaled("sums", 0.5, reduction="sum")


def scaled_in_bucket_views():
    scaled("views", None, gradient_as_bucket_view=True)


def unequal_numbers_of_batches():
    """With accumulation, clipping and prefetch, and a different rank ending first each time."""
    job = Job("unequal")
    for epoch in range(RANKS):
        steps = [2 + 3 * ((rank + epoch) % RANKS) for rank in range(RANKS)]
        loader = [batch_of(RANK, number) for number in range(2 * steps[RANK])]
        with Join([job.ddp, job.sparse]):
            for number, batch in enumerate(
                sherwood.torch.prefetch(loader, job.model.requests, staleness=0)
            ):
                with contextlib.nullcontext() if number % 2 else job.ddp.no_sync():
                    job.ddp(batch).backward()
                if number % 2:
                    sherwood.torch.clip_grad_norm_(job.ddp, 0.5)
                    step(job.dense, job.sparse)
        for number in range(max(steps)):
            job.step_one_process(
                [
                    batch_of(rank, 2 * number + half)
                    for rank in range(RANKS)
                    if number < steps[rank]
                    for half in (0, 1)
                ],
                0.5,
            )
        job.check()


def gradients_left_over_at_a_join():
    """On one rank only. The last to end then gives the others its parameters."""
    job = Job("left-over")
    job.ddp.requires_grad_()
    with Join([job.ddp, job.sparse]):
        for number in range(1 + RANK):
            job.ddp(batch_of(RANK, number)).backward()
            if RANK > 0:
                job.model.zero_grad()
    job.check()


def leaving_under_ddps_own_join():
    job = Job("leaving")
    with Join([job.ddp, job.sparse]):
        pass
    with job.ddp.join():
        for number in range(3 + 4 * RANK):
            job.ddp(batch_of(RANK, number)).backward()
            step(job.dense, job.sparse)
        job.group.leave()
    for number in range(3 + 4 * (RANKS - 1)):
        job.step_one_process(
            [batch_of(rank, number) for rank in range(RANKS) if number < 3 + 4 * rank]
        )
    job.check()


def joining_in_the_wrong_order():
    job = Job("order")
    with (
        pytest.raises(sherwood.InvalidArgumentError, match="must come first"),
        Join([job.sparse, job.ddp]),
    ):
        job.sparse.step()


def asynchronous():
    """Each push is a step of its own, but one rank's overflow skips all of theirs."""
    table = client.create_table(
        "asynchronous", 1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0)
    )
    ddp = DistributedDataParallel(sherwood.torch.Embedding(table))
    sparse, scaler = sherwood.torch.SparseOptimizer(ddp), torch.amp.GradScaler("cpu")
    with ddp.join():
        for number in range(5 + 5 * RANK):
            loss = -ddp(torch.tensor([0])).sum()
            scaler.scale(loss * (1e38 if (RANK, number) == (0, 2) else 1)).backward()
            scaler.step(sparse)
            scaler.update()
    assert table.pull(0) == sum(4 + 5 * rank for rank in range(RANKS))


if __name__ == "__main__":
    dist.init_process_group("gloo")
    RANK, RANKS = dist.get_rank(), dist.get_world_size()
    with sherwood.connect(sys.argv[1]) as client:
        for name in sys.argv[2:]:
            globals()[name]()
            dist.barrier()
            print(f"{name} passed\n", end="", flush=True)
    dist.destroy_process_group()
