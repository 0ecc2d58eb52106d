"""The client of a cluster, and the tables that it opens."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NoReturn, overload

from . import _native
from ._admin import Admin
from ._arrays import Rows
from ._background import Pending
from ._batches import PullBatches, PushBatches, native_pulls, native_pushes
from ._calls import Found, pull_call, push_call
from ._connection import Connection
from ._group import Group
from ._infos import CheckpointInfo, OnProgress, ServerInfo
from ._receipt import Receipt
from ._settings import (
    SGD,
    ClientOptions,
    Credentials,
    Dtype,
    Eviction,
    GroupOptions,
    Initializer,
    Layout,
    Optimizer,
    TableConfig,
    Transport,
    Uniform,
)
from ._table import BaseTable

_SGD = SGD()
_UNIFORM = Uniform()


def connect(
    servers: str | Sequence[str],
    *,
    timeout: float = 60,
    max_async_calls: int = 4,
    accept_data_loss: bool = False,
    credentials: Credentials | None = None,
    wire_dtype: Dtype = "float32",
    gradient_dtype: Dtype = "float32",
    transport: Transport | None = None,
    pool_on_servers: bool = False,
) -> Client:
    """Connects to a cluster, and returns a client of it.

    Args:
        servers: Every shard's address, in any order, as in "a:7440,b:7440". For an elastic cluster,
            any of its servers will do. A list of followers may have several for a shard.
        timeout: The time limit in seconds for connecting, and for each call. Until it passes, the
            client retries.
        max_async_calls: How many asynchronous calls run at once. Starting one more blocks.
        accept_data_loss: Carries on when a server has lost rows, instead of raising
            `DataLossError`. The lost rows start again from their initial values.
        credentials: The files for TLS and tokens. By default they come from SHERWOOD_TLS_CA,
            SHERWOOD_TOKEN_FILE and so on.
        wire_dtype: The type that pulled rows travel in. They always arrive as float32.
        gradient_dtype: The type that pushed gradients travel in. Each key's gradients are summed in
            float32 first.
        transport: "auto" uses shared memory for servers on this host, and "grpc" never does. By
            default it comes from SHERWOOD_TRANSPORT, or else is "auto".
        pool_on_servers: Has the servers add up the bags of pulls. The last bits of a result then
            depend on the number of shards.
    """
    options = ClientOptions(
        timeout,
        max_async_calls,
        accept_data_loss,
        credentials,
        wire_dtype,
        gradient_dtype,
        transport,
        pool_on_servers,
    )
    return Client(joined_servers(servers), options)


def describe_servers(
    servers: str | Sequence[str], *, timeout: float = 60, credentials: Credentials | None = None
) -> list[ServerInfo]:
    """Asks each server about itself. Unlike connecting, it works when some are down."""
    return _native.describe_servers(
        joined_servers(servers), ClientOptions(timeout, credentials=credentials)
    )


class PendingSave:
    """A save that has begun."""

    def __init__(self, native: _native.PendingSave) -> None:
        self._native = native

    def wait(self, on_progress: OnProgress | None = None) -> CheckpointInfo:
        """Returns once the checkpoint is durable. A failure, or Ctrl-C, cancels the save."""
        return self._native.wait(on_progress)


class Table(BaseTable):
    """A handle on a table of embeddings, from `Client.create_table` or `Client.table`.

    Keys are integers of any type and shape, and may repeat. Rows and gradients have the keys' shape
    followed by `dim`, or with `bags` they have one row for each bag. A table is thread-safe.
    """

    def __init__(self, client: Client, native: _native.Table) -> None:
        super().__init__(client._connection, native)
        self._client = client

    @property
    def client(self) -> Client:
        """The client that opened this table."""
        return self._client


class Client:
    """A connection to a cluster, from `connect` or `local`.

    It is thread-safe, and closes itself at the end of a `with` block. Once a process has connected,
    its forked children cannot use Sherwood: their calls fail at once.
    """

    def __init__(self, servers: str, options: ClientOptions) -> None:
        self._servers = servers
        self._connection = Connection(servers, options)

    @property
    def servers(self) -> str:
        """The servers' addresses, in the form that `connect` takes."""
        return self._servers

    @property
    def admin(self) -> Admin:
        """The calls that manage tables, checkpoints and servers."""
        return Admin(self._connection)

    def create_table(
        self,
        name: str,
        dim: int,
        *,
        optimizer: Optimizer = _SGD,
        initializer: Initializer = _UNIFORM,
        seed: int | None = None,
        layout: Layout = "auto",
        dtype: Dtype = "float32",
        min_count: int = 1,
        admit_probability: float = 1,
        ttl_seconds: int = 0,
        max_rows: int = 0,
        eviction: Eviction = "none",
        half_life_seconds: int = 0,
        spill: bool = False,
        exist_ok: bool = True,
    ) -> Table:
        """Creates a table, or opens it if it exists with the same settings.

        If the settings differ, this raises `AlreadyExistsError` and names them. A setting that has
        been altered is not compared, and keeps its altered value. docs/tables.md and
        docs/retention.md explain the settings in full.

        Args:
            dim: The number of weights in a row.
            optimizer: The optimizer that the servers apply to pushed gradients.
            initializer: Gives a row its first weights.
            seed: Seeds the initializer. By default it is a hash of the name.
            layout: How the servers lay out rows. It affects only speed and memory.
            dtype: The type of the stored weights.
            min_count: A key gets a row once it has occurred this often in pushes.
            admit_probability: Instead of `min_count`, the chance that each occurrence of a key gets
                it a row.
            ttl_seconds: A row expires this long after its last write. 0 means never.
            max_rows: The most rows over all servers. 0 means no limit.
            eviction: Which rows are evicted at `max_rows`, where the default is "lru", or at a
                server's memory limit.
            half_life_seconds: How fast counts decay, for "lfu". 0 means an hour.
            spill: Keeps the rows that do not fit in memory on the servers' disks.
            exist_ok: If this is false, the table must be new.
        """
        config = TableConfig(
            name,
            dim,
            optimizer,
            initializer,
            seed,
            layout,
            dtype,
            min_count,
            admit_probability,
            ttl_seconds,
            max_rows,
            eviction,
            half_life_seconds,
            spill,
        )
        return Table(self, self._native.create_table(config, bool(exist_ok)))

    def table(self, name: str) -> Table:
        """Opens a table that exists."""
        return Table(self, self._native.open_table(name))

    @overload
    def pull(
        self, batches: PullBatches, *, training: bool = True, return_found: Literal[False] = False
    ) -> list[Rows]: ...
    @overload
    def pull(
        self, batches: PullBatches, *, training: bool = True, return_found: Literal[True]
    ) -> list[tuple[Rows, Found]]: ...
    def pull(
        self, batches: PullBatches, *, training: bool = True, return_found: bool = False
    ) -> list[Any]:
        """Does `Table.pull` for many tables in one round trip. A batch may be `(table, keys)`."""
        return self._pull(batches, training, return_found)()

    def push(self, batches: PushBatches) -> Receipt:
        """Does `Table.push` for many tables in one round trip.

        A batch may be `(table, keys, gradients)`. Batches may share a table, and a key then takes
        one step over all of them.
        """
        return self._push(batches)()

    def pull_async(self, batches: PullBatches, *, training: bool = True) -> Pending[list[Rows]]:
        """Copies the input, and starts a pull. Calls in flight run in no fixed order."""
        return self._connection.background.start(
            self._pull(batches, training, found=False, copy=True)
        )

    def push_async(self, batches: PushBatches) -> Pending[Receipt]:
        """Copies the input, and starts a push. Only `wait` and `flush` report its failure."""
        return self._connection.background.start(self._push(batches, copy=True), write=True)

    def flush(self) -> None:
        """Waits for the calls in flight.

        It raises the failure of a push that nobody has waited for. If several have failed, each
        later flush raises the next.
        """
        self._connection.flush()

    def join_group(
        self, name: str, *, size: int, worker: int, reduction: Literal["mean", "sum"] = "mean"
    ) -> Group:
        """Joins a group of `size` workers, numbered from 0, for synchronous training.

        It waits until all the workers have called this. Each step then applies the "mean" or the
        "sum" of their gradients.
        """
        return Group(self._connection, GroupOptions(name, size, worker, reduction))

    def begin_save(
        self,
        name: str,
        *,
        tables: Sequence[str] | None = None,
        incremental: bool = False,
        base: str | None = None,
        job: str | None = None,
        metadata: Mapping[str, str] | None = None,
        overwrite: bool = False,
        attachment: bytes = b"",
    ) -> PendingSave:
        """Flushes, and starts a checkpoint of every write that has been acknowledged to any client.

        Training may go on while the servers write it.

        Args:
            tables: The tables to save. By default all are saved.
            incremental: Saves only the changes since this job's last save.
            base: Saves only the changes since the checkpoint of this name.
            job: Names the job whose chain of increments the save belongs to. By default each client
                is a job of its own.
            metadata: Strings to keep with the checkpoint, such as the step.
            overwrite: Replaces a checkpoint of the same name, which stays intact until the new one
                is complete.
            attachment: Bytes to keep with the checkpoint, for `admin.read_attachment`.
        """
        self.flush()
        entries = dict(metadata) if isinstance(metadata, Mapping) else metadata or {}
        return PendingSave(
            _native.begin_save(
                self._native,
                name,
                tables,
                bool(incremental),
                entries,
                bool(overwrite),
                attachment,
                "" if base is None else base,
                "" if job is None else job,
            )
        )

    def save(
        self,
        name: str,
        *,
        tables: Sequence[str] | None = None,
        incremental: bool = False,
        base: str | None = None,
        job: str | None = None,
        metadata: Mapping[str, str] | None = None,
        overwrite: bool = False,
        attachment: bytes = b"",
        on_progress: OnProgress | None = None,
    ) -> CheckpointInfo:
        """Saves a checkpoint, and waits until it is durable. `begin_save` explains the options."""
        return self.begin_save(
            name,
            tables=tables,
            incremental=incremental,
            base=base,
            job=job,
            metadata=metadata,
            overwrite=overwrite,
            attachment=attachment,
        ).wait(on_progress)

    def restore(
        self,
        name: str,
        *,
        tables: Sequence[str] | None = None,
        weights_only: bool = False,
        live: bool = False,
        new_names: Mapping[str, str] | None = None,
        on_progress: OnProgress | None = None,
    ) -> CheckpointInfo:
        """Replaces tables with those in a checkpoint, and leaves other tables alone.

        Handles go on working.

        Args:
            tables: The tables to restore. By default all are restored, but a client that has opened
                some tables is then refused if that would roll back writes to the others.
            weights_only: Leaves optimizer state out.
            live: Updates existing tables row by row, while pulls go on.
            new_names: Restores tables under other names, as in `{"items": "items_old"}`. These
                count as listed in `tables`.
        """
        self._connection.background.drain()
        names = dict(new_names) if isinstance(new_names, Mapping) else new_names or {}
        return _native.restore(
            self._native, name, tables, bool(weights_only), bool(live), names, on_progress
        )

    def close(self) -> None:
        """Flushes, and stops the servers if `local` started them. Later calls fail."""
        self._connection.close(self.flush)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        background = self._connection.background
        if kind is KeyboardInterrupt:
            background.patience.end()
        self._connection.close(background.drain if kind is KeyboardInterrupt else self.flush)

    def __repr__(self) -> str:
        return f"<sherwood.Client of {self._servers}>"

    def __reduce__(self) -> NoReturn:
        self._connection.__reduce__()

    @property
    def _native(self) -> _native.Client:
        return self._connection.native

    # These two check their input at once, and return the call to make.

    def _pull(
        self, batches: PullBatches, training: bool, found: bool, copy: bool = False
    ) -> Callable[[], list[Any]]:
        return pull_call(self._native, native_pulls(batches, found=found, copy=copy), training)

    def _push(self, batches: PushBatches, copy: bool = False) -> Callable[[], Receipt]:
        return push_call(self._native, native_pushes(batches, copy=copy))


def joined_servers(servers: str | Sequence[str]) -> Any:
    listed = isinstance(servers, Iterable) and not isinstance(servers, str | bytes)
    return ",".join(map(str, servers)) if listed else servers
