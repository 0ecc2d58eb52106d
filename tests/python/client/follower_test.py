import numpy as np
import pytest

import sherwood
from helpers import eventually


def test_local_followers_serve_the_tables_that_they_are_given(client, new_table):
    table, other = new_table(8), new_table(8)
    rows = np.random.default_rng(1).uniform(-1, 1, (100, 8)).astype(np.float32)
    table.assign(range(100), rows)
    with sherwood.local(3, follow=client, dtype="int8", tables=[table.name]) as serving:
        served = serving.create_table(table.name, 8, optimizer=sherwood.Adam())
        eventually(lambda: served.size() == 100)
        pulled = served.pull(range(101))
        assert 0 < np.abs(pulled[:100] - rows).max() < 2 / 500
        assert not pulled[100].any()
        with pytest.raises(sherwood.NotFoundError):
            serving.table(other.name)
        with pytest.raises(sherwood.FailedPreconditionError, match="read-only"):
            served.push([1], rows[:1])

        for server in sherwood.describe_servers(serving.servers):
            follower = server.follower
            assert (follower.source, follower.dtype) == (client.servers, "int8")
            assert follower.ready and not follower.trouble and follower.lag_s >= 0
    assert sherwood.describe_servers(client.servers)[0].follower is None


@pytest.mark.parametrize("spell", [str, lambda path: path])
def test_local_followers_serve_a_folder_of_checkpoints(tmp_path, spell):
    with sherwood.local(checkpoint_dir=tmp_path) as training:
        table = training.create_table("t", 1)
        for name, weight in ("old", 1), ("new", 2):
            table.assign([7], [[weight]])
            training.save(name)
    with sherwood.local(follow=spell(tmp_path), pin="old") as serving:
        assert serving.table("t").pull([7]) == 1
        follower = sherwood.describe_servers(serving.servers)[0].follower
        assert (follower.checkpoint, follower.pinned) == ("old", True)


def test_settings_that_make_no_sense_are_refused(client):
    with pytest.raises(sherwood.InvalidArgumentError, match="need `follow`"):
        sherwood.local(dtype="int8")
    with pytest.raises(sherwood.InvalidArgumentError, match="a list"):
        sherwood.local(follow=client, tables="items")
    with pytest.raises(sherwood.FailedPreconditionError, match="int4"):
        sherwood.local(follow=client, dtype="int4")


def test_servers_pool_bags(client, new_table):
    table = new_table(2)
    table.assign(range(40), np.arange(80).reshape(40, 2))
    with sherwood.connect(client.servers, pool_on_servers=True) as pooling:
        bags = sherwood.Bags([0, 32, 32, 40], "mean")
        means = pooling.table(table.name).pull(range(40), bags=bags)
    assert means.tolist() == [[31, 32], [0, 0], [71, 72]]
