import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from .._errors import InvalidArgumentError
from .._stream import Page, in_batches
from .reading import NO_KEYS, Choices, KeyType, Reading, check_named, listed, rows_in_page

_ROW_GROUP_BYTES = 32 << 20
_SINGULAR = {"keys": "key", "counts": "count", "ages": "age"}
_EXPORTED = {"key", "weights", "count", "age", "state"}
_UNNAMED_INDEX = "__index_level_0__"
_ABOUT_A_ROW = re.compile(r"count|freq|frequency|age|label|score|target", re.IGNORECASE)
_NAMES_KEYS = re.compile(r"(?i:key|index|id|.*_id)|.*[a-z]I[dD]")

Types = dict[str, pa.DataType]


def write(path: Path, columns: Page, pages: Iterator[Page]) -> None:
    row_bytes = sum(like.itemsize * int(np.prod(like.shape[1:])) for like in columns.values())
    with pq.ParquetWriter(path, _table_of(columns).schema, use_dictionary=["count"]) as writer:
        for batch in in_batches(pages, _ROW_GROUP_BYTES // row_bytes):
            writer.write_table(_table_of(batch))


def _table_of(page: Page) -> pa.Table:
    return pa.table(
        {
            _SINGULAR.get(name, name): array
            if array.ndim == 1
            else pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])
            for name, array in page.items()
        }
    )


def read(path: Path, choices: Choices) -> Reading:
    files = _Files(path)
    types, values = files.types, None
    key = choices.key_column and _column(types, choices.key_column, NO_KEYS)
    if {"key", "weights"} <= types.keys() <= _EXPORTED:
        key, values = key or "key", ["weights"]
    if choices.value_columns is not None:
        values = _named_values(types, choices.value_columns)
    key = _choose_key(files, key, values or [])
    values = values or _choose_values({n: t for n, t in types.items() if n != key}, files.index)
    if key in values:
        raise InvalidArgumentError(f"column {key!r} cannot be both the key and a value")
    widths = {name: files.width_of(name) for name in values}
    dim = sum(widths.values())
    numbers = range(files.rows) if key == NO_KEYS else files.ranges.get(key)

    def pages() -> Iterator[tuple[Sequence[object], NDArray[Any]]]:
        start = 0
        for batch in files.batches([*widths] + [key] * (numbers is None), rows_in_page(dim)):
            end = start + len(batch)
            if numbers is None:
                _refuse_row(batch[key].is_null(), start, f"the key in column {key!r} is null")
            rows = [_floats(batch[name], name, width, start) for name, width in widths.items()]
            yield batch[key].to_pylist() if numbers is None else numbers[start:end], np.hstack(rows)
            start = end

    text = "the rows' numbers from 0 as keys"
    if key != NO_KEYS:
        text = f"keys from column {key!r} ({types[key]})"
    text += f", weights from column{'s' * (len(values) > 1)} {listed(values, 4)}"
    if others := [name for name in types if name != key and name not in widths]:
        text += f", leaving out {listed(others)}"
    key_type = _key_type(types[key]) if key != NO_KEYS else None
    return Reading(text, files.rows, dim, key_type or "integer", pages)


class _Files:
    """One file, or a folder of them such as Spark writes."""

    def __init__(self, path: Path) -> None:
        self._paths = sorted(path.glob("[!._]*")) if path.is_dir() else [path]
        if not self._paths or any(each.is_dir() for each in self._paths):
            raise InvalidArgumentError("a folder must have Parquet files in it, and no folders")
        schema = pq.read_schema(self._paths[0])
        if len(set(schema.names)) < len(schema.names):
            raise InvalidArgumentError("two of its columns have the same name")
        for other in self._paths[1:]:
            if pq.read_schema(other) != schema:
                raise InvalidArgumentError(f"{other.name} has other columns than the first file")
        self.rows: int = sum(pq.read_metadata(each).num_rows for each in self._paths)
        self.types: Types = {field.name: _plain(field.type) for field in schema}
        self.index: list[str] = []  # pandas'.
        self.ranges: dict[str, range] = {}  # An index that pandas stores as no column.
        for index in (schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, str):
                self.index.append(index)
                continue
            name = _UNNAMED_INDEX if index["name"] is None else str(index["name"])
            numbers = range(index["start"], index["stop"], index["step"])
            is_default = name == _UNNAMED_INDEX and numbers == range(len(numbers))
            if len(numbers) == self.rows and not is_default and name not in self.types:
                self.index.append(name)
                self.ranges[name], self.types[name] = numbers, pa.int64()

    def batches(self, names: list[str], rows: int) -> Iterator[pa.RecordBatch]:
        for path in self._paths:
            # Without these it would read a row group at a time, and that may be the whole file.
            with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
                yield from file.iter_batches(rows, columns=names, use_threads=False)

    def width_of(self, name: str) -> int:
        if pa.types.is_fixed_size_list(self.types[name]):
            return int(self.types[name].list_size)
        if not _is_list(self.types[name]):
            return 1
        for batch in self.batches([name], 1):
            return len(batch[name][0].as_py() or [])
        raise InvalidArgumentError("it has no rows, and so no width")


def _choose_key(files: _Files, name: str | None, values: list[str]) -> str:
    types = files.types
    if name is None:
        candidates = [each for each in types if _key_type(types[each]) and each not in values]
        if not candidates:
            raise InvalidArgumentError(
                f"none of its columns, {listed(types)}, has integers or strings to be the keys; "
                f"pass --key-column {NO_KEYS} to number the rows"
            )
        name = candidates[0]
        if len(candidates) > 1:
            index = f" ({_UNNAMED_INDEX!r} is pandas' index)" * (_UNNAMED_INDEX in candidates)
            raise InvalidArgumentError(
                f"the keys could be {listed(candidates)}{index}; pass --key-column with one of them"
            )
        is_old_index = name == _UNNAMED_INDEX and _key_type(types[name]) == "integer"
        if is_old_index or _ABOUT_A_ROW.fullmatch(name):
            doubt = (
                "pandas' index may be old row numbers"
                if is_old_index
                else f"{name!r} may not be the keys"
            )
            raise InvalidArgumentError(
                f"{doubt}; pass --key-column {name}, or --key-column {NO_KEYS} to number the rows"
            )
    if name != NO_KEYS and not _key_type(types[name]):
        raise InvalidArgumentError(
            f"keys must be integers or strings, and column {name!r} is {types[name]}"
        )
    return name


def _choose_values(types: Types, index: list[str]) -> list[str]:
    """They are one list of floats, or else columns of floats with no other numbers among them."""
    types = {name: kind for name, kind in types.items() if name not in index and _has_numbers(kind)}
    floats = [name for name, kind in types.items() if pa.types.is_floating(_item_type(kind))]
    lists = [name for name, kind in types.items() if _is_list(kind)]
    if not types:
        raise InvalidArgumentError(
            "it has no column of numbers, or of lists of them, to be weights"
        )
    if len(lists) == 1 and floats == lists:
        return floats
    if not lists and len(floats) == len(types):
        _refuse_odd_column(floats)
        return floats
    causes = [f"lists in {listed(lists, 4)}"] * bool(lists)
    for noun, is_float in ("floats", True), ("integers", False):
        if names := [n for n in types if n not in lists and (n in floats) == is_float]:
            causes.append(f"{noun} in {listed(names, 4)}")
    raise InvalidArgumentError(
        f"it has {'; '.join(causes)}; pass --value-columns with those that are weights, "
        "as NAME or FIRST:LAST"
    )


def _refuse_odd_column(names: list[str]) -> None:
    """Refuses a name that sets its column apart, as "norm" does beside "v0"."""
    stems = {name: re.sub(r"\d", "", name) for name in names}
    numbered = next((stem for name, stem in stems.items() if stem != name), None)
    for name, stem in stems.items():
        is_no_weight = _ABOUT_A_ROW.fullmatch(name) or _NAMES_KEYS.fullmatch(name)
        if len(names) > 1 and (is_no_weight or numbered not in (None, stem)):
            raise InvalidArgumentError(
                f"column {name!r} may not hold weights; pass --value-columns FIRST:LAST"
            )


def _column(types: Types, name: str, *also: str) -> str:
    """Finds one by its name, or by its number from 1."""
    if name not in types and name.isdecimal() and 1 <= int(name) <= len(types):
        return list(types)[int(name) - 1]
    if name not in also:
        check_named(name, types, "column")
    return name


def _named_values(types: Types, span: str) -> list[str]:
    ends = [span] if span in types else span.split(":", 1)
    names = list(types)
    first, last = (names.index(_column(types, end)) for end in (ends[0], ends[-1]))
    if first > last:
        raise InvalidArgumentError(f"column {names[first]!r} comes after {names[last]!r}")
    for name in names[first : last + 1]:
        if not _has_numbers(types[name]):
            raise InvalidArgumentError(f"weights must be numbers, and {name!r} is {types[name]}")
    return names[first : last + 1]


def _floats(column: pa.Array, name: str, width: int, start: int) -> NDArray[Any]:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    _refuse_row(column.is_null(), start, f"column {name!r} is null")
    if _is_list(column.type):
        ragged = pc.not_equal(pc.list_value_length(column), width)
        _refuse_row(
            ragged, start, f"the list in {name!r} is not of the first one's length, {width}"
        )
        column = column.flatten()
        _refuse_row(column.is_null(), start, f"the list in {name!r} has a null", width)
    with np.errstate(over="ignore"):
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float32).reshape(-1, width)


def _refuse_row(is_bad: pa.Array, start: int, problem: str, items_in_row: int = 1) -> None:
    if is_bad.true_count > 0:
        row = start + is_bad.index(True).as_py() // items_in_row
        raise InvalidArgumentError(f"at index {row}, {problem}")


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return kind.value_type
    return kind.storage_type if isinstance(kind, pa.FixedShapeTensorType) else kind


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _item_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if _is_list(kind) else kind


def _has_numbers(kind: pa.DataType) -> bool:
    item = _item_type(kind)
    return bool(
        pa.types.is_floating(item) or pa.types.is_integer(item) or pa.types.is_decimal(item)
    )


def _key_type(kind: pa.DataType) -> KeyType | None:
    # Spark has no unsigned integers, and writes ours again as decimals.
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        return "integer"
    strings = pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()
    return "string" if kind in strings or pa.types.is_fixed_size_binary(kind) else None
