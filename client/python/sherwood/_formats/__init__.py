"""The converter that `sherwood import` and `export` run for the formats of Python's libraries.

Its arguments are a format, and then `write NAME DRAFT` or `read PATH CHOICE...`. Its
standard input is a socket, which carries the messages of `_stream`. It sends `ready` once it has
loaded the library. Writing takes a table, and answers `written`. Reading sends:

    reading TEXT    How it reads the file, for the user.
    keys TYPE       They are integers or strings.
    size ROWS
    dim DIM

Then it answers each `read` with all the rows, in messages that end with an N of 0:

    rows N          N lengths of 32 bits follow, then N keys as text, and N rows of floats.
"""

import contextlib
import importlib
import shlex
import socket
import sys
from pathlib import Path
from types import ModuleType
from typing import IO, cast

import numpy as np

from .._errors import Error, FailedPreconditionError, InvalidArgumentError
from .._stream import Stream
from .reading import Choices, Reading


def main() -> None:
    format_name, action, path, *rest = sys.argv[1:]
    stream = Stream(cast(IO[bytes], socket.socket(fileno=0).makefile("rwb")))
    try:
        module = _load(format_name)
        stream.send("ready")
        if action == "write":
            _write(module, stream, path, Path(rest[0]))
        else:
            _read(module, stream, path, Choices(*(word or None for word in rest)))
    except Error as error:
        with contextlib.suppress(OSError):  # The command may have gone.
            stream.send("error", f"{error.code} {error}")


def _load(format_name: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{format_name}")
    except ImportError as error:
        pip = shlex.join([sys.executable, "-m", "pip", "install", f"sherwood[{format_name}]"])
        raise InvalidArgumentError(
            f"{format_name} files need a library that cannot be loaded ({error}); run {pip}"
        ) from None


def _write(module: ModuleType, stream: Stream, name: str, draft: Path) -> None:
    columns = stream.columns()
    try:
        module.write(draft, columns, stream.pages(columns))
    except Exception as error:  # Each library has its own for a full disk.
        raise FailedPreconditionError(f"cannot write {name}: {error}") from None
    stream.send("written")


def _read(module: ModuleType, stream: Stream, path: str, choices: Choices) -> None:
    kind = module.__name__.rpartition(".")[2]
    try:
        reading: Reading = module.read(Path(path), choices)
        stream.send("reading", f"{kind}, with {reading.description}")
        stream.send("keys", reading.key_type)
        stream.send("size", reading.rows)
        stream.send("dim", reading.dim)
        while True:  # Until the command ends this process.
            stream.expect("read")
            _send_rows(stream, reading)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{path}: {error}") from None
    except Exception as error:  # Damage can come out of a library as any exception.
        raise InvalidArgumentError(f"{path} cannot be read as {kind}: {error}") from None


def _send_rows(stream: Stream, reading: Reading) -> None:
    for keys, weights in reading.pages():
        texts = [key if isinstance(key, bytes) else str(key).encode() for key in keys]
        lengths = np.fromiter(map(len, texts), "<u4", len(texts))
        with np.errstate(over="ignore"):  # The command refuses infinity, and names the row.
            floats = np.asarray(weights, "<f4")
        if texts:
            stream.send("rows", len(texts), lengths.tobytes(), b"".join(texts), floats.tobytes())
    stream.send("rows", 0)
