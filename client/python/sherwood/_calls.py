"""Checks the arguments of a pull or a push, and makes the extension's call of them."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Keys, Rows, Shape, as_counts, as_floats, as_keys, as_offsets, as_output
from ._errors import InvalidArgumentError
from ._receipt import Receipt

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
_Array = TypeVar("_Array", bound="NDArray[Any] | None")


def native_pull(
    table: _native.Table,
    dim: int,
    keys: ArrayLike,
    *,
    bags: Bags | None,
    out: Rows | None,
    found: bool,
    copy: bool,
) -> NativePull:
    key_array = _own(as_keys(keys), copy)
    native_bags, shape = bags_and_shape(bags, key_array, dim, copy)
    flags = np.empty(key_array.shape, np.bool_) if found else None
    return NativePull(table, key_array, native_bags, as_output(out, shape), flags)


def native_push(
    table: _native.Table,
    dim: int,
    keys: ArrayLike,
    gradients: ArrayLike,
    *,
    bags: Bags | None,
    counts: ArrayLike | None,
    lr: float | None,
    event_time: datetime | float | None,
    copy: bool,
) -> NativePush:
    key_array = _own(as_keys(keys), copy)
    native_bags, shape = bags_and_shape(bags, key_array, dim, copy)
    if lr is not None and not isinstance(lr, numbers.Real):
        raise InvalidArgumentError(f"lr must be a number, not {lr!r}")
    return NativePush(
        table,
        key_array,
        native_bags,
        _own(as_floats(gradients, "gradients", shape), copy),
        None if counts is None else _own(as_counts(counts, key_array.shape), copy),
        lr,
        microseconds(event_time),
    )


def pull_call(
    client: _native.Client, pulls: list[NativePull], training: bool
) -> Callable[[], list[Any]]:
    """Makes a call that returns each pull's rows, with its found flags if it has them."""

    def call() -> list[Any]:
        client.pull(pulls, pull_mode(training))
        return [pull.rows if pull.found is None else (pull.rows, pull.found) for pull in pulls]

    return call


def push_call(
    target: _native.Client | _native.Group, pushes: list[NativePush]
) -> Callable[[], Receipt]:
    return lambda: write(lambda receipt: target.push(pushes, receipt))


def write(call: Callable[[_native.Receipt], None]) -> Receipt:
    """Makes a write that fills a new receipt."""
    native = _native.Receipt()
    return Receipt(native)._write(lambda: call(native))


def pull_mode(training: bool) -> _native.PullMode:
    return _native.PullMode.TRAINING if training else _native.PullMode.EVALUATION


def _own(array: _Array, copy: bool) -> _Array:
    return array.copy() if copy and array is not None else array


def bags_and_shape(bags: Bags | None, keys: Keys, dim: int, copy: bool) -> tuple[NativeBags, Shape]:
    """Checks the bags, and returns their native form and the shape of the batch's rows."""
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
