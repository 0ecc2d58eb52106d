import os
import pickle
import shutil
import sys
import textwrap

import numpy as np
import pytest

import sherwood
from exports import by_key, contents
from helpers import ROOT, descendants, run
from sherwood import Checkpoint

RANDOM = np.random.default_rng(0)


@pytest.fixture
def cluster(tmp_path):
    with sherwood.local(shards=2, slots=4, checkpoint_dir=tmp_path) as client:
        yield client


def weights_of(rows):
    return by_key(rows.keys, rows.weights)


def test_it_describes_a_checkpoint_as_the_servers_do(cluster, tmp_path, monkeypatch):
    cluster.create_table("a", 3, optimizer=sherwood.Ftrl(l1=0.1), dtype="bfloat16", seed=2**64 - 1)
    cluster.create_table("b", 1, admit_probability=0.3, eviction="lfu").assign([1], [[2]])
    attachment = RANDOM.bytes(5 << 20)
    info = cluster.save("one", attachment=attachment, metadata={"note": "naïve\nlines"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHERWOOD_CHANGES", "true")
    checkpoint = pickle.loads(pickle.dumps(Checkpoint("one")))
    monkeypatch.chdir("/")
    assert list(checkpoint.tables.values()) == info.tables
    for field in "name", "time", "bytes", "metadata":
        assert getattr(checkpoint, field) == getattr(info, field)
    assert checkpoint.read("a", state=True).state.shape == (0, 6)
    assert checkpoint.attachment() == attachment
    assert checkpoint.read("b").state is None
    assert checkpoint.read("b", state=True).state.shape == (1, 0)


def test_it_reads_a_chain_whole_and_in_batches(cluster, tmp_path):
    table = cluster.create_table("t", 40, optimizer=sherwood.Adagrad())
    gradients = RANDOM.normal(size=(5000, 40)).astype(np.float32)
    table.push(range(5000), gradients)
    cluster.save("base")
    table.erase(range(4990, 5000))
    table.push([0], gradients[:1])
    cluster.save("next", incremental=True)

    checkpoint = Checkpoint(tmp_path / "next")
    rows = checkpoint.read("t", state=True)
    assert weights_of(rows) == contents(table)
    assert (rows.counts == 1 + (rows.keys == 0)).all()
    assert (rows.state == gradients[rows.keys] ** 2 * rows.counts[:, None].astype("f4")).all()
    batches = list(checkpoint.scan("t", 2000))
    assert list(map(len, batches)) == [2000, 2000, 990]
    assert (np.concatenate([batch.weights for batch in batches]) == rows.weights).all()

    before = set(descendants(os.getpid()))
    next(checkpoint.scan("t", 1))
    assert set(descendants(os.getpid())) == before


@pytest.mark.parametrize("count", [10, 1500], ids=["they are listed", "a slot is saved whole"])
def test_changes(cluster, tmp_path, count):
    table = cluster.create_table("t", 1, min_count=2)
    table.assign(range(8000), RANDOM.normal(size=(8000, 1)))
    cluster.save("base")
    keys = Checkpoint(tmp_path / "base").read("t").keys.tolist()  # They come slot by slot.
    waits, returns, *erased = keys[:count]
    table.erase(keys[:count])
    table.push([waits, 9000, keys[count], keys[-1]], np.ones((4, 1)))  # Two now wait for a row.
    table.assign([returns, 9001], np.ones((2, 1)))
    assert (cluster.save("next", incremental=True).bytes > 8000) == (count > 10)

    checkpoint = Checkpoint(tmp_path / "next")
    changed = [returns, keys[count], keys[-1], 9001]
    assert weights_of(checkpoint.read("t", changes=True)) == by_key(changed, table.pull(changed))
    assert sorted(checkpoint.erased_keys("t")) == sorted([waits, *erased])


@pytest.mark.parametrize("kind", ["fixed", "elastic"])
def test_it_reads_format_version_1(kind):
    folder = ROOT / "tests/fixtures/v1" / kind
    checkpoint = Checkpoint(folder / "saves/end")
    lines = []
    for name in checkpoint.tables:
        rows = checkpoint.read(name)
        for key, count, row in zip(rows.keys, rows.counts, rows.weights.view("u4"), strict=True):
            lines.append(" ".join(map(str, [name, key, count, *row])))
    assert sorted(lines) == (folder / "rows.txt").read_text().splitlines()


def test_failures(cluster, tmp_path):
    cluster.create_table("t", 8).assign(range(1000), np.ones((1000, 8)))
    cluster.save("one")
    checkpoint = Checkpoint(tmp_path / "one")
    with pytest.raises(sherwood.NotFoundError, match="none"):
        Checkpoint(tmp_path / "none")
    with pytest.raises(sherwood.NotFoundError, match="no table 'u'"):
        checkpoint.read("u")
    with pytest.raises(sherwood.InvalidArgumentError, match="needs an increment"):
        checkpoint.read("t", changes=True)
    with pytest.raises(sherwood.InvalidArgumentError, match="s3://"):
        Checkpoint("gs://bucket/one")

    copy = shutil.copytree(tmp_path / "one", tmp_path / "copy")
    with next(copy.glob("*-1")).open("r+b") as part:
        part.seek(2000)
        part.write(b"damage")
    with pytest.raises(sherwood.DataLossError, match="sherwood-part"):
        Checkpoint(copy).read("t")

    cluster.save("one", overwrite=True)
    with pytest.raises(sherwood.AbortedError, match="overwritten"):
        checkpoint.read("t")


def test_it_reads_from_s3():
    code = """
        import sherwood
        from sherwood import Checkpoint

        with sherwood.local(shards=2, checkpoint_dir="s3://sherwood/saves") as client:
            table = client.create_table("t", 1)
            table.assign([1, 2, 3], [[10], [20], [30]])
            client.save("base")
            table.erase([1])
            table.assign([2], [[25]])
            client.save("next", incremental=True, attachment=b"dense")
        saved = Checkpoint("s3://sherwood/saves/next/")
        assert sorted(saved.read("t").weights.ravel()) == [25, 30]
        assert saved.read("t", changes=True).keys.tolist() == [2]
        assert (saved.erased_keys("t").tolist(), saved.attachment()) == ([1], b"dense")
    """
    path = os.pathsep.join([os.environ["PATH"], str(ROOT / "build/s3-tools/bin")])
    if not shutil.which("weed", path=path):
        pytest.skip("SeaweedFS is not installed")
    with_s3 = sys.executable, ROOT / "scripts/lib/seaweedfs.py"
    run(*with_s3, sys.executable, "-c", textwrap.dedent(code), env=os.environ | {"PATH": path})
