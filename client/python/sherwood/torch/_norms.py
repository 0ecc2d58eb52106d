"""Norms of gradients, of which several may be for one key."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class KeyedRows(NamedTuple):
    keys: Tensor
    values: Tensor


def summed(terms: Sequence[KeyedRows]) -> KeyedRows:
    """With each key once."""
    keys, positions = torch.cat([term.keys for term in terms]).unique(return_inverse=True)
    values = torch.cat([term.values for term in terms])
    return KeyedRows(
        keys, values.new_zeros(len(keys), values.shape[1]).index_add_(0, positions, values)
    )


def norm_of(tensors: Iterable[Tensor], norm_type: float) -> Tensor:
    values = [t.coalesce().values() if t.is_sparse else t for t in tensors]
    return torch.nn.utils.get_total_norm([v for v in values if v.numel() > 0], norm_type)
