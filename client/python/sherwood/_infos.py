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
    """The rows that pulls have found since the servers started, by where they were."""

    hot: int
    cold: int

    @property
    def rate(self) -> float | None:
        """The share that was in memory, or None if no row has been pulled."""
        return self.hot / total if (total := self.hot + self.cold) else None


@dataclass(frozen=True)
class TableInfo:
    config: TableConfig
    rows: int
    bytes: int
    missing_shards: int
    waiting_keys: int
    waiting_bytes: int
    evicted_rows: int
    cold_rows: int
    disk_bytes: int
    hits: Hits


@dataclass(frozen=True)
class Shrunk:
    removed_rows: int
    removed_waiting_keys: int


@dataclass(frozen=True)
class GroupInfo:
    name: str
    size: int
    reduction: Literal["mean", "sum"]
    generation: int
    step: int
    left: list[int]
    missing: list[int]
    broken: str


@dataclass(frozen=True)
class Redundancy:
    replicas: int
    lost: int
    exposed: int
    moving: int
    crowded: int


@dataclass(frozen=True)
class FollowerInfo:
    source: str
    ready: bool
    lag_s: float
    version: int
    checkpoint: str
    pinned: bool
    dtype: str
    trouble: str


@dataclass(frozen=True)
class SpillInfo:
    hot_rows: int
    cold_rows: int
    disk_bytes: int
    disk_limit_bytes: int
    hits: Hits
    disk_reads: int
    failed_reads: int
    written_bytes: int
    full: str
    trouble: str


@dataclass(frozen=True)
class ServerInfo:
    """The rest is set only if `error` is None."""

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
    """`base` is empty if the checkpoint has the whole table."""

    config: TableConfig
    rows: int
    base: str


@dataclass(frozen=True)
class CheckpointInfo:
    """One that is incomplete or damaged has only its `name` and an `error`."""

    name: str
    error: Error | None
    time: datetime
    bytes: int
    metadata: dict[str, str]
    tables: list[SavedTable]
