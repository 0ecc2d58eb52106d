import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

import sherwood
from helpers import program, run
from sherwood import InvalidArgumentError
from sherwood._settings import KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_defaults_are_those_of_the_command(client, new_table, kind):
    setting = "optimizer" if hasattr(KINDS[kind], "lr") else "initializer"
    command = program("sherwood"), "--servers", client.servers
    run(*command, "create", "t0", "--dim=4", f"--{setting}={kind}")
    # It would raise if any setting differed.
    assert getattr(new_table(**{setting: KINDS[kind]()}).config, setting) == KINDS[kind]()


def test_every_setting_reaches_the_servers(client, new_table):
    settings = dict(
        dim=3,
        optimizer=sherwood.Adam(0.1, 0.2, 0.3, 0.4, 0.5),
        initializer=sherwood.Normal(0.6, 0.7),
        seed=2**64 - 1,
        layout="packed",
        dtype="bfloat16",
        min_count=1,
        admit_probability=0.1,
        ttl_seconds=50,
        max_rows=6000,
        eviction="lfu",
        half_life_seconds=70,
    )
    new_table(**settings)
    assert client.table("t0").config == sherwood.TableConfig("t0", **settings)
    shown = run(program("sherwood"), "--servers", client.servers, "tables", "t0").stdout
    assert "adam(lr=0.1, beta1=0.2, beta2=0.3, eps=0.4, weight_decay=0.5)" in shown
    assert "admit_probability=0.1, ttl_seconds=50, max_rows=6000, eviction=lfu" in shown
    with pytest.raises(sherwood.AlreadyExistsError, match="dim"):
        client.create_table("t0", **settings | {"dim": 4})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dim": -1}, "dim must be an integer from 0"),
        ({"dim": 4.0}, "dim must be an integer"),
        ({"dim": 5000}, "4096|4,096"),
        ({"optimizer": "adam"}, "optimizer must be one of Sherwood's"),
        ({"optimizer": sherwood.Adam}, "optimizer must be one of Sherwood's"),
        ({"optimizer": sherwood.Uniform()}, "optimizer must be one of Sherwood's"),
        ({"optimizer": sherwood.SGD(lr=None)}, "lr must be a number, not None"),
        ({"optimizer": sherwood.SGD(lr=1e300)}, "lr"),
        ({"dtype": "float64"}, "dtype must be one of 'float32', 'float16', 'bfloat16'"),
        ({"eviction": None}, "eviction must be one of"),
    ],
)
def test_bad_settings_are_named(new_table, settings, message):
    with pytest.raises(InvalidArgumentError, match=message):
        new_table(**settings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0}, "timeout"),
        ({"timeout": float("nan")}, "timeout"),
        ({"timeout": float("inf")}, "timeout"),
        ({"timeout": None}, "timeout must be a number"),
        ({"max_async_calls": 0}, "max_async_calls"),
        ({"credentials": "ca.pem"}, "credentials must be sherwood.Credentials"),
    ],
)
def test_bad_options_are_named(client, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        sherwood.connect(client.servers, **options)


def test_alter_changes_only_what_is_given(client, new_table):
    before = new_table(ttl_seconds=100, max_rows=5000, eviction="lfu").config
    client.admin.alter_table("t0", optimizer=sherwood.SGD(0.5))
    client.admin.alter_table("t0", eviction="lru", min_count=2)
    with pytest.raises(InvalidArgumentError, match="admit_probability"):
        client.admin.alter_table("t0", optimizer=sherwood.SGD(0.9), admit_probability=7)
    with pytest.raises(InvalidArgumentError, match="needs max_rows=0"):
        client.admin.alter_table("t0", eviction="none")
    assert client.table("t0").config == dataclasses.replace(
        before, optimizer=sherwood.SGD(0.5), eviction="lru", min_count=2, half_life_seconds=0
    )


def test_describe_shrink_and_drop(client, new_table):
    table = new_table(min_count=2)
    table.push([1, 1, 1, 2, 2, 3], np.ones((6, 4)))
    [info] = client.admin.list_tables()
    assert (info.config, info.rows, info.waiting_keys) == (table.config, 2, 1)
    with pytest.raises(sherwood.AlreadyExistsError):
        client.create_table("t0", 4, min_count=2, exist_ok=False)
    for dry_run in True, False:
        assert client.admin.shrink_table("t0", min_count=3, dry_run=dry_run) == sherwood.Shrunk(
            1, 1
        )
    assert client.admin.describe_table("t0").rows == 1
    client.admin.drop_table("t0")
    with pytest.raises(sherwood.NotFoundError) as raised:
        table.push([1], np.ones((1, 4)))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), copy.code, str(copy)) == (
        sherwood.NotFoundError,
        "NOT_FOUND",
        str(raised.value),
    )


def test_describe_servers(client):
    infos = sherwood.describe_servers(client.servers)
    assert [(i.error, i.shard, i.shards, i.version) for i in infos] == [
        (None, shard, 2, sherwood.__version__) for shard in (0, 1)
    ]


def test_save_and_restore(client, new_table):
    table, other = new_table(optimizer=sherwood.Adagrad()), new_table()
    table.push_async([1, 2], np.ones((2, 4)))
    progress = []
    full = client.save(
        "full", metadata={"step": "1"}, on_progress=lambda *both: progress.append(both)
    )
    saved = table.pull([1, 2])
    assert progress[-1][0] > 0
    assert abs(full.time - datetime.now(timezone.utc)) < timedelta(hours=1)
    assert (full.metadata, [t.rows for t in full.tables]) == ({"step": "1"}, [2, 0])
    table.erase([1])
    [part] = client.begin_save("part", tables=["t0"], incremental=True).wait().tables
    assert (part.base, part.rows) == ("full", 1)
    assert [c.name for c in client.admin.list_checkpoints()] == ["full", "part"]

    other.assign([5], np.ones((1, 4)))
    assert client.restore("full", tables=["t0"]) == full
    assert (table.pull([1, 2]) == saved).all()
    assert other.size() == 1
    client.restore("part", live=True)
    assert table.size() == 1
    client.restore("part", weights_only=True)
    assert isinstance(client.table("t0").config.optimizer, sherwood.SGD)
    for tables in "t0", []:
        with pytest.raises(InvalidArgumentError, match="tables must be a list"):
            client.save("wrong", tables=tables)
    with pytest.raises(InvalidArgumentError, match="metadata must be a dict of strings"):
        client.save("wrong", metadata={"step": 1})
    with pytest.raises(ZeroDivisionError):
        client.restore("full", on_progress=lambda done, total: 1 / 0)
    client.restore("full")
    for name in "part", "full":
        client.admin.delete_checkpoint(name)
    assert client.admin.list_checkpoints() == []


@pytest.mark.parametrize(("reduction", "expected"), [("mean", -3), ("sum", -5)])
def test_a_group_takes_steps_together(client, new_table, reduction, expected):
    """Its workers are threads, so this also needs the GIL to be released."""
    table = new_table(dim=1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(-1))

    def work(worker):
        group = client.join_group("job", size=2, worker=worker, reduction=reduction)
        group.push([(table, [0], [[1 + 2 * worker]])])
        if worker == 0:
            group.leave()
        else:
            group.push()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    assert table.pull(0) == expected
    [info] = client.admin.list_groups()
    assert (info.name, info.reduction, info.step, info.left) == ("job", reduction, 2, [0])
