"""One table's part in a pull or a push."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Keys, Rows, Shape, as_counts, as_floats, as_keys, as_offsets, as_output
from ._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ._table import Table

Found = NDArray[np.bool_]

POOLINGS = {"sum": _native.Pooling.SUM, "mean": _native.Pooling.MEAN}

# The clock counts nanoseconds in 63 bits.
_LATEST_TIME = 9e9


@dataclass(frozen=True)
class Bags:
    """Groups a call's keys into bags, each with one row of output or of gradient.

    Bag i is `keys[offsets[i]:offsets[i + 1]]`, so the offsets start at 0 and end at the number of
    keys. An empty bag gives zeros. Only "sum" takes `weights`, one for each key.
    """

    offsets: ArrayLike
    mode: Literal["sum", "mean"] = "sum"
    weights: ArrayLike | None = None


@dataclass(frozen=True)
class PullBatch:
    """The arguments of `Table.pull`, for `Client.pull`."""

    table: Table
    keys: ArrayLike
    _: KW_ONLY
    bags: Bags | None = None
    out: Rows | None = None


@dataclass(frozen=True)
class PushBatch:
    """The arguments of `Table.push`, for `Client.push` and `Group.push`."""

    table: Table
    keys: ArrayLike
    gradients: ArrayLike
    _: KW_ONLY
    bags: Bags | None = None
    counts: ArrayLike | None = None
    lr: float | None = None
    event_time: datetime | float | None = None


PullBatches = Iterable["PullBatch | tuple[Table, ArrayLike]"]
PushBatches = Iterable["PushBatch | tuple[Table, ArrayLike, ArrayLike]"]


# The extension takes these three as plain tuples.
class NativeBags(NamedTuple):
    pooling: _native.Pooling
    offsets: NDArray[np.int64] | None
    weights: Rows | None


class NativePull(NamedTuple):
    table: _native.Table
    keys: Keys
    bags: NativeBags
    rows: Rows
    found: Found | None


class NativePush(NamedTuple):
    table: _native.Table
    keys: Keys
    bags: NativeBags
    gradients: Rows
    counts: NDArray[np.uint32] | None
    lr: float | None
    event_time_us: int | None


_NO_BAGS = NativeBags(_native.Pooling.NONE, None, None)
_Batch = TypeVar("_Batch", PullBatch, PushBatch)
_Array = TypeVar("_Array", bound="NDArray[Any] | None")


def native_pulls(batches: PullBatches, *, found: bool, copy: bool = False) -> list[NativePull]:
    pulls = []
    for batch in _each(batches, PullBatch, "(table, keys)"):
        keys = _own(as_keys(batch.keys), copy)
        bags, shape = _native_bags(batch, keys, copy)
        flags = np.empty(keys.shape, np.bool_) if found else None
        pulls.append(
            NativePull(batch.table._native, keys, bags, as_output(batch.out, shape), flags)
        )
    return pulls


def native_pushes(batches: PushBatches, *, copy: bool = False) -> list[NativePush]:
    pushes = []
    for batch in _each(batches, PushBatch, "(table, keys, gradients)"):
        keys = _own(as_keys(batch.keys), copy)
        bags, shape = _native_bags(batch, keys, copy)
        if batch.lr is not None and not isinstance(batch.lr, numbers.Real):
            raise InvalidArgumentError(f"lr must be a number, not {batch.lr!r}")
        pushes.append(
            NativePush(
                batch.table._native,
                keys,
                bags,
                _own(as_floats(batch.gradients, "gradients", shape), copy),
                None if batch.counts is None else _own(as_counts(batch.counts, keys.shape), copy),
                batch.lr,
                microseconds(batch.event_time),
            )
        )
    return pushes


def pull_mode(training: bool) -> _native.PullMode:
    return _native.PullMode.TRAINING if training else _native.PullMode.EVALUATION


def _each(batches: Iterable[Any], kind: type[_Batch], as_tuple: str) -> Iterable[_Batch]:
    from ._table import Table

    for batch in batches if isinstance(batches, Iterable) else [None]:
        if isinstance(batch, tuple) and len(batch) == len(kind.__match_args__):
            batch = kind(*batch)
        if not (isinstance(batch, kind) and isinstance(batch.table, Table)):
            raise InvalidArgumentError(f"batches must be a list of {kind.__name__} or {as_tuple}")
        yield batch


def _own(array: _Array, copy: bool) -> _Array:
    return array.copy() if copy and array is not None else array


def _native_bags(batch: PullBatch | PushBatch, keys: Keys, copy: bool) -> tuple[NativeBags, Shape]:
    """Also returns the shape of the batch's rows."""
    bags, dim = batch.bags, batch.table.dim
    if bags is None:
        return _NO_BAGS, (*keys.shape, dim)
    if not isinstance(bags, Bags):
        raise InvalidArgumentError(f"bags must be sherwood.Bags, not {type(bags).__name__}")
    if bags.mode not in POOLINGS:
        raise InvalidArgumentError(f"mode must be 'sum' or 'mean', not {bags.mode!r}")
    if keys.ndim != 1:
        raise InvalidArgumentError(f"keys in bags must have one dimension, not shape {keys.shape}")
    offsets = as_offsets(bags.offsets)
    weights = None if bags.weights is None else as_floats(bags.weights, "weights", keys.shape)
    native = NativeBags(POOLINGS[bags.mode], _own(offsets, copy), _own(weights, copy))
    return native, (max(len(offsets) - 1, 0), dim)


def microseconds(time: datetime | float | None) -> int | None:
    if time is None:
        return None
    seconds = time.timestamp() if isinstance(time, datetime) else time
    if not (isinstance(seconds, numbers.Real) and 0 < float(seconds) < _LATEST_TIME):
        raise InvalidArgumentError(
            f"event_time must be a datetime after 1970, or seconds since then, not {time!r}"
        )
    return round(float(seconds) * 1e6)
