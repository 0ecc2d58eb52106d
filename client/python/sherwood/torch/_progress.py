"""Keeps dense weights from being paired, in silence, with rows that were trained further."""

from collections.abc import Sequence

from .. import _native
from .._client import Table
from .._errors import FailedPreconditionError


class Progress:
    """A module's count of steps, which goes into its `state_dict`."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        self._handles = [table._handle for table in tables]
        self._rows_at = 0
        self.dense_at = 0  # It differs from the rows' count after loading another step's state.
        self._restores: list[int] | None = None  # Each table's last, when `_rows_at` was set.

    def step(self) -> None:
        self._rows_at += 1
        self.dense_at += 1
        self._restores = _native.known_restores(self._handles)

    def load(self, steps: int) -> None:
        self.dense_at = steps
        if self._restores is None:
            self._rows_at = steps

    def keep_rows(self) -> None:
        self.dense_at = self._rows_at

    def note_restored(self) -> None:
        self._rows_at = self.dense_at
        self._restores = [_native.last_restore(table._native) for table in self._tables]

    def check(self) -> None:
        """Raises if the dense weights and the rows are from different steps.

        `load` cannot check this, since the rows may be restored after it, by another rank.
        """
        if self.dense_at == self._rows_at or self._restores is None:
            return
        for table, restore in zip(self._tables, self._restores, strict=True):
            if _native.last_restore(table._native) == restore:
                raise FailedPreconditionError(
                    f"the state_dict that was loaded is from step {self.dense_at}, but the rows of "
                    f"table {table.name!r} are on the servers, at step {self._rows_at}. Use "
                    "sherwood.torch.save and load, which keep both. To go on with these rows, "
                    "call sherwood.torch.keep_rows(model)"
                )
        self.note_restored()
