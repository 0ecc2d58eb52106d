"""Norms and totals of gradients, of which several may be for one key."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._lookup import Sum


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


def by_table(sums: Iterable[Sum]) -> ByTable:
    """Returns the totals of the sums for each table, on the host."""
    return totals(
        (rows.table, KeyedRows(rows.keys, rows.values))
        for each in sums
        for rows in Sum(each.keys, each.data.cpu()).by_table()
    )


def change_totals(
    sums: Sequence[Sum],
    change: Callable[[Tensor], object],
    over_ranks: Callable[[ByTable], tuple[ByTable, float]] | None = None,
) -> None:
    """Has `change` alter the sums' total in place, as one flat tensor, and shares the result out.

    `over_ranks` adds the other ranks' terms, and says what the total is to be multiplied by.
    """
    if over_ranks is None and len(sums) == 1:
        change(sums[0].values)
        return
    # A further column counts the terms that will be pushed, which then get equal parts.
    on_host = [Sum(each.keys, each.data.cpu()) for each in sums]
    terms = [rows for each in on_host for rows in each.by_table()]
    whole = totals(
        (table, KeyedRows(keys, torch.cat([values, (counts != 0)[:, None]], dim=1)))
        for table, keys, values, counts in terms
    )
    whole, share = (whole, 1.0) if over_ranks is None else over_ranks(whole)
    if not terms:
        return
    before = [rows.values[:, :-1] for rows in whole.values()]
    change(flat := torch.cat([each.flatten() for each in before]) * share)
    for each, after in zip(before, flat.split([each.numel() for each in before]), strict=True):
        each.copy_(after.view_as(each))
    for table, keys, values, counts in terms:
        rows = whole[table].values[torch.searchsorted(whole[table].keys, keys)]
        values.copy_((rows[:, :-1] / (rows[:, -1:] * share)).where((counts != 0)[:, None], 0))
    for own, copy in zip(sums, on_host, strict=True):
        own.data.copy_(copy.data)


def _summed(terms: Sequence[KeyedRows]) -> KeyedRows:
    keys, positions = torch.cat([term.keys for term in terms]).unique(return_inverse=True)
    values = torch.cat([term.values for term in terms])
    return KeyedRows(
        keys, values.new_zeros(len(keys), values.shape[1]).index_add_(0, positions, values)
    )


def stored_values(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Returns the values of dense and sparse tensors alike, and leaves out empty tensors."""
    values = [t.coalesce().values() if t.is_sparse else t for t in tensors]
    return [v for v in values if v.numel() > 0]


def norm_of(tensors: Iterable[Tensor], norm_type: float) -> Tensor:
    if not (values := stored_values(tensors)):
        return torch.zeros((), device="cpu")
    return torch.nn.utils.get_total_norm(values, norm_type)
