"""Norms and totals of gradients, of which several may be for one key."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class KeyedRows(NamedTuple):
    keys: Tensor
    values: Tensor


ByTable = dict[str, KeyedRows]


def totals(terms: Iterable[tuple[str, KeyedRows]]) -> ByTable:
    """For each table, its keys once each and in order, with the sums of their rows."""
    by_table = defaultdict(list)
    for table, rows in terms:
        by_table[table].append(rows)
    return {table: _summed(rows) for table, rows in by_table.items()}


def _summed(terms: Sequence[KeyedRows]) -> KeyedRows:
    keys, positions = torch.cat([term.keys for term in terms]).unique(return_inverse=True)
    values = torch.cat([term.values for term in terms])
    return KeyedRows(
        keys, values.new_zeros(len(keys), values.shape[1]).index_add_(0, positions, values)
    )


def norm_of(tensors: Iterable[Tensor], norm_type: float) -> Tensor:
    values = [t.coalesce().values() if t.is_sparse else t for t in tensors]
    if not (values := [v for v in values if v.numel() > 0]):
        return torch.zeros((), device="cpu")
    return torch.nn.utils.get_total_norm(values, norm_type)
