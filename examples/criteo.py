"""Reads a click log in Criteo's format: a label, 13 integers and 26 categories a line."""

import csv
import gzip
import itertools
import math
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import sherwood

INTEGERS = 13
FEATURES = INTEGERS + 26


def read(path: Path) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Returns a key for each line and feature, and each line's label.

    The log may be gzipped, and have tabs, commas or semicolons, a header and a leading Id column.
    Raises ValueError or OSError, naming the line that is wrong.
    """
    keys, labels = [], []
    for number, (label, *cells) in _lines(path):
        try:
            keys.append(sherwood.keys_of([_name(*each) for each in enumerate(cells)]))
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
        labels.append(float(label))
    return np.array(keys).reshape(-1, FEATURES).view(np.int64), np.array(labels, np.float32)


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Without the header or the Id."""
    columns = 0
    for number, cells in _rows(path):
        if not columns:
            columns = len(cells)
            if columns not in (FEATURES + 1, FEATURES + 2):
                raise ValueError(
                    f"{path}, line {number}: it has {columns} columns, not 40 (a label, 13 "
                    "integers and 26 categories) or 41 (an Id first)"
                )
            numbers = cells[-FEATURES - 1 :][: 1 + INTEGERS]
            if all(cell and _integer(cell) is None for cell in numbers):
                if numbers[0].lower() == "id":
                    raise ValueError(f"{path}: there is no label column to train on")
                continue
        if len(cells) != columns:
            raise ValueError(
                f"{path}, line {number}: it has {len(cells)} columns, and the lines before "
                f"have {columns}"
            )
        if _integer(label := cells[-FEATURES - 1]) not in (0, 1):
            hint = ": of 41 columns, the first is an Id" if columns == FEATURES + 2 else ""
            raise ValueError(
                f"{path}, line {number}: the label must be 0 or 1, not {label!r}{hint}"
            )
        yield number, cells[-FEATURES - 1 :]


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, with their numbers."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            head = list(itertools.islice(file, 100))
            delimiter = max("\t,;", key="".join(head).count)
            reader = csv.reader(itertools.chain(head, file), delimiter=delimiter)
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield reader.line_num, cells
    except (UnicodeError, csv.Error, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not UTF-8 text, or a whole .gz of it: {error}") from None


def _integer(cell: str) -> int | None:
    """Takes "1", and also "1.0", as data frames write a column that has gaps."""
    try:
        return int(float(cell)) if float(cell).is_integer() else None
    except ValueError:
        return None


def _name(feature: int, cell: str) -> str:
    """Integers above 2 share the bucket floor(ln(x)^2). An empty cell is a value like any other."""
    if feature >= INTEGERS or not cell:
        return f"{feature}:{cell}"
    if (value := _integer(cell)) is None:
        raise ValueError(f"feature {feature + 1} must be an integer or empty, not {cell!r}")
    return f"{feature}:ln{int(math.log(value) ** 2)}" if value > 2 else f"{feature}:{value}"
