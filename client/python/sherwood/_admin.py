"""Administration."""

import dataclasses
from typing import Any

from . import _native
from ._connection import Connection
from ._errors import InvalidArgumentError
from ._infos import CheckpointInfo, GroupInfo, OnProgress, Shrunk, TableInfo
from ._settings import Dtype, Eviction, Initializer, Layout, Optimizer, TableConfig


class Admin:
    """From `Client.admin`. Its lists are in order of name."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list_tables(self) -> list[TableInfo]:
        return _native.list_tables(self._connection.native)

    def describe_table(self, name: str) -> TableInfo:
        return _native.describe_table(self._connection.native, name)

    def alter_table(
        self,
        name: str,
        *,
        optimizer: Optimizer | None = None,
        min_count: int | None = None,
        admit_probability: float | None = None,
        ttl_seconds: int | None = None,
        max_rows: int | None = None,
        eviction: Eviction | None = None,
        half_life_seconds: int | None = None,
        spill: bool | None = None,
    ) -> None:
        """Changes the settings that are given. The optimizer must stay of its kind."""
        changes = _given(
            optimizer=optimizer,
            min_count=min_count,
            admit_probability=admit_probability,
            ttl_seconds=ttl_seconds,
            max_rows=max_rows,
            eviction=eviction,
            half_life_seconds=half_life_seconds,
            spill=spill,
        )
        if not changes:
            raise InvalidArgumentError("there is nothing to alter: give a setting")
        config = _changed(self.describe_table(name).config, changes)
        retention = config if changes.keys() - {"optimizer", "spill"} else None
        _native.alter_table(self._connection.native, name, optimizer, retention, spill)

    def copy_table(
        self,
        name: str,
        new_name: str,
        *,
        dim: int | None = None,
        optimizer: Optimizer | None = None,
        initializer: Initializer | None = None,
        seed: int | None = None,
        layout: Layout | None = None,
        dtype: Dtype | None = None,
        min_count: int | None = None,
        admit_probability: float | None = None,
        ttl_seconds: int | None = None,
        max_rows: int | None = None,
        eviction: Eviction | None = None,
        half_life_seconds: int | None = None,
        spill: bool | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        """Has the servers copy a table, with its state and counts, while training goes on.

        The copy has the table's settings, but for those that are given. A failure, or Ctrl-C,
        leaves no copy. docs/tables.md says what each change of setting does to the rows.
        """
        changes = _given(
            dim=dim,
            optimizer=optimizer,
            initializer=initializer,
            seed=seed,
            layout=layout,
            dtype=dtype,
            min_count=min_count,
            admit_probability=admit_probability,
            ttl_seconds=ttl_seconds,
            max_rows=max_rows,
            eviction=eviction,
            half_life_seconds=half_life_seconds,
            spill=spill,
        )
        config = _changed(self.describe_table(name).config, changes | {"name": new_name})
        _native.copy_table(self._connection.native, name, config, on_progress)

    def rename_table(self, name: str, new_name: str) -> None:
        """Moves no rows. Handles stay with the table, and their `name` stays the old one."""
        _native.rename_table(self._connection.native, name, new_name)

    def shrink_table(
        self, name: str, *, max_age_seconds: int = 0, min_count: int = 0, dry_run: bool = False
    ) -> Shrunk:
        """Removes rows that are older or rarer than this, while training goes on. 0 is no test.

        A row that has only been assigned is never too rare. A `dry_run` only counts.
        """
        native = self._connection.native
        return _native.shrink_table(native, name, max_age_seconds, min_count, bool(dry_run))

    def drop_table(self, name: str) -> None:
        _native.drop_table(self._connection.native, name)

    def list_checkpoints(self) -> list[CheckpointInfo]:
        """With those that are incomplete, which have an `error`."""
        return _native.list_checkpoints(self._connection.native)

    def read_attachment(self, name: str) -> bytes:
        """What a checkpoint was saved with as its `attachment`."""
        return _native.read_attachment(self._connection.native, name)

    def delete_checkpoint(self, name: str) -> None:
        _native.delete_checkpoint(self._connection.native, name)

    def list_groups(self) -> list[GroupInfo]:
        return _native.list_groups(self._connection.native)

    def drain(self, address: str, *, on_progress: OnProgress | None = None) -> None:
        """Moves a server's slots to the rest of its elastic cluster. Progress is in slots."""
        _native.drain(self._connection.native, address, on_progress)


def _given(**settings: object) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _changed(config: TableConfig, changes: dict[str, Any]) -> TableConfig:
    eviction = changes.get("eviction")
    if eviction not in (None, "lfu"):
        changes = {"half_life_seconds": 0} | changes
    config = dataclasses.replace(config, **changes)
    if eviction == "none" and config.max_rows:
        raise InvalidArgumentError("eviction='none' needs max_rows=0")
    return config
