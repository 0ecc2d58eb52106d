import gc
import os
import signal
import subprocess
import sys
import threading

import pytest

import sherwood
from helpers import descendants, eventually, state_of


def started_by(start):
    before = set(descendants(os.getpid()))
    return start(), set(descendants(os.getpid())) - before


def test_closing_or_dropping_the_client_stops_the_servers():
    client, processes = started_by(lambda: sherwood.local(shards=2))
    assert len(processes) == 3
    client.close()
    assert not any(map(state_of, processes))

    table, processes = started_by(lambda: sherwood.local().create_table("t", 1))
    gc.collect()
    assert table.size() == 0
    del table
    gc.collect()
    assert not any(map(state_of, processes))

    admin, processes = started_by(lambda: sherwood.local().admin)
    gc.collect()
    assert admin.list_tables() == []
    del admin
    gc.collect()
    assert not any(map(state_of, processes))


@pytest.mark.parametrize("end", ["exit", "raise", "kill"])
def test_the_servers_end_with_the_process_and_not_with_its_children(end, tmp_path):
    code = """
import os, sherwood, sys
client = sherwood.local(shards=2)
if os.fork() == 0:
    sys.exit()
os.wait()
client.create_table("t", 1)
client.save("s")
reader, writer = os.pipe()
child = os.fork()
if child == 0:
    os.read(reader, 1)
print(child, flush=True)
assert input() == "exit"
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", code], text=True, env=environment, cwd=tmp_path, **pipes
    ) as parent:
        child = int(parent.stdout.readline())
        try:
            processes = set(descendants(parent.pid)) - {child}
            assert len(processes) == 3
            parent.kill() if end == "kill" else print(end, file=parent.stdin, flush=True)
            eventually(lambda: all(state_of(pid) in (None, "Z") for pid in processes))
        finally:
            os.kill(child, signal.SIGKILL)
    assert [path.name for path in tmp_path.iterdir()] == ["sherwood-checkpoints"]


def test_it_outlives_its_thread_and_ignores_another_clusters_variables(monkeypatch):
    monkeypatch.setenv("SHERWOOD_TLS_CA", "/nowhere")
    monkeypatch.setenv("SHERWOOD_DATA_DIR", "/dev/null/nowhere")
    clients = []
    thread = threading.Thread(target=lambda: clients.append(sherwood.local(slots=16)))
    thread.start()
    thread.join()
    with clients[0] as client:
        [info] = sherwood.describe_servers(client.servers, credentials=sherwood.Credentials())
    assert info.slots == 16


def test_a_save_outlives_the_cluster_and_nothing_else_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sherwood.local() as client:
        client.create_table("t", 1).assign([1], [[4]])
        assert client.admin.list_checkpoints() == []
        assert list(tmp_path.iterdir()) == []
        client.save("final")
        client.table("t").assign([1], [[5]])
        with pytest.raises(sherwood.AlreadyExistsError, match="overwrite"):
            client.save("final")
        client.save("final", overwrite=True)
    with sherwood.local(2) as client:
        assert client.admin.list_tables() == []
        client.restore("final")
        assert client.table("t").pull(1) == 5


def test_folders_keep_tables_and_checkpoints(tmp_path):
    with sherwood.local(
        2, data_dir=tmp_path / "data", durability="fsync", checkpoint_dir=tmp_path / "saves"
    ) as client:
        client.create_table("t", 1).assign([1], [[5]])
        client.save("s")
    with sherwood.local(2, data_dir=tmp_path / "data") as client:
        assert client.table("t").pull(1) == 5
    with sherwood.local(3, checkpoint_dir=tmp_path / "saves") as client:
        client.restore("s")
        assert client.table("t").pull(1) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 0}, "shards"),
        ({"slots": 3}, "slots"),
        ({"checkpoint_dir": "gs://127.0.0.1/saves"}, "is a URL"),
        ({"data_dir": "/dev/null/x"}, "Not a directory"),
    ],
)
def test_a_failure_to_start_says_why(options, message):
    before = descendants(os.getpid())
    with pytest.raises(sherwood.Error, match=message):
        sherwood.local(**options)
    assert descendants(os.getpid()) == before


def test_weight_decay_is_replayed_from_the_log_and_restored(tmp_path):
    folders = {"data_dir": tmp_path / "data", "checkpoint_dir": tmp_path / "saves"}
    optimizer = sherwood.SGD(0.5, weight_decay=1)
    with sherwood.local(**folders) as client:
        table = client.create_table("t", 1, optimizer=optimizer, initializer=sherwood.Constant(8))
        table.push([1], [[0]])
        client.save("a")
        table.push([1], [[0]])
    with sherwood.local(**folders) as client:
        assert client.table("t").pull(1) == 2
        client.admin.drop_table("t")
        client.restore("a")
        assert (client.table("t").config.optimizer, client.table("t").pull(1)) == (optimizer, 4)
