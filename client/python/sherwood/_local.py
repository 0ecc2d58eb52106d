"""A cluster of this process's own."""

import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from typing import Literal

from . import _native
from ._client import Client, connect, joined_servers
from ._errors import FailedPreconditionError, InvalidArgumentError
from ._programs import environment, program
from ._settings import Credentials, Dtype, Path, Transport


def local(
    shards: int = 1,
    *,
    checkpoint_dir: Path | None = None,
    data_dir: Path | None = None,
    durability: Literal["checkpoint", "log", "fsync"] | None = None,
    memory_limit: int | str | None = None,
    disk_limit: int | str | None = None,
    slots: int | None = None,
    timeout: float = 60,
    max_async_calls: int = 4,
    wire_dtype: Dtype = "float32",
    gradient_dtype: Dtype = "float32",
    transport: Transport | None = None,
    pool_on_servers: bool = False,
    follow: Client | Path | Sequence[str] | None = None,
    pin: str | None = None,
    tables: Sequence[str] | None = None,
    dtype: Dtype | Literal["int8"] | None = None,
) -> Client:
    """Starts servers on free ports of this machine, and returns a client of them.

    The servers stop when the client is closed or collected, or when this process ends in any way.
    Other processes may connect to `client.servers`. The options that are not listed here are those
    of `connect`.

    Args:
        shards: How many servers to start.
        checkpoint_dir: The folder for checkpoints, or "s3://BUCKET/PREFIX". By default it is
            ./sherwood-checkpoints, which the first save makes.
        data_dir: A folder that keeps the tables from one run to the next. Without it they are lost
            when the servers stop.
        durability: How soon a write reaches `data_dir`. See docs/durability.md.
        memory_limit: Each server's limit, in bytes or as in "8GiB".
        disk_limit: Each server's limit for the files of tables that spill, which need a `data_dir`.
        slots: How many slots the keys are divided into. It is a power of two.
        follow: Starts read-only followers instead of training servers. They follow a client's
            servers, servers as `connect` takes them, or a folder of checkpoints. A string is a
            folder if it names one that exists, or starts with "s3://". Calls wait until the
            followers have loaded their tables.
        pin: The one checkpoint in that folder that the followers serve.
        tables: The tables that the followers keep. By default they keep all.
        dtype: The type that the followers hold weights in. By default each table keeps its own.
    """
    _native.check_not_forked()
    variables = _follower_variables(follow, pin, tables, dtype)
    saves_here = checkpoint_dir is None and follow is None
    cluster = _Cluster()
    try:
        servers = cluster.start(
            variables,
            shards=shards,
            checkpoint_dir="sherwood-checkpoints" if saves_here else checkpoint_dir,
            checkpoint_dir_on_demand="true" if saves_here else None,
            data_dir=data_dir,
            durability=durability,
            memory_limit=memory_limit,
            disk_limit=disk_limit,
            slots=slots,
        )
        client = connect(
            servers,
            timeout=timeout,
            max_async_calls=max_async_calls,
            credentials=Credentials(),
            wire_dtype=wire_dtype,
            gradient_dtype=gradient_dtype,
            transport=transport,
            pool_on_servers=pool_on_servers,
        )
    except BaseException:
        cluster.stop()
        raise
    client._connection.after_close = weakref.finalize(client._connection, cluster.stop)
    return client


def _follower_variables(
    follow: Client | Path | Sequence[str] | None,
    pin: str | None,
    tables: Sequence[str] | None,
    dtype: str | None,
) -> dict[str, str]:
    """The servers' settings, which reach them through `sherwood up`'s environment."""
    if tables is not None and (isinstance(tables, str) or not tables):
        raise InvalidArgumentError("tables must be a list of one or more names")
    settings = {
        "PIN": pin,
        "FOLLOWER_TABLES": None if tables is None else ",".join(tables),
        "FOLLOWER_DTYPE": None if dtype is None else str(dtype).removeprefix("torch."),
    }
    if follow is None:
        if any(value is not None for value in settings.values()):
            raise InvalidArgumentError("pin, tables and dtype are for followers, and need `follow`")
    elif isinstance(follow, Client):
        settings["FOLLOW"] = follow.servers
    elif isinstance(follow, os.PathLike) or (
        isinstance(follow, str) and (follow.startswith("s3://") or os.path.isdir(follow))
    ):
        settings["FOLLOW_CHECKPOINTS"] = os.fspath(follow)
    else:
        settings["FOLLOW"] = joined_servers(follow)
    return {f"SHERWOOD_{name}": value for name, value in settings.items() if value is not None}


class _Cluster:
    """A `sherwood up` process, which stops once nobody holds the pipe to its input."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, variables: dict[str, str], **flags: object) -> str:
        command = [str(program("sherwood")), "up", "--port=0", "--until-input-ends"]
        for name, value in flags.items():
            if value is not None:
                text = os.fspath(value) if isinstance(value, os.PathLike) else value
                command.append(f"--{name.replace('_', '-')}={text}")
        # In a session of its own, so that Ctrl-C at a prompt does not reach it.
        self._process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=environment() | variables | {"SHERWOOD_LOG_LEVEL": "warning"},
            start_new_session=True,
        )
        _running.add(self)
        assert self._process.stdout is not None
        with self._process.stdout as output:
            line = output.readline().decode()
        if not line:
            self._process.wait()
            raise FailedPreconditionError(f"the local cluster did not start: {self._take_log()}")
        return line.strip().partition("=")[2]

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        if self._process is not None:
            self.let_go()
            self._process.terminate()
            self._process.wait()
        if complaints := self._take_log():
            print(complaints, file=sys.stderr)

    def let_go(self) -> None:
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()

    def _take_log(self) -> str:
        if self._log.closed:
            return ""
        with self._log as log:
            log.seek(0)
            return log.read().decode(errors="replace").strip()


_running: weakref.WeakSet[_Cluster] = weakref.WeakSet()


def _let_go_in_child() -> None:
    for cluster in _running:
        cluster.let_go()


os.register_at_fork(after_in_child=_let_go_in_child)
