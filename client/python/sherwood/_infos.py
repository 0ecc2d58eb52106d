"""What administration reports. The C++ headers admin.h and checkpoint.h explain each field."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ._errors import Error
from ._settings import TableConfig

OnProgress = Callable[[int, int], object]
"""Called now and then with the bytes that are done, and an estimate of the total."""


@dataclass(frozen=True)
class Hits:
    """Counts the rows that pulls have found in memory (hot) and on disk (cold)."""

    hot: int
    cold: int

    @property
    def rate(self) -> float | None:
        """The share that was hot, or None if no row has been pulled since the servers started."""
        return self.hot / total if (total := self.hot + self.cold) else None


@dataclass(frozen=True)
class TableInfo:
    """A table's settings and size, added up over all shards."""

    config: TableConfig
    rows: int
    bytes: int
    """The memory that the rows and their maps take."""
    missing_shards: int
    """How many shards have lost the table, or lack it while it is being created or dropped."""
    waiting_keys: int
    """Keys that have no row, since they have yet to occur `min_count` times."""
    waiting_bytes: int
    evicted_rows: int
    cold_rows: int
    """The part of `rows` that has spilled to disk."""
    disk_bytes: int
    hits: Hits


@dataclass(frozen=True)
class Shrunk:
    """What `Admin.shrink_table` has removed."""

    removed_rows: int
    removed_waiting_keys: int


@dataclass(frozen=True)
class GroupInfo:
    """The state of a group of workers that train synchronously."""

    name: str
    size: int
    reduction: Literal["mean", "sum"]
    generation: int
    step: int
    left: list[int]
    """The workers that have left."""
    missing: list[int]
    """The workers that the step, or the join, is waiting for."""
    broken: str
    """Why the group is broken, or ""."""


@dataclass(frozen=True)
class Redundancy:
    """How well an elastic cluster's slots are replicated. A fixed cluster has 0 `replicas`."""

    replicas: int
    lost: int
    """Slots with no replica that is up and known to have every write."""
    exposed: int
    """Slots with some replicas, but too few."""
    moving: int
    crowded: int = 0
    """Slots whose replicas could be spread over more zones."""


@dataclass(frozen=True)
class FollowerInfo:
    """The state of a read-only server that follows a cluster or a folder of checkpoints."""

    source: str
    ready: bool
    lag_s: float
    """Seconds since the follower last had everything that its source had."""
    version: int
    checkpoint: str
    pinned: bool
    dtype: str
    trouble: str
    """Why it cannot catch up, or ""."""


@dataclass(frozen=True)
class SpillInfo:
    """Totals over a server's tables that spill to disk."""

    hot_rows: int
    cold_rows: int
    disk_bytes: int
    disk_limit_bytes: int
    hits: Hits
    disk_reads: int
    failed_reads: int
    written_bytes: int
    full: str
    """Why the tables cannot grow, or ""."""
    trouble: str
    """Why rows cannot be spilled, or ""."""


@dataclass(frozen=True)
class ServerInfo:
    """One server's report on itself. If it has an `error`, only the `address` means anything."""

    address: str
    error: Error | None
    version: str
    shard: int
    shards: int
    slots: int
    uptime_s: int
    tables: int
    rows: int
    row_memory_bytes: int
    resident_bytes: int
    memory_limit_bytes: int
    memory_full: bool
    time: datetime
    pulled_keys: int
    written_keys: int
    errors: int
    copies: int
    draining: bool
    lacks_etcd: bool
    zone: str
    is_outside: bool
    etcd_trouble: str
    lease_trouble: str
    redundancy: Redundancy
    follower: FollowerInfo | None
    spill: SpillInfo | None


@dataclass(frozen=True)
class SavedTable:
    """One table in a checkpoint."""

    config: TableConfig
    rows: int
    base: str
    """The checkpoint that this one is an increment on, or "" if it has the table in full."""


@dataclass(frozen=True)
class CheckpointInfo:
    """Describes a checkpoint. An incomplete or damaged one has only a `name` and an `error`."""

    name: str
    error: Error | None
    time: datetime
    bytes: int
    metadata: dict[str, str]
    tables: list[SavedTable]
