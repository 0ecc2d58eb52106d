import json
import os
import resource
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import xxhash
from numpy.testing import assert_array_equal

import sherwood
from exports import by_key, command, contents
from helpers import ROOT
from sherwood import Bags, FrozenTable

DIM = 13
DTYPES = ["float32", "float16", "bfloat16", "int8"]
RANDOM = np.random.default_rng(1)
KEYS = np.concatenate([[0, -1, -(2**63)], RANDOM.integers(-(2**63), 2**63, 2000)])
ROWS = (RANDOM.normal(size=(len(KEYS), DIM)) * 10 ** RANDOM.uniform(-9, 3, (len(KEYS), 1))).astype(
    np.float32
)
ROWS[0], ROWS[1] = 0, 0.3


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A client whose table "t" is in a checkpoint, and in a file of each type."""
    folder = tmp_path_factory.mktemp("frozen")
    with sherwood.local(shards=2, checkpoint_dir=folder) as client:
        client.create_table("t", DIM).assign(KEYS, ROWS)
        client.save("saved")
        for dtype in DTYPES:
            command(client, "export", "t", folder / f"{dtype}.frozen", "--dtype", dtype)
        yield client, folder


def encoded_row(data, key):
    """Finds a row as docs/formats/frozen.md says to."""

    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    rows, seed, dim, precision, bits, buckets = struct.unpack_from("<QQIIII", data, 16)
    record_bytes = 8 + [4 * dim, 2 * dim, 2 * dim, dim + 8][precision]
    pilots = 256 + (rows + rows // 40 + 2**bits) * record_bytes
    partitions = pilots + 2 * (buckets << bits)
    checksums = partitions + (16 << bits)
    hashed = mix(key ^ seed)
    (pilot,) = struct.unpack_from("<H", data, pilots + 2 * (hashed * (buckets << bits) >> 64))
    first, slots, salt = struct.unpack_from("<QII", data, partitions + 16 * (hashed >> 64 - bits))
    odd = 0x9E3779B97F4A7C15
    slot = first + ((hashed ^ (salt << 16 | pilot) * odd) * odd % 2**64 * slots >> 64)
    at = 256 + slot * record_bytes
    page = at // 4096
    covered = data[page * 4096 : min(page * 4096 + 4096, checksums)]
    checksum = xxhash.xxh3_64_intdigest(covered, (seed + page) % 2**64)
    assert struct.unpack_from("<Q", data, checksums + 8 * page) == (checksum,)
    assert struct.unpack_from("<Q", data, at) == (key,)
    return data[at + 8 : at + record_bytes]


@pytest.mark.parametrize("dtype", DTYPES)
def test_rows_have_pytorchs_bytes(served, dtype):
    path = served[1] / f"{dtype}.frozen"
    if dtype == "int8":
        encoded = torch.ops.quantized.embedding_bag_byte_prepack(torch.from_numpy(ROWS))
        scale, bias = (
            encoded[:, DIM:].clone(memory_format=torch.contiguous_format).view(torch.float32).T
        )
        decoded = encoded[:, :DIM] * scale[:, None] + bias[:, None]
    else:
        encoded = torch.from_numpy(ROWS).to(getattr(torch, dtype))
        decoded = encoded.float()
    data = path.read_bytes()
    stored = [list(encoded_row(data, key % 2**64)) for key in KEYS.tolist()]
    assert_array_equal(stored, encoded.view(torch.uint8).numpy())

    table = FrozenTable(path)
    assert (table.name, table.dim, table.dtype, len(table)) == ("t", DIM, dtype, len(KEYS))
    assert_array_equal(table.lookup(KEYS), decoded.numpy())
    assert contents(table) == by_key(KEYS, decoded)
    assert [len(batch.keys) for batch in table.scan(1000)] == [1000, 1000, 3]
    table.verify()


@pytest.mark.parametrize("mode", [None, "sum", "mean", "weighted"])
def test_lookups_have_the_bits_of_pulls(served, mode):
    client, folder = served
    random = np.random.default_rng(2)
    keys = random.choice(KEYS, 3000) ^ (random.random(3000) < 0.2) * 2
    offsets = [0, 0, *np.sort(random.integers(0, 3000, 500)), 3000]
    bags = mode and Bags(offsets, mode)
    if mode == "weighted":
        bags = Bags(offsets, weights=random.normal(size=3000))
    pulled, present = client.table("t").pull(keys, training=False, bags=bags, return_found=True)
    table = FrozenTable(folder / "float32.frozen")
    with ThreadPoolExecutor(4) as threads:
        calls = [threads.submit(table.lookup, keys, bags=bags, return_found=True) for _ in range(8)]
    for rows, found in (call.result() for call in calls):
        assert_array_equal(rows.view(np.uint32), pulled.view(np.uint32))
        assert_array_equal(found, present)


def test_takes_what_a_pull_takes(served):
    table = FrozenTable(str(served[1] / "float32.frozen"))
    out = np.ones((2, 1, DIM), np.float32)
    assert table.lookup([[-1], [2**64 - 1]], out=out) is out
    assert_array_equal(out, np.float32(0.3))
    assert table.lookup([]).shape == (0, DIM)
    assert -1 in table and sherwood.keys_of("a") not in table
    with pytest.raises(ValueError, match="keys_of hashes strings"):
        table.lookup(["a"])
    with pytest.raises(ValueError, match="offsets must start at 0"):
        table.lookup([1, 2], bags=Bags([0, 3]))
    with pytest.raises(ValueError, match="batch_size"):
        table.scan(0)


def test_a_checkpoint_gives_the_same_file(served, tmp_path):
    client, folder = served
    flags = "--dtype", "int8", "--format", "frozen", "--json", "--from-checkpoint", folder / "saved"
    report = json.loads(command(client, "export", "t", tmp_path / "t", *flags))
    assert (report["format"], report["dtype"], report["rows"]) == ("frozen", "int8", len(KEYS))
    assert (tmp_path / "t").read_bytes() == (folder / "int8.frozen").read_bytes()


def test_import_reads_it(served):
    client, folder = served
    command(client, "import", "again", folder / "float32.frozen")
    assert contents(client.table("again")) == by_key(KEYS, ROWS)
    cut = folder / "cut"
    cut.write_bytes((folder / "float32.frozen").read_bytes()[:-1])
    assert "cut short" in command(client, "import", "cut", cut, code=2)


def test_an_open_table_outlives_its_replacement(client, new_table, tmp_path):
    table, path = new_table(2, dtype="bfloat16"), tmp_path / "t.frozen"
    assert "as bfloat16" in command(client, "export", table.name, path)
    empty = FrozenTable(path)
    table.assign([1], [[2, 3]])
    command(client, "export", table.name, path)
    assert (empty.dtype, len(empty), list(empty), 1 in empty) == ("bfloat16", 0, [], False)
    assert FrozenTable(path).lookup(1).tolist() == [2, 3]


def test_a_file_that_is_copied_over_raises(served, tmp_path):
    path = shutil.copy(served[1] / "float32.frozen", tmp_path / "t")
    table = FrozenTable(path)
    table.verify()
    shutil.copy(served[1] / "int8.frozen", path)  # It is shorter than what is mapped.
    for call in table.verify, lambda: table.lookup(KEYS), lambda: list(table):
        with pytest.raises(sherwood.DataLossError, match="overwritten since it was opened"):
            call()


def test_a_refused_export_leaves_the_old_file(client, new_table, tmp_path):
    table = new_table(2)
    table.assign([1, 77], [[2, 3], [1, 70000]])
    (tmp_path / "t.frozen").write_text("old")
    output = command(client, "export", table.name, tmp_path / "t.frozen", "--dtype=float16", code=1)
    assert "the key 77 has a weight that is too large" in output
    for name, flags, message in [
        ("t.frozen", ["--with", "counts"], "no place for counts"),
        ("t.frozen", ["--keys", tmp_path / "k"], "--keys applies to npy"),
        ("t.frozen.gz", [], "not gzipped"),
        ("t.npy", ["--dtype", "int8"], "npy is written as float32"),
    ]:
        assert message in command(client, "export", table.name, tmp_path / name, *flags, code=2)
    assert os.listdir(tmp_path) == ["t.frozen"] and (tmp_path / "t.frozen").read_text() == "old"


def test_changes_are_refused(served, tmp_path):
    client, folder = served
    client.save("later", incremental=True)
    flags = "--changes", "--from-checkpoint", folder / "later"
    output = command(client, "export", "t", tmp_path / "t.frozen", *flags, code=2)
    assert "cannot hold --changes" in output and os.listdir(tmp_path) == []


def test_a_full_disk_leaves_nothing(served, tmp_path):
    client, folder = served
    size = (folder / "float32.frozen").stat().st_size
    for limit in size // 2, size - 1:
        output = command(
            client, "export", "t", tmp_path / "t.frozen", code=1,
            preexec_fn=lambda n=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (n, n)),
        )  # fmt: skip
        assert "File too large" in output and os.listdir(tmp_path) == []


def test_damage_raises(served, tmp_path):
    data = bytearray((served[1] / "int8.frozen").read_bytes())
    data[5000] ^= 4
    (tmp_path / "t").write_bytes(data)
    table = FrozenTable(tmp_path / "t")
    for call in table.verify, lambda: table.lookup(KEYS), lambda: list(table):
        with pytest.raises(sherwood.DataLossError, match="damaged near byte"):
            call()
    with pytest.raises(sherwood.NotFoundError):
        FrozenTable(tmp_path / "none")


@pytest.mark.parametrize("dtype", DTYPES)
def test_version_1_still_opens(dtype):
    """The files are never written again. `sherwood export` made them from these rows."""
    table = FrozenTable(ROOT / f"tests/fixtures/frozen/v1-{dtype}.frozen")
    keys = np.arange(-100, 150)
    assert (table.name, table.dtype, len(table)) == ("fixture", dtype, len(keys))
    assert_array_equal(table.lookup(keys), keys[:, None] // 2 + [-75, 180, 1, 100, 7])
    table.verify()
