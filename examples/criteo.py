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

    The log may be gzipped, and have tabs, commas or semicolons, a header and titles above it, a
    leading Id column, and a separator at each line's end, which makes as many columns as an Id.
    Raises ValueError or OSError, naming the line that is wrong.
    """
    logs, faults = [], []
    for label_column in (0, 1):
        keys, labels = [], []
        parser = _Parser(label_column)
        for number, cells in _rows(path):
            try:
                if row := parser.parse(cells):
                    labels.append(row[0])
                    keys.append(sherwood.keys_of(row[1]))
            except ValueError as error:
                faults.append((number, str(error)))
                break
        else:
            table = np.array(keys).reshape(-1, FEATURES).view(np.int64)
            logs.append((table, np.array(labels, np.float32)))
    if len(logs) == 2 and labels:
        raise ValueError(f"{path}: the label may be in column 1 or 2; add a header")
    if logs:
        return logs[0]
    last = max(faults)[0]
    causes = [cause for number, cause in faults if number == last]
    raise ValueError(f"{path}, line {last}: " + "; or, with an Id first, ".join(causes))


class _Parser:
    """One reading of a log: with the label in its first column, or after an Id."""

    def __init__(self, label_column: int) -> None:
        self.label_column = label_column
        self.titled = self.started = False

    def parse(self, cells: list[str]) -> tuple[int, list[str]] | None:
        """Returns a row's label and the names of its features, or None for a title or header."""
        has_names = not self.started and all(_integer(c) is None for c in cells[: 1 + INTEGERS])
        if has_names and sum(map(bool, cells)) <= FEATURES:
            self.titled |= not cells[0].startswith(("#", "sep="))
            return None
        columns = self.label_column + 1 + FEATURES
        if len(cells) < columns or cells[columns:] not in ([], [""]):
            raise ValueError(f"it has {len(cells)} columns, not {columns}")
        label, *features = cells[self.label_column : columns]
        if self.titled and not self.started and not has_names:
            raise ValueError("the text above this row is no header")
        self.started = True
        if has_names:
            if label.lower() == "id" or not features[-1]:
                raise ValueError("the header has no label column before 39 features")
            return None
        if _integer(label) not in (0, 1):
            raise ValueError(f"the label must be 0 or 1, not {label!r}")
        return int(float(label)), [_name(*each) for each in enumerate(features)]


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
