"""Administration."""

import dataclasses
from typing import Any

from . import _native
from ._connection import Connection
from ._errors import InvalidArgumentError
from ._infos import CheckpointInfo, GroupInfo, OnProgress, Shrunk, TableInfo
from ._settings import Eviction, Optimizer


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
    ) -> None:
        """Changes the settings that are given. The optimizer must stay of its kind."""
        given = {
            "optimizer": optimizer,
            "min_count": min_count,
            "admit_probability": admit_probability,
            "ttl_seconds": ttl_seconds,
            "max_rows": max_rows,
            "eviction": eviction,
            "half_life_seconds": half_life_seconds,
        }
        changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        if not changes:
            raise InvalidArgumentError("there is nothing to alter: give a setting")
        if eviction not in (None, "lfu"):
            changes.setdefault("half_life_seconds", 0)
        config = dataclasses.replace(self.describe_table(name).config, **changes)
        if eviction == "none" and config.max_rows:
            raise InvalidArgumentError("eviction='none' needs max_rows=0")
        retention = config if changes.keys() - {"optimizer"} else None
        _native.alter_table(self._connection.native, name, optimizer, retention)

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
