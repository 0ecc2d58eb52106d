"""Tables in files, which need no server."""

import os
from collections.abc import Iterator
from typing import Literal, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._arrays import Keys, Rows, as_batch_size, as_keys, as_output
from ._calls import Bags, Found, bags_and_shape


class FrozenBatch(NamedTuple):
    """Some of a frozen table's rows, from `FrozenTable.scan`."""

    keys: Keys
    rows: Rows


class FrozenTable:
    """A read-only table in a file that `sherwood export` has written.

    It opens at once, and any number of threads and forked processes may use it. The file stays
    mapped while this object lives, and until then it may be removed or renamed over, but not
    written to. A call that meets damage raises `DataLossError`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._native = _native.FrozenTable(os.fsencode(path))
        self._name, self._dim, self._dtype, self._rows = self._native.describe()

    @property
    def name(self) -> str:
        """The name of the table that was exported."""
        return self._name

    @property
    def dim(self) -> int:
        return self._dim

    @property
    def dtype(self) -> Literal["float32", "float16", "bfloat16", "int8"]:
        """The type that the file holds weights in. Calls always return float32."""
        return self._dtype

    @overload
    def lookup(
        self,
        keys: ArrayLike,
        *,
        bags: Bags | None = None,
        out: Rows | None = None,
        return_found: Literal[False] = False,
    ) -> Rows: ...
    @overload
    def lookup(
        self,
        keys: ArrayLike,
        *,
        bags: Bags | None = None,
        out: Rows | None = None,
        return_found: Literal[True],
    ) -> tuple[Rows, Found]: ...
    def lookup(
        self,
        keys: ArrayLike,
        *,
        bags: Bags | None = None,
        out: Rows | None = None,
        return_found: bool = False,
    ) -> Rows | tuple[Rows, Found]:
        """Returns the keys' rows as `Table.pull` does, with zeros for a key that has none."""
        key_array = as_keys(keys)
        native_bags, shape = bags_and_shape(bags, key_array, self._dim, copy=False)
        rows = as_output(out, shape)
        found = np.empty(key_array.shape, np.bool_) if return_found else None
        self._native.lookup(key_array, *native_bags, rows, found)
        return rows if found is None else (rows, found)

    def scan(self, batch_size: int = 65536) -> Iterator[FrozenBatch]:
        """Yields every row, in no useful order. Only the last batch is short."""
        return self._batches(min(as_batch_size(batch_size), self._rows))

    def verify(self) -> None:
        """Reads and checks all of the file, so that no lookup finds damage later."""
        self._native.verify()

    def _batches(self, size: int) -> Iterator[FrozenBatch]:
        cursor = _native.FrozenCursor()
        while True:
            keys, rows = np.empty(size, np.uint64), np.empty((size, self._dim), np.float32)
            count = self._native.read(cursor, keys, rows)
            if count == 0:
                return
            yield FrozenBatch(keys[:count], rows[:count])

    def __len__(self) -> int:
        return self._rows

    def __contains__(self, key: int) -> bool:
        return bool(self.lookup(key, return_found=True)[1])

    def __iter__(self) -> Iterator[FrozenBatch]:
        return self.scan()

    def __repr__(self) -> str:
        return f"<sherwood.FrozenTable {self._name!r}, dim {self._dim}, {self._dtype}>"
