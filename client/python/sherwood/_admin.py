"""Administration."""

import dataclasses
from typing import Any

from . import _native
from ._connection import Connection
from ._errors import InvalidArgumentError
from ._infos import CheckpointInfo, GroupInfo, OnProgress, Shrunk, TableInfo
from ._settings import Dtype, Eviction, Initializer, Layout, Optimizer, TableConfig


class Admin:
    """Manages a cluster's tables, checkpoints and servers. Get one from `Client.admin`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list_tables(self) -> list[TableInfo]:
        """Returns every table's settings and size, in order of name."""
        return _native.list_tables(self._connection.native)

    def describe_table(self, name: str) -> TableInfo:
        """Returns one table's settings and size."""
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
        """Changes the settings that are given, either all of them or none.

        The optimizer's hyperparameters can change, but not its kind.
        """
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

        The copy has the table's settings, except for those that are given. A failure, or Ctrl-C,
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
        """Renames a table without moving any rows.

        Handles stay with the table, and their `name` stays the old one.
        """
        _native.rename_table(self._connection.native, name, new_name)

    def shrink_table(
        self, name: str, *, max_age_seconds: int = 0, min_count: int = 0, dry_run: bool = False
    ) -> Shrunk:
        """Removes old or rare rows, while training goes on.

        Args:
            max_age_seconds: Removes rows that were last written longer ago than this, on the
                table's clock. 0 turns this test off.
            min_count: Removes rows whose keys have occurred less often than this in pushes, but
                keeps rows that have only been assigned. 0 turns this test off.
            dry_run: Counts the rows, and removes none.
        """
        native = self._connection.native
        return _native.shrink_table(native, name, max_age_seconds, min_count, bool(dry_run))

    def drop_table(self, name: str) -> None:
        """Deletes a table and its rows."""
        _native.drop_table(self._connection.native, name)

    def list_checkpoints(self) -> list[CheckpointInfo]:
        """Returns every checkpoint in order of name. An incomplete one has an `error`."""
        return _native.list_checkpoints(self._connection.native)

    def read_attachment(self, name: str) -> bytes:
        """Returns the `attachment` that a checkpoint was saved with."""
        return _native.read_attachment(self._connection.native, name)

    def delete_checkpoint(self, name: str) -> None:
        """Deletes a checkpoint, unless it is pinned or is the base of an increment."""
        _native.delete_checkpoint(self._connection.native, name)

    def list_groups(self) -> list[GroupInfo]:
        """Returns the synchronous groups that still have workers, in order of name."""
        return _native.list_groups(self._connection.native)

    def drain(self, address: str, *, on_progress: OnProgress | None = None) -> None:
        """Moves a server's slots to the rest of its elastic cluster, so that it can be stopped.

        Progress is counted in slots.
        """
        _native.drain(self._connection.native, address, on_progress)

    def abandon(self, address: str) -> None:
        """Tells an elastic cluster that a server which is down will not return.

        Slots that were waiting for it, in case it had more writes than their other replicas, then
        go on without it.
        """
        _native.abandon(self._connection.native, address)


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
