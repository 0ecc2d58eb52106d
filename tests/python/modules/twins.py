"""Sherwood's modules beside their namesakes, with the same weights."""

import torch
from torch import nn

import sherwood.torch
from sherwood.torch import SparseOptimizer

ROWS, DIM = 30, 4


def twins(table, kind="Embedding", **options):
    weights = torch.randn(ROWS, table.dim)
    ours = getattr(sherwood.torch, kind).from_pretrained(table, weights, freeze=False, **options)
    return ours, getattr(torch.nn, kind).from_pretrained(weights, freeze=False, **options)


def rows_of(table):
    return torch.tensor(table.pull(range(ROWS)))


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def keys(*shape):
    return torch.randint(ROWS, shape)


class Pair:
    """Two models with the same weights, ours with a dense and a sparse optimizer."""

    def __init__(self, table, kind="Embedding", **options):
        self.table = table
        self.ours, self.theirs = (
            nn.Sequential(module, nn.Linear(DIM, 1)) for module in twins(table, kind, **options)
        )
        self.ours[1].load_state_dict(self.theirs[1].state_dict())
        self.reference = torch.optim.Adagrad(
            self.theirs.parameters(), 0.1, initial_accumulator_value=0.1
        )
        self.use(self.ours)

    def use(self, ours):
        self.ours, self.models = ours, (ours, self.theirs)
        self.sparse = SparseOptimizer(ours)
        self.dense = torch.optim.Adagrad(ours.parameters(), 0.1, initial_accumulator_value=0.1)
        self.optimizers = self.dense, self.sparse, self.reference

    def backward(self, **options):
        batch = keys(6, 3)
        losses = [(model(batch) - 1).square().mean() for model in self.models]
        for loss in losses:
            loss.backward(**options)
        return losses

    def step(self):
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def check(self):
        assert_near(rows_of(self.table), self.theirs[0].weight)
        assert_near(self.ours[1].weight, self.theirs[1].weight)


def ragged(last=False):
    """Eight bags, some of them empty."""
    offsets = torch.randint(4, (8,)).cumsum(0)
    offsets = torch.cat([offsets.new_zeros(1), offsets])
    return keys(int(offsets[-1])), offsets if last else offsets[:-1]
