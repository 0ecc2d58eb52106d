import dataclasses

import numpy as np
import pytest

import sherwood

KEYS = np.arange(500)


@pytest.fixture
def trained(new_table):
    table = new_table(optimizer=sherwood.Adagrad(0.5), eviction="lfu")
    table.push(KEYS, np.random.default_rng(1).normal(size=(len(KEYS), 4)).astype(np.float32))
    return table


def test_a_copy_has_the_settings_that_were_not_given(client, trained):
    client.admin.copy_table("t0", "same")
    assert client.table("same").config == dataclasses.replace(trained.config, name="same")
    np.testing.assert_array_equal(client.table("same").pull(KEYS), trained.pull(KEYS))

    progress = []
    changes = dict(dim=3, dtype="float16", optimizer=sherwood.Adam(), eviction="lru")
    client.admin.copy_table("t0", "small", **changes, on_progress=lambda *at: progress.append(at))
    small = client.table("small")
    assert small.config == dataclasses.replace(
        trained.config, name="small", half_life_seconds=0, **changes
    )
    np.testing.assert_array_equal(small.pull(KEYS), trained.pull(KEYS)[:, :3].astype(np.float16))
    assert progress[-1][0] == progress[-1][1] > 0
    with pytest.raises(sherwood.AlreadyExistsError, match="'same' exists"):
        client.admin.copy_table("t0", "same")


def test_ctrl_c_leaves_no_copy(client, trained):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.admin.copy_table("t0", "copy", on_progress=interrupt)
    client.create_table("copy", 1, exist_ok=False)


def test_rename_and_restore_under_another_name(client, trained):
    saved = trained.pull(KEYS)
    client.save("before-rename")
    client.admin.rename_table("t0", "new")
    trained.assign(KEYS, np.ones_like(saved))
    client.restore("before-rename", new_names={"t0": "old"})
    client.admin.delete_checkpoint("before-rename")
    assert [table.config.name for table in client.admin.list_tables()] == ["new", "old"]
    np.testing.assert_array_equal(client.table("new").pull(KEYS), np.ones_like(saved))
    np.testing.assert_array_equal(client.table("old").pull(KEYS), saved)
    with pytest.raises(sherwood.InvalidArgumentError, match="new_names must be a dict"):
        client.restore("before-rename", new_names=["t0"])
