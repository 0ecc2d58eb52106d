import json
import os
import resource
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch

import sherwood
from exports import by_key, command, contents
from helpers import descendants, eventually, state_of
from sherwood._programs import program

KEYS = np.array([7, 2**64 - 1, 2**63], np.uint64)
GRADIENTS = np.array([[1, -2], [3, 0.5], [0.25, 4]], np.float32)


def load(path):
    """Reads an export as its users would, and gives its arrays by the names of the tensors."""
    if path.suffix == ".npy":
        beside = path.parent.glob(f"{path.stem}.*.npy")
        return {"weights": np.load(path)} | {p.suffixes[-2][1:]: np.load(p) for p in beside}
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)
    if path.suffix == ".pt":
        return {name: each.numpy() for name, each in torch.load(path, weights_only=True).items()}
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
        arrays = {name: np.stack(frame[name]) for name in ("weights", "state") if name in frame}
    else:
        frame = pd.read_csv(path, sep="," if ".csv" in path.suffixes else "\t")
        arrays = {
            name: frame.filter(regex=pattern).to_numpy(np.float32)
            for name, pattern in [("weights", r"^v\d"), ("state", r"^state_\d")]
        }
    return arrays | {f"{n}s": frame[n].to_numpy() for n in ("key", "count", "age") if n in frame}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Key 7 has had two steps of Adam, and the others one, 100 s earlier."""
    saves = tmp_path_factory.mktemp("saves")
    with sherwood.local(checkpoint_dir=saves) as client:
        table = client.create_table("t", 2, optimizer=sherwood.Adam(beta1=0.5, beta2=0.75))

        def move_clock(time):
            for _ in range(3):
                table.push([1], GRADIENTS[:1], event_time=time)
            table.erase([1])

        move_clock(1_700_000_000)
        table.push(KEYS, GRADIENTS, event_time=1_700_000_000)
        move_clock(1_700_000_100)
        table.push(KEYS[:1], GRADIENTS[:1], event_time=1_700_000_100)
        client.save("saved")
        yield client, saves / "saved"


@pytest.mark.parametrize(
    "name, is_live",
    [(name, live) for name in ("a.npy", "a.csv.gz", "a.parquet") for live in (True, False)]
    + [("a.tsv", False), ("a.safetensors", True), ("a.pt", False)],
)
def test_counts_ages_and_state(trained, tmp_path, name, is_live):
    client, saved = trained
    source = [] if is_live else ["--from-checkpoint", saved]
    flags = ["--with", "counts,ages,state", "--json", *source]
    report = json.loads(command(client, "export", "t", tmp_path / name, *flags))
    assert (report["rows"], report["state_width"]) == (3, 5)
    assert sorted(report["files"]) == sorted(map(str, tmp_path.iterdir()))

    arrays = load(tmp_path / name)
    got = {column: by_key(arrays["keys"], array) for column, array in arrays.items()}
    steps = np.array([[2], [1], [1]])
    state = np.hstack([GRADIENTS * (1 - 0.5**steps), GRADIENTS**2 * (1 - 0.75**steps), steps])
    assert got["weights"] == contents(client.table("t"))
    assert got["counts"] == by_key(KEYS, [2, 1, 1])
    assert got["ages"] == pytest.approx(by_key(KEYS, [0, 100, 100]), abs=0.3)
    assert got["state"] == by_key(KEYS, state)


@pytest.mark.parametrize("name", ["a.npy", "a.csv", "a.parquet", "a.safetensors"])
def test_changes(tmp_path, name):
    with sherwood.local(shards=2, checkpoint_dir=tmp_path) as client:
        table = client.create_table("t", 2)
        table.assign(range(100), np.ones((100, 2)))
        client.save("base")
        table.erase([3, 4, 5])
        table.assign([5, 6, 200], GRADIENTS)
        client.save("next", incremental=True)
        flags = "export", "t", tmp_path / name, "--changes", "--from-checkpoint"
        assert "needs an increment" in command(client, *flags, tmp_path / "base", code=2)
        said = command(client, *flags, tmp_path / "next")
    assert "3 changed rows" in said and "2 erased keys" in said
    arrays = load(tmp_path / name)
    assert by_key(arrays["keys"], arrays["weights"]) == by_key([5, 6, 200], GRADIENTS)
    erased = tmp_path / name.replace(".", ".erased.")
    assert sorted(np.load(erased) if name == "a.npy" else load(erased)["keys"]) == [3, 4]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("a.vec --with counts", "no place for counts"),
        ("a.csv --with norms", "norms"),
        ("a.csv --changes", "--from-checkpoint"),
        ("a.parquet.gz", "not gzipped"),
        ("a.parquet --keys k.npy", "--keys applies to npy"),
    ],
)
def test_refusals(trained, tmp_path, arguments, cause):
    assert cause in command(trained[0], "export", "t", *arguments.split(), code=2, cwd=tmp_path)
    assert not any(tmp_path.iterdir())


def test_old_counts_are_not_left_beside_new_keys(trained, tmp_path):
    export = trained[0], "export", "t", tmp_path / "a.npy"
    command(*export, "--with", "counts")
    command(*export, "--with", "counts")
    assert "a.counts.npy goes with the old" in command(*export, code=2)


def test_a_missing_library_gives_the_command_that_installs_it(trained, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['pyarrow'] = None")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path}
    said = command(trained[0], "export", "t", tmp_path / "a.parquet", code=2, env=environment)
    assert "-m pip install 'sherwood[parquet]'" in said


def test_modules_in_the_current_folder_are_not_run(trained, tmp_path):
    (tmp_path / "pyarrow.py").write_text("raise SystemExit")
    command(trained[0], "export", "t", "a", "--format", "parquet", cwd=tmp_path)
    assert len(pd.read_parquet(tmp_path / "a")) == 3


@pytest.mark.parametrize("name", ["a.parquet", "a.safetensors"])
def test_a_full_disk_leaves_the_old_file(client, new_table, tmp_path, name):
    table = new_table(64)
    table.assign(range(20000), np.random.default_rng(0).normal(size=(20000, 64)))
    (path := tmp_path / name).write_text("old")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    environment = os.environ | {"SHERWOOD_TRANSPORT": "grpc"}  # Shared memory is a file too.
    said = command(client, "export", table.name, path, code=1, preexec_fn=limit, env=environment)
    assert f"cannot write {path}" in said and "File too large" in said
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_the_old_file(tmp_path, number):
    (path := tmp_path / "a.parquet").write_text("old")
    # A converter that never answers holds the export after it has made its draft.
    (python := tmp_path / "python").write_text("#!/bin/sh\nexec sleep 600\n")
    python.chmod(0o700)
    with sherwood.local() as client:
        client.create_table("t", 1)
        export = subprocess.Popen(
            [program("sherwood"), "export", "t", path, "--servers", client.servers],
            env=os.environ | {"SHERWOOD_PYTHON": str(python)},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        eventually(lambda: descendants(export.pid))
        [converter] = descendants(export.pid)
        assert any(tmp_path.glob("a.parquet.partial-*"))
        export.send_signal(number)
        assert export.wait() == -number
    eventually(lambda: state_of(converter) in (None, "Z"))
    assert set(tmp_path.iterdir()) == {path, python} and path.read_text() == "old"
