"""What users set and see of tables that spill."""

import json
import os
import re
import threading

import numpy as np
import pytest

import sherwood
from helpers import Server, eventually, program, run

# Rows this wide fill the least memory that a server may have in a few calls.
DIM = 4096
BATCH = 500


def rows_of(keys):
    return np.broadcast_to(np.asarray(keys, np.float32)[:, None], (len(keys), DIM))


def assign(table, first, count):
    for start in range(first, first + count, BATCH):
        keys = range(start, start + BATCH)
        table.assign(keys, rows_of(keys))


def small_server(folder, *flags):
    return Server(
        f"--data-dir={folder}", "--memory-limit=128MiB", "--durability=checkpoint",
        "--slots=16", "--metrics-listen=127.0.0.1:0", *flags,
    )  # fmt: skip


def command(server, *arguments, **options):
    return run(program("sherwood"), *arguments, "--servers", server.address, **options)


def as_json(server, *arguments):
    return json.loads(command(server, *arguments, "--json").stdout)


def test_a_job_keeps_working_when_an_operator_alters_spill(tmp_path):
    with sherwood.local(2, data_dir=tmp_path, disk_limit="64MiB") as client:
        assert not client.create_table("t", 2, ttl_seconds=60).config.spill
        with pytest.raises(sherwood.AlreadyExistsError, match="is off, not on.*alter t --spill"):
            client.create_table("t", 2, ttl_seconds=60, spill=True)
        with pytest.raises(sherwood.InvalidArgumentError, match="spill must be True or False"):
            client.admin.alter_table("t", spill="no")
        client.admin.alter_table("t", spill=True)
        for spill in False, True:
            config = client.create_table("t", 2, ttl_seconds=60, spill=spill).config
            assert (config.spill, config.ttl_seconds) == (True, 60)

        client.admin.copy_table("t", "same")
        client.admin.copy_table("t", "plain", spill=False)
        assert client.create_table("new", 2, spill=True).config.spill

        def limits():
            servers = sherwood.describe_servers(client.servers)
            return [server.spill.disk_limit_bytes for server in servers]

        eventually(lambda: limits() == [64 << 20] * 2)
    with sherwood.local(2, data_dir=tmp_path, checkpoint_dir=tmp_path / "saves") as client:
        spills = {each.config.name: each.config.spill for each in client.admin.list_tables()}
        assert spills == {"new": True, "plain": False, "same": True, "t": True}
        assert client.create_table("t", 2, ttl_seconds=60).config.spill
        client.save("a")
        assert all(
            table.config.spill == spills[table.config.name]
            for table in client.admin.list_checkpoints()[0].tables
        )


def test_an_alteration_that_is_partly_refused_changes_nothing(tmp_path):
    with sherwood.local() as client:
        before = client.create_table("t", 1).config
        with pytest.raises(sherwood.FailedPreconditionError, match="no data dir"):
            client.admin.alter_table("t", optimizer=sherwood.SGD(5), spill=True)
        assert client.table("t").config == before
    with sherwood.local(data_dir=tmp_path) as client:
        client.create_table("t", 1)
        alter = ["alter", "t", "--spill", "--lr=-1", "--servers", client.servers]
        assert "lr must be 0 or more" in run(program("sherwood"), *alter, ok=False).stderr
        assert client.table("t").config == before


def test_no_table_spills_unless_every_server_has_a_data_directory(tmp_path):
    with (
        Server("--shards=2", f"--data-dir={tmp_path}") as first,
        Server("--shards=2", "--shard=1") as second,
        sherwood.connect([first.address, second.address]) as client,
    ):
        client.create_table("t", 1)
        for call in (
            lambda: client.create_table("u", 1, spill=True),
            lambda: client.admin.alter_table("t", spill=True),
            lambda: client.admin.copy_table("t", "u", spill=True),
        ):
            with pytest.raises(sherwood.FailedPreconditionError, match="shard 1.*no data dir"):
                call()
        client.admin.alter_table("t", spill=False)
        (table,) = client.admin.list_tables()
        assert (table.config.name, table.config.spill, table.hits.rate) == ("t", False, None)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("sherwood-server --data-dir=d --disk-limit=1MiB", "at least 16MiB"),
        ("sherwood-server --in-memory --disk-limit=1GiB", "exclude each other"),
        ("sherwood-server --listen=127.0.0.1:0 --disk-limit=1GiB", "needs --data-dir"),
        ("sherwood-server --follow-checkpoints=. --disk-limit=1GiB", "keeps no files"),
        ("sherwood up --port=0 --in-memory --disk-limit=1GiB", "exclude each other"),
    ],
)
def test_a_disk_limit_that_makes_no_sense_is_refused(tmp_path, flags, cause):
    name, *rest = flags.split()
    result = run(program(name), *rest, ok=False, cwd=tmp_path)
    assert result.returncode == 2
    assert "--disk-limit" in result.stderr and cause in result.stderr


def test_the_command_sets_spill_and_says_nothing_of_it_otherwise(tmp_path):
    with small_server(tmp_path / "data") as server:
        assert not as_json(server, "create", "t", "--dim=1")["spill"]
        for arguments in ["tables"], ["tables", "t"], ["status"]:
            assert "hit rate" not in command(server, *arguments).stdout.lower()
        assert as_json(server, "status")[0]["spill"] is None
        assert not any("spill" in name for name in server.metrics())

        assert as_json(server, "alter", "t", "--spill")["spill"]
        assert as_json(server, "alter", "t", "--lr=1")["spill"]
        assert as_json(server, "copy", "t", "same")["spill"]
        assert not as_json(server, "copy", "t", "plain", "--no-spill")["spill"]
        assert not as_json(server, "alter", "t", "--no-spill")["spill"]
        assert as_json(server, "create", "new", "--dim=1", "--spill")["spill"]
        for value in "true", "false":
            variables = os.environ | {"SHERWOOD_SPILL": value}
            created = command(server, "create", value, "--dim=1", "--json", env=variables)
            assert json.loads(created.stdout)["spill"] == json.loads(value)
        (tmp_path / "rows.tsv").write_text("7\t1\n")
        command(server, "import", "imported", tmp_path / "rows.tsv", "--spill")
        assert as_json(server, "tables", "imported")["spill"]
        refused = command(server, "import", "plain", tmp_path / "rows.tsv", "--spill", ok=False)
        assert "spill is off, not on" in refused.stderr


def test_every_view_shows_cold_rows_and_damage_names_its_file(tmp_path):
    count = 10_000
    with small_server(tmp_path) as server, sherwood.connect(server.address) as client:
        table = client.create_table("t", DIM, spill=True)
        assign(table, 0, count)
        for keys in range(BATCH), range(count - BATCH, count):
            np.testing.assert_array_equal(table.pull(keys), rows_of(keys))

        def views_agree():
            """Rows may still be on their way to the disk."""
            info = client.admin.describe_table("t")
            spill = sherwood.describe_servers(server.address)[0].spill
            listed = as_json(server, "tables")[0]
            status = as_json(server, "status")[0]["spill"]
            metrics = server.metrics()
            names = "hot_rows", "cold_rows", "disk_bytes"
            views = [
                [info.rows - info.cold_rows, info.cold_rows, info.disk_bytes],
                [getattr(spill, name) for name in names],
                [listed[name] for name in names],
                [status[name] for name in names],
                [metrics[f'sherwood_table_{name}{{table="t"}}'] for name in names],
            ]
            line = rf" +{listed['hot_rows']:,} +{info.cold_rows:,} +{info.hits.rate:.1%} "
            return (
                all(view == views[0] for view in views)
                and info.hits.rate == listed["hit_rate"] == status["hit_rate"]
                and re.search("\nt" + line, command(server, "tables").stdout)
                and re.search(server.address + line, command(server, "status").stdout)
            )

        eventually(views_agree)
        info, metrics = client.admin.describe_table("t"), server.metrics()
        assert info.rows == count and 0 < info.cold_rows < count
        assert info.disk_bytes >= info.cold_rows * DIM * 4
        assert info.hits.hot + info.hits.cold == 2 * BATCH and 0 < info.hits.rate < 1
        assert metrics['sherwood_table_cold_hits_total{table="t"}'] == info.hits.cold
        assert metrics['sherwood_table_disk_reads_total{table="t"}'] >= info.hits.cold
        assert metrics['sherwood_table_disk_written_bytes_total{table="t"}'] >= info.disk_bytes
        assert metrics["sherwood_spill_full"] == metrics["sherwood_spill_failing"] == 0
        # The alert for memory takes this difference.
        unspillable = metrics["sherwood_row_memory_bytes"] - metrics["sherwood_spillable_bytes"]
        assert unspillable < metrics["sherwood_row_memory_limit_bytes"] / 2

        for path in (tmp_path / "cold").iterdir():
            with path.open("r+b") as file:
                file.write(b"x" * path.stat().st_size)
        for accept in False, True:
            with (
                sherwood.connect(server.address, accept_data_loss=accept) as reader,
                pytest.raises(sherwood.DataLossError, match=f"{tmp_path}/cold/.* is damaged"),
            ):
                reader.table("t").pull(range(BATCH, 2 * BATCH))
        assert sherwood.describe_servers(server.address)[0].spill.failed_reads > 0


def test_a_follower_serves_a_table_that_spills(tmp_path):
    with sherwood.local(data_dir=tmp_path) as training:
        training.create_table("t", 1, spill=True).assign([7], [[3]])
        with sherwood.local(follow=training) as serving:
            assert serving.create_table("t", 1, spill=True).pull([7]) == 3
            assert sherwood.describe_servers(serving.servers)[0].spill is None


def test_keys_that_are_turned_away_blame_the_disk_limit(tmp_path):
    with (
        small_server(tmp_path, "--disk-limit=32MiB") as server,
        sherwood.connect(server.address) as client,
    ):
        table = client.create_table("t", DIM, spill=True)
        cause = "cold rows fill the --disk-limit of 32 MiB"
        with pytest.raises(sherwood.ResourceExhaustedError, match=cause) as raised:
            assign(table, 0, 20_000)
        assert "memory" not in str(raised.value)
        status = command(server, "status").stdout
        assert f"{server.address} is full: {cause}" in status and " full\n" in status
        metrics = server.metrics()
        assert metrics["sherwood_spill_full"] == 1 and metrics["sherwood_spill_fullness"] >= 1
        assert metrics["sherwood_spill_disk_bytes"] <= metrics["sherwood_spill_disk_limit_bytes"]

        with pytest.raises(sherwood.ResourceExhaustedError, match="at their memory limit"):
            assign(client.create_table("plain", DIM), 0, 20_000)


def test_a_write_waits_for_a_disk_that_takes_no_rows(tmp_path):
    with (
        small_server(tmp_path) as server,
        sherwood.connect(server.address) as client,
        sherwood.connect(server.address, timeout=2) as hasty,
    ):
        obstacle = tmp_path / "cold"
        obstacle.touch()
        table = client.create_table("t", DIM, spill=True)
        with pytest.raises(sherwood.DeadlineExceededError, match=str(obstacle)):
            assign(hasty.table("t"), 0, 20_000)
        status = command(server, "status").stdout
        assert " no disk\n" in status and str(obstacle) in status
        assert server.metrics()["sherwood_spill_failing"] == 1

        def mend_after_a_refusal(before):
            eventually(lambda: server.calls("Assign") > before)
            obstacle.unlink()
            obstacle.mkdir()

        mender = threading.Thread(target=mend_after_a_refusal, args=[server.calls("Assign") + 4])
        mender.start()
        assign(table, 20_000, 4 * BATCH)
        mender.join()
        assert obstacle.is_dir()
        keys = range(20_000, 20_000 + BATCH)
        np.testing.assert_array_equal(table.pull(keys), rows_of(keys))
