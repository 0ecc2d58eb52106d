"""Importing Parquet, safetensors and PyTorch files, as their own libraries write them."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch

import sherwood
from exports import by_key, command, contents
from sherwood._formats import parquet as parquet_format
from sherwood._formats import safetensors as safetensors_format
from sherwood._formats import torch as torch_format
from sherwood._formats.reading import Choices

ROWS = [[0.125, -1.5], [0.25, 2.75]]
WIDE = {"a": [0.125, 0.25], "b": [-1.5, 2.75]}
IDS, WORDS = [501, -7], ["007", "7"]
WEIGHT = torch.tensor(ROWS)


def arrow(**columns):
    return parquet_format, lambda path: pq.write_table(pa.table(columns), path)


def frame(index=None, **columns):
    return parquet_format, pd.DataFrame(columns, index=index).to_parquet


def safe(**tensors):
    return safetensors_format, lambda path: safetensors.torch.save_file(tensors, path)


def pt(saved, **options):
    return torch_format, lambda path: torch.save(saved, path, **options)


def read(folder, file, **choices):
    module, write = file
    write(folder / "file")
    reading = module.read(folder / "file", Choices(**choices))
    [(keys, rows)] = reading.pages()
    assert (reading.rows, reading.dim) == rows.shape
    assert reading.key_type == ("string" if isinstance(keys[0], str) else "integer")
    return list(keys), rows.tolist()


@pytest.mark.parametrize(
    "file, choices, keys",
    [
        (frame(id=IDS, e=ROWS), {}, IDS),
        (frame(**WIDE, word=pd.Categorical(WORDS)), {}, WORDS),
        (frame(WORDS, **WIDE), {}, WORDS),
        (frame(pd.Index(IDS, name="id"), e=ROWS), {}, IDS),
        (frame(pd.RangeIndex(5, 7, name="id"), e=ROWS), {}, [5, 6]),
        (frame([9, 3], id=IDS, **WIDE), dict(key_column="id"), IDS),
        (frame([9, 3], e=ROWS), dict(key_column="__index_level_0__"), [9, 3]),
        (frame(e=ROWS), dict(key_column="none"), [0, 1]),
        (frame(id=IDS, word=WORDS, n=[1, 2], e=ROWS), dict(key_column="2"), WORDS),
        (frame(id=IDS, **WIDE, score=[0.5, 1]), dict(value_columns="a:b"), IDS),
        (
            arrow(
                k=pa.array([2**64 - 1, 0], pa.uint64()), e=pa.array(ROWS, pa.list_(pa.float32(), 2))
            ),
            {},
            [2**64 - 1, 0],
        ),
        (arrow(k=IDS, e=pa.FixedShapeTensorArray.from_numpy_ndarray(np.float16(ROWS))), {}, IDS),
        (safe(weight=WEIGHT.bfloat16()), {}, [0, 1]),
        (safe(e=WEIGHT.half(), ids=torch.tensor(IDS, dtype=torch.int32)), {}, IDS),
        (safe(a=WEIGHT.double(), b=-WEIGHT), dict(tensor="a"), [0, 1]),
        (safe(e=WEIGHT, n=torch.tensor(IDS)), dict(key_column="none"), [0, 1]),
        (pt(torch.nn.Parameter(WEIGHT.bfloat16().T.contiguous().T)), {}, [0, 1]),
        (pt({"e": WEIGHT, "words": WORDS}, _use_new_zipfile_serialization=False), {}, WORDS),
        (pt({"e": WEIGHT, "vocab": {"7": 1, "007": 0}}), {}, WORDS),
        (pt({"step": 3, "m": {"a": -WEIGHT, "b": WEIGHT}}), dict(tensor="m.b"), [0, 1]),
        (pt((torch.tensor(IDS), WEIGHT)), dict(key_column="0"), IDS),
    ],
)
def test_a_file_with_one_reading(tmp_path, file, choices, keys):
    assert read(tmp_path, file, **choices) == (keys, ROWS)


@pytest.mark.parametrize(
    "file, choices, cause",
    [
        (frame(user=IDS, item=IDS, e=ROWS), {}, "'user' and 'item'; pass --key-column"),
        (frame([9, 3], id=IDS, e=ROWS), {}, "pandas' index.*--key-column"),
        (frame([9, 3], e=ROWS), {}, "row numbers; pass --key-column"),
        (frame(**WIDE), {}, "--key-column none"),
        (frame(id=[1.0, 2.0], e=ROWS), dict(key_column="id"), "'id' is double"),
        (frame(id=IDS, e=ROWS), dict(key_column="key"), "no column 'key'; it has 'id' and 'e'"),
        (frame(id=IDS, e=ROWS, f=ROWS), {}, "'e' and 'f'; pass --value-columns"),
        (frame(id=IDS, e=ROWS, score=[0.5, 1]), {}, "'score'; pass --value-columns"),
        (frame(id=IDS, n=[1, 2], **WIDE), dict(key_column="id"), "'n'; pass --value-columns"),
        (frame(label=[0, 1], e=ROWS), {}, "--key-column label, or --key-column none"),
        (frame(id=IDS, v0=ROWS[0], v1=ROWS[1], norm=ROWS[0]), {}, "'norm'.*--value-columns"),
        (frame(word=WORDS, userId=[1.0, 2], **WIDE), {}, "'userId'.*--value-columns"),
        (arrow(id=[1, None], e=ROWS), {}, "index 1, the key .* is null"),
        (arrow(id=IDS, e=[None, [1.0]]), {}, "index 0, column 'e' is null"),
        (arrow(id=IDS, e=[[1.0, 2], [1, None]]), {}, "index 1, the list in 'e' has a null"),
        (arrow(id=IDS, e=[[1.0, 2], [1]]), {}, "index 1, .* length, 2"),
        (safe(a=WEIGHT, b=-WEIGHT), {}, "'a' and 'b'; pass --tensor"),
        (safe(a=WEIGHT), dict(tensor="b"), "no tensor 'b'; it has 'a'"),
        (safe(a=WEIGHT.to(torch.int8)), {}, "'a' is I8"),
        (safe(e=WEIGHT, counts=torch.tensor(IDS)), {}, "'counts'.*--key-column"),
        (safe(e=WEIGHT, keys=torch.arange(3)), {}, "keys must be 2 "),
        (pt({"e": WEIGHT, "index": {"a": 1, "b": 2}}), {}, "'index'.*--key-column"),
        ((torch_format, lambda path: path.write_bytes(b"PK\3\4")), {}, "cut short"),
        (pt({"e": WEIGHT, "stoi": {"a": 1}}), {}, "'stoi'.*--key-column"),
        (pt(WEIGHT.to_sparse()), {}, "sparse"),
        (pt(torch.nn.Embedding(2, 2)), {}, "Embedding.*could run code.*state_dict"),
    ],
)
def test_any_other_is_refused(tmp_path, file, choices, cause):
    with pytest.raises(sherwood.InvalidArgumentError, match=cause):
        read(tmp_path, file, **choices)


@pytest.mark.parametrize("name", ["a.parquet", "a.safetensors", "a.pt"])
def test_an_export_comes_back_bit_for_bit(client, new_table, tmp_path, name):
    table = new_table(500, optimizer=sherwood.RowwiseAdagrad())
    random = np.random.default_rng(0)
    table.push(random.integers(2**64, size=2500, dtype="u8"), random.normal(size=(2500, 500)))
    command(client, "export", table.name, tmp_path / name, "--with", "counts,ages,state")
    path = (tmp_path / name).rename(tmp_path / "nameless")
    report = json.loads(command(client, "import", "copy", path, "--json", "--optimizer", "adam"))
    assert (report["rows"], report["dim"]) == (2500, 500) and "leaving out" in report["reading"]
    assert contents(client.table("copy")) == contents(table)
    assert client.table("copy").config.optimizer == sherwood.Adam()


def test_text_with_counts_and_state_comes_back_with_a_flag(client, new_table, tmp_path):
    table = new_table(2, optimizer=sherwood.Adagrad())
    table.push(IDS, ROWS)
    command(client, "export", table.name, tmp_path / "a.csv", "--with", "counts,ages,state")
    command(client, "import", "copy", tmp_path / "a.csv", "--value-columns", "v0:v1")
    assert contents(client.table("copy")) == contents(table)


def test_a_folder_of_parts_with_strings_for_keys(client, new_table, tmp_path):
    (tmp_path / "_SUCCESS").touch()
    for number, (word, row) in enumerate(zip(WORDS, ROWS, strict=True)):
        pq.write_table(pa.table({"word": [word], "e": [row]}), tmp_path / f"{number}.parquet")
    assert "keys from column 'word'" in command(client, "import", "t", tmp_path)
    assert contents(client.table("t")) == by_key(sherwood.keys_of(WORDS), ROWS)


def test_a_bad_file_makes_no_table(client, tmp_path):
    path = tmp_path / "file"
    safetensors.torch.save_file({"e": torch.tensor([[1.0], [torch.nan]])}, path)
    assert "file, index 1: value 1 is NaN" in command(client, "import", "t", path, code=2)
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert "cannot be read as safetensors" in command(client, "import", "t", path, code=2)
    path.write_bytes(gzip.compress(whole))
    assert "unzip it" in command(client, "import", "t", path, code=2)
    assert not client.admin.list_tables()
