"""What the readers share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from .._errors import InvalidArgumentError

KeyType = Literal["integer", "string"]

NO_KEYS = "none"
"""As a `key_column`, it numbers the rows from 0."""


@dataclass(frozen=True)
class Choices:
    """The flags that settle how a file is read."""

    key_column: str | None = None
    value_columns: str | None = None
    tensor: str | None = None


@dataclass(frozen=True)
class Reading:
    description: str
    rows: int
    dim: int
    key_type: KeyType
    pages: Callable[[], Iterator[tuple[Sequence[object], NDArray[Any]]]]
    """Yields keys, which are numbers, str or bytes, and their rows."""


def rows_in_page(dim: int) -> int:
    """As many as take a few megabytes."""
    return max(1, 2**20 // (dim + 16))


def listed(names: Iterable[str], most: int = 8) -> str:
    """As in "'a', 'b' and 300 more"."""
    quoted = [repr(name) for name in names]
    if len(quoted) > most:
        quoted[most - 1 :] = [f"{len(quoted) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]])) or "none"


def check_named(name: str, names: Iterable[str], noun: str) -> None:
    if name not in names:
        raise InvalidArgumentError(f"it has no {noun} {name!r}; it has {listed(names)}")
