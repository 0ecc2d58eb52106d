"""The calls on one table."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple, NoReturn, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Keys, Rows, as_batch_size, as_floats, as_keys
from ._background import Pending
from ._calls import Bags, Found, native_pull, native_push, pull_call, push_call, write
from ._connection import Connection
from ._inspect import Inspection, Sample, inspect_table
from ._receipt import Receipt
from ._settings import TableConfig
from ._stream import Page, in_batches


class ScanBatch(NamedTuple):
    """Some of a table's rows, from `Table.scan`."""

    keys: Keys
    rows: Rows
    counts: NDArray[np.uint32]
    """How often each key had occurred in pushes at its last write, up to 65,535."""


class BaseTable:
    """All of `Table` but its `client`, so that batches and groups need not know of clients."""

    def __init__(self, connection: Connection, native: _native.Table) -> None:
        self._connection = connection
        self._handle = native
        self._config = native.config()

    @property
    def config(self) -> TableConfig:
        """The table's settings, as they were when this handle was made."""
        return self._config

    @property
    def name(self) -> str:
        return self._config.name

    @property
    def dim(self) -> int:
        return self._config.dim

    @overload
    def pull(
        self,
        keys: ArrayLike,
        *,
        training: bool = True,
        bags: Bags | None = None,
        out: Rows | None = None,
        return_found: Literal[False] = False,
    ) -> Rows: ...
    @overload
    def pull(
        self,
        keys: ArrayLike,
        *,
        training: bool = True,
        bags: Bags | None = None,
        out: Rows | None = None,
        return_found: Literal[True],
    ) -> tuple[Rows, Found]: ...
    def pull(
        self,
        keys: ArrayLike,
        *,
        training: bool = True,
        bags: Bags | None = None,
        out: Rows | None = None,
        return_found: bool = False,
    ) -> Rows | tuple[Rows, Found]:
        """Returns the keys' rows as float32. It never creates a row.

        Args:
            training: If this is true, a key with no row reads as its initial value. Otherwise it
                reads as zeros.
            bags: Pools the keys' rows, and returns one row for each bag.
            out: An array to write the rows to.
            return_found: Also returns whether each key has a row.
        """
        pull = native_pull(
            self._native, self.dim, keys, bags=bags, out=out, found=return_found, copy=False
        )
        call = pull_call(self._connection.native, [pull], training)
        result: Rows | tuple[Rows, Found] = call()[0]
        return result

    def pull_async(
        self,
        keys: ArrayLike,
        *,
        training: bool = True,
        bags: Bags | None = None,
        out: Rows | None = None,
    ) -> Pending[Rows]:
        """Copies the input, and starts a `pull`."""
        pull = native_pull(self._native, self.dim, keys, bags=bags, out=out, found=False, copy=True)
        call = pull_call(self._connection.native, [pull], training)
        return self._connection.background.start(lambda: call()[0])

    def push(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        bags: Bags | None = None,
        counts: ArrayLike | None = None,
        lr: float | None = None,
        event_time: datetime | float | None = None,
    ) -> Receipt:
        """Sums the gradients of equal keys, and takes one optimizer step for each, exactly once.

        If a sum is not finite, nothing is sent.

        Args:
            bags: The bags that the pull had. The gradients are then those of the pooled rows.
            counts: How often each key occurred, if you have removed duplicates.
            lr: Replaces the table's learning rate for this step.
            event_time: When the batch's events happened. The table's clock then follows this in
                place of the time of day.
        """
        push = native_push(
            self._native,
            self.dim,
            keys,
            gradients,
            bags=bags,
            counts=counts,
            lr=lr,
            event_time=event_time,
            copy=False,
        )
        return push_call(self._connection.native, [push])()

    def push_async(
        self,
        keys: ArrayLike,
        gradients: ArrayLike,
        *,
        bags: Bags | None = None,
        counts: ArrayLike | None = None,
        lr: float | None = None,
        event_time: datetime | float | None = None,
    ) -> Pending[Receipt]:
        """Copies the input, and starts a `push`."""
        push = native_push(
            self._native,
            self.dim,
            keys,
            gradients,
            bags=bags,
            counts=counts,
            lr=lr,
            event_time=event_time,
            copy=True,
        )
        call = push_call(self._connection.native, [push])
        return self._connection.background.start(call, write=True)

    def assign(self, keys: ArrayLike, rows: ArrayLike) -> Receipt:
        """Sets weights and resets optimizer state. If a key is repeated, its last row wins."""
        key_array = as_keys(keys)
        row_array = as_floats(rows, "rows", (*key_array.shape, self.dim))
        return write(lambda receipt: self._native.assign(key_array, row_array, receipt))

    def erase(self, keys: ArrayLike) -> Receipt:
        """Removes the keys' rows. A key that has none is ignored."""
        key_array = as_keys(keys)
        return write(lambda receipt: self._native.erase(key_array, receipt))

    def size(self) -> int:
        """Returns the number of rows."""
        return self._native.size()

    def scan(self, batch_size: int = 65536) -> Iterator[ScanBatch]:
        """Yields every row, in no useful order. Only the last batch is short.

        Writes may go on: a key that is present throughout appears exactly once.
        """
        batches = in_batches(self._pages(), as_batch_size(batch_size))
        return (ScanBatch(**batch) for batch in batches)

    def inspect(self, *, sample: Sample = None, top: int = 10) -> Inspection:
        """Reports on the table's counts, ages, norms, hottest keys, dead rows and rank.

        Writes may go on meanwhile.

        Args:
            sample: About how many rows to read, or "all". The default is 200,000.
            top: How many of the hottest keys to list.
        """
        servers, name = self._native.locate()
        return inspect_table(servers, self._connection.options, name, sample, top)

    def __contains__(self, key: int) -> bool:
        return bool(self.pull(key, training=False, return_found=True)[1])

    def __iter__(self) -> Iterator[ScanBatch]:
        return self.scan()

    def __repr__(self) -> str:
        return f"<sherwood.Table {self.name!r}, dim {self.dim}>"

    def __reduce__(self) -> NoReturn:
        self._connection.__reduce__()

    @property
    def _native(self) -> _native.Table:
        self._connection.check_open()
        return self._handle

    def _pages(self) -> Iterator[Page]:
        scan = _native.Scan(self._native)
        while True:
            self._connection.check_open()
            keys, rows, counts = scan.next()
            if len(keys) == 0:
                return
            yield {"keys": keys, "rows": rows.reshape(-1, self.dim), "counts": counts}
