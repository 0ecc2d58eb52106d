"""Sherwood's modules beside their namesakes, with the same weights."""

import torch

import sherwood.torch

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
