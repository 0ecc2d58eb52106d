"""One table's part in a pull or a push."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from ._arrays import Rows
from ._calls import Bags, NativePull, NativePush, native_pull, native_push
from ._errors import InvalidArgumentError
from ._table import BaseTable


@dataclass(frozen=True)
class PullBatch:
    """The arguments of `Table.pull`, for `Client.pull`."""

    table: BaseTable
    keys: ArrayLike
    _: KW_ONLY
    bags: Bags | None = None
    out: Rows | None = None


@dataclass(frozen=True)
class PushBatch:
    """The arguments of `Table.push`, for `Client.push` and `Group.push`."""

    table: BaseTable
    keys: ArrayLike
    gradients: ArrayLike
    _: KW_ONLY
    bags: Bags | None = None
    counts: ArrayLike | None = None
    lr: float | None = None
    event_time: datetime | float | None = None


PullBatches = Iterable[PullBatch | tuple[BaseTable, ArrayLike]]
PushBatches = Iterable[PushBatch | tuple[BaseTable, ArrayLike, ArrayLike]]

_Batch = TypeVar("_Batch", PullBatch, PushBatch)


def native_pulls(batches: PullBatches, *, found: bool, copy: bool = False) -> list[NativePull]:
    return [
        native_pull(
            batch.table._native,
            batch.table.dim,
            batch.keys,
            bags=batch.bags,
            out=batch.out,
            found=found,
            copy=copy,
        )
        for batch in _each(batches, PullBatch, "(table, keys)")
    ]


def native_pushes(batches: PushBatches, *, copy: bool = False) -> list[NativePush]:
    return [
        native_push(
            batch.table._native,
            batch.table.dim,
            batch.keys,
            batch.gradients,
            bags=batch.bags,
            counts=batch.counts,
            lr=batch.lr,
            event_time=batch.event_time,
            copy=copy,
        )
        for batch in _each(batches, PushBatch, "(table, keys, gradients)")
    ]


def _each(batches: Iterable[Any], kind: type[_Batch], as_tuple: str) -> Iterable[_Batch]:
    for batch in batches if isinstance(batches, Iterable) else [None]:
        if isinstance(batch, tuple) and len(batch) == len(kind.__match_args__):
            batch = kind(*batch)
        if not (isinstance(batch, kind) and isinstance(batch.table, BaseTable)):
            raise InvalidArgumentError(f"batches must be a list of {kind.__name__} or {as_tuple}")
        yield batch
