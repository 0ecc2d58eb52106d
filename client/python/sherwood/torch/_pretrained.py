"""Fills a table with pretrained rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .._arrays import Rows, as_floats, as_keys
from .._client import Table
from .._errors import FailedPreconditionError, InvalidArgumentError

_FLOATS_AT_ONCE = 1 << 22


class Pretrained:
    """The row for the key `padding` is kept apart, since that key never gets one in the table."""

    def __init__(
        self, table: Table, embeddings: Any, keys: Tensor | ArrayLike | None, padding: int | None
    ) -> None:
        rows = embeddings.detach() if isinstance(embeddings, Tensor) else np.asarray(embeddings)
        if rows.ndim != 2 or rows.shape[1] != table.dim:
            raise InvalidArgumentError(
                f"embeddings must have shape (rows, {table.dim}), not {tuple(rows.shape)}"
            )
        keys = keys.cpu() if isinstance(keys, Tensor) else keys
        self._keys = as_keys(np.arange(len(rows)) if keys is None else keys).view(np.int64)
        if self._keys.shape != (len(rows),):
            raise InvalidArgumentError(
                f"keys must have shape ({len(rows)},), not {self._keys.shape}"
            )
        self._table, self._rows, self._padding = table, rows, padding
        self._may_repeat = keys is not None

    def padding_row(self) -> Tensor | None:
        for position in np.flatnonzero(self._keys == self._padding)[-1:]:
            return torch.tensor(self._floats(position, position + 1)[0], device="cpu")
        return None

    def write(self, overwrite: bool) -> None:
        for keys, rows in self._batches():
            found = False if overwrite else self._pull(keys)[1]
            missing = np.broadcast_to(np.logical_not(found), keys.shape)
            self._table.assign(keys[missing], rows[missing])

    def check_can_be_frozen(self, overwrite: bool) -> None:
        """Raises unless, after `write`, every lookup would give the rows that were given."""
        name = self._table.name
        config = self._table.client.admin.describe_table(name).config
        if config.ttl_seconds or config.eviction != "none":
            raise FailedPreconditionError(
                f"table {name!r} expires or evicts rows, so frozen ones would be lost: give them a "
                "table with no ttl_seconds, max_rows or eviction"
            )
        if self._may_repeat:
            keys, counts = np.unique(self._keys, return_counts=True)
            for key in keys[counts > 1][:1]:
                raise InvalidArgumentError(f"the key {key} is given more than one row")
        for keys, rows in () if overwrite else self._batches():
            stored, found = self._pull(keys)
            expected = torch.tensor(rows, device="cpu")
            for dtype in config.dtype, self._table._connection.options.wire_dtype:
                expected = expected.to(getattr(torch, dtype)).float()
            for key in keys[found & (stored != expected.numpy()).any(axis=1)][:1]:
                raise FailedPreconditionError(
                    f"table {name!r} already has another row for the key {key}, so the frozen "
                    "embeddings would not be the ones given. Pass overwrite=True to replace its "
                    "rows. To keep them, pass freeze=False and then call requires_grad_(False)"
                )

    def _pull(self, keys: NDArray[np.int64]) -> tuple[Rows, NDArray[np.bool_]]:
        return self._table.pull(keys, training=False, return_found=True)

    def _floats(self, start: int, end: int) -> Rows:
        rows = self._rows[start:end]
        values = rows.float().cpu().numpy() if isinstance(rows, Tensor) else rows
        return as_floats(values, "embeddings", values.shape)

    def _batches(self) -> Iterator[tuple[NDArray[np.int64], Rows]]:
        step = _FLOATS_AT_ONCE // self._table.dim
        for start in range(0, len(self._keys), step):
            keys = self._keys[start : start + step]
            kept = keys != self._padding
            yield keys[kept], self._floats(start, start + step)[kept]
