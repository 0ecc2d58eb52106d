"""Reads a checkpoint with no server, through the `sherwood` program that the wheel carries."""

import builtins
import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import Keys, Rows, as_batch_size
from ._errors import AbortedError, InvalidArgumentError
from ._infos import SavedTable
from ._programs import environment, program
from ._settings import KINDS, Path, TableConfig
from ._stream import Page, Stream, in_batches, joined


@dataclass(frozen=True, eq=False)
class SavedRows:
    """Rows of a table in a checkpoint, in no useful order."""

    keys: Keys
    weights: Rows
    counts: NDArray[np.uint32]
    """How often each key had occurred in pushes at its last write, up to 65,535."""
    ages: NDArray[np.float32]
    """Seconds from each row's last write to the save, on the table's clock."""
    state: Rows | None = None
    """The optimizer's state, if it was asked for. docs/export.md lists its columns."""

    def __len__(self) -> int:
        return len(self.keys)


class Checkpoint:
    """Reads a checkpoint with no server, from a folder or from s3://BUCKET/PREFIX/NAME.

        checkpoint = sherwood.Checkpoint("saves/step-200")
        items = checkpoint.read("items")
        print(items.keys, items.weights)

    An increment's bases must lie beside it. This object holds no file open, and can be pickled.
    """

    name: str
    time: datetime
    bytes: int
    metadata: dict[str, str]
    tables: dict[str, SavedTable]

    def __init__(self, location: Path) -> None:
        location = os.fspath(location)
        if not re.match(r"[a-zA-Z][\w+.-]*:/", location):
            location = os.path.join(os.getcwd(), location)  # That may change before it reads.
        elif not location.startswith("s3://"):
            raise InvalidArgumentError(f"{location} is neither a local folder nor at s3://")
        self._location = location
        with _running("--", self._location) as stream:
            self._id = stream.expect("id")
            manifest = json.loads(stream.expect("manifest"))
        self.name = manifest["name"]
        self.time = datetime.fromtimestamp(manifest["time_us"] / 1e6, timezone.utc)
        self.bytes = manifest["bytes"]
        self.metadata = manifest["metadata"]
        self.tables = {
            table["config"]["name"]: SavedTable(
                _config_of(table["config"]), table["rows"], table["base"]
            )
            for table in manifest["tables"]
        }

    def read(self, table: str, *, state: bool = False, changes: bool = False) -> SavedRows:
        """Returns all of a table's rows.

        Args:
            state: Also reads the optimizer's state.
            changes: Reads only the rows that this increment has changed. See also `erased_keys`.
        """
        with self._reading(table, state, changes) as (stream, columns):
            pages = stream.pages(columns)
            if changes:
                return _rows_of(joined([columns, *pages]), state)
            return _rows_of(_filled(columns, pages, self.tables[table].rows), state)

    def scan(
        self, table: str, batch_size: int = 65536, *, state: bool = False, changes: bool = False
    ) -> Iterator[SavedRows]:
        """Yields what `read` returns, in batches. Only the last batch is short."""
        size = as_batch_size(batch_size)
        with self._reading(table, state, changes) as (stream, columns):
            for batch in in_batches(stream.pages(columns), size):
                yield _rows_of(batch, state)

    def erased_keys(self, table: str) -> Keys:
        """Returns the keys that this increment has erased, including some that its base lacks."""
        with self._reading(table, state=False, changes=True) as (stream, columns):
            return joined([{"keys": columns["keys"]}, *stream.pages(columns, "erased")])["keys"]

    def attachment(self) -> builtins.bytes:
        """Returns the bytes that were saved with the checkpoint, such as a dense model, or b""."""
        with self._serving("--attachment", "--", self._location) as (stream, columns):
            return b"".join(page["bytes"].data for page in stream.pages(columns))

    def __repr__(self) -> str:
        return f"sherwood.Checkpoint({self._location!r})"

    def _reading(
        self, table: str, state: bool, changes: bool
    ) -> contextlib.AbstractContextManager[tuple[Stream, Page]]:
        if not (isinstance(table, str) and table):
            raise InvalidArgumentError(f"table must be a table's name, not {table!r}")
        flags = ["--with=counts,ages"] + ["--with=state"] * state + ["--changes"] * changes
        return self._serving(*flags, "--", self._location, table)

    @contextlib.contextmanager
    def _serving(self, *arguments: str) -> Iterator[tuple[Stream, Page]]:
        with _running(*arguments) as stream:
            if stream.expect("id") != self._id:
                raise AbortedError(f"{self._location} has been overwritten since it was opened")
            yield stream, stream.columns()


@contextlib.contextmanager
def _running(*arguments: str) -> Iterator[Stream]:
    # In a session of its own, so that Ctrl-C at a prompt does not end a scan.
    with subprocess.Popen(
        [program("sherwood"), "read-checkpoint", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=environment(),
        start_new_session=True,
    ) as process:
        assert process.stdout is not None
        try:
            yield Stream(process.stdout)
        finally:
            process.kill()


def _filled(columns: Page, pages: Iterator[Page], rows: int) -> Page:
    """Copies the pages into one. It takes half the memory that joining them would."""
    whole = {name: np.empty((rows, *like.shape[1:]), like.dtype) for name, like in columns.items()}
    start = 0
    for page in pages:
        end = start + len(page["keys"])
        for name, array in page.items():
            whole[name][start:end] = array
        start = end
    return {name: array[:start] for name, array in whole.items()}


def _rows_of(page: Page, state: bool) -> SavedRows:
    if state:  # SGD's has no width, and is not sent.
        page.setdefault("state", np.empty((len(page["keys"]), 0), np.float32))
    return SavedRows(**page)


def _config_of(fields: dict[str, Any]) -> TableConfig:
    """Reads a table's settings, in the form that `sherwood tables --json` has."""
    for choice in "optimizer", "initializer":
        settings = fields[choice]
        fields[choice] = KINDS[settings.pop("kind")](**settings)
    fields |= fields.pop("retention") | {"seed": int(fields["seed"])}
    return TableConfig(**fields)
