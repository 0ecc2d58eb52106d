"""Saving and loading, and pretrained rows."""

import copy

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from twins import DIM, Pair, assert_near, keys, rows_of

import sherwood
from sherwood import FailedPreconditionError
from sherwood.torch import Embedding, SparseOptimizer, keep_rows, load, prefetch, save


@pytest.fixture(autouse=True)
def no_checkpoints(client):
    yield
    for info in reversed(client.admin.list_checkpoints()):
        client.admin.delete_checkpoint(info.name)


def train(pair, steps=2):
    for _ in range(steps):
        pair.backward()
        pair.step()


def stray(pair):
    """Trains our model alone."""
    pair.ours(keys(9)).sum().backward()
    pair.dense.step()
    pair.sparse.step()
    pair.ours.zero_grad()


@pytest.mark.parametrize("fresh", [False, True])
def test_training_goes_on_from_a_save_as_if_it_had_not_stopped(client, pair, new_table, fresh):
    others = new_table(1)
    train(pair)
    save("a", pair.ours)
    train(pair)
    save("a", pair.ours, {"dense": pair.dense, "sparse": pair.sparse, "epoch": 3, "curve": [0.5]})
    stray(pair)
    others.assign([1], [[5]])
    if fresh:
        pair.use(nn.Sequential(Embedding(pair.table), nn.Linear(DIM, 1)))
    pair.sparse.param_groups[0]["lr"] = 7
    pair.ours(keys(2)).sum().backward()
    pair.dense.zero_grad()
    values = load("a", pair.ours, {"dense": pair.dense, "sparse": pair.sparse})
    assert values == {"epoch": 3, "curve": [0.5]}
    train(pair)
    pair.check()
    assert others.pull(1) == 5
    [info] = client.admin.list_checkpoints()
    assert [table.config.name for table in info.tables] == [pair.table.name]


def test_a_model_saves_and_loads_its_own_table_after_a_rename(client, pair):
    save("a", pair.ours)
    client.admin.rename_table(pair.table.name, "renamed")
    usurper = client.create_table(pair.table.name, 1)
    train(pair)
    save("a", pair.ours)
    stray(pair)
    usurper.assign([1], [[5]])
    load("a", pair.ours)
    pair.check()
    assert usurper.pull(1) == 5


def test_an_increment_has_its_own_dense_state(pair):
    for name in "a", "b":
        train(pair)
        save(name, pair.ours, incremental=True)
    stray(pair)
    load("b", pair.ours)
    pair.check()


def test_rows_that_were_prefetched_before_a_load_are_not_used(new_table):
    model = Embedding(new_table(1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0)))
    sparse, seen = SparseOptimizer(model), []
    save("a", model)
    for step, batch in enumerate(prefetch([torch.tensor([0])] * 5, model.request, repeatable=True)):
        if step == 3:
            load("a", model)
        seen.append((row := model(batch)).item())
        (-row).sum().backward()
        sparse.step()
    assert seen == [0, 0, 1, 0, 1]


def test_a_save_or_a_load_that_is_refused_changes_nothing(client, pair, new_table):
    assert load("a", pair.ours, missing_ok=True) == {}
    with pytest.raises(sherwood.NotFoundError, match="no checkpoint 'a'"):
        load("a", pair.ours)
    with pytest.raises(sherwood.InvalidArgumentError, match="numpy"):
        save("a", pair.ours, {"best": np.float64(1)})
    save("a", pair.ours)
    client.save("plain")
    train(pair)
    other = Embedding(new_table())
    for model, name in (other, "a"), (pair.ours, "plain"):
        with pytest.raises(sherwood.AlreadyExistsError, match="overwrite=True"):
            save(name, model)
    with pytest.raises(FailedPreconditionError, match="no dense state"):
        load("plain", pair.ours)
    with pytest.raises(sherwood.InvalidArgumentError, match=r"no state for \['dense'\]"):
        load("a", pair.ours, {"dense": pair.dense})
    with pytest.raises(sherwood.NotFoundError, match="no table 't1'"):
        load("a", other)
    with pytest.raises(RuntimeError, match="size mismatch"):
        load("a", nn.Sequential(Embedding(pair.table), nn.Linear(DIM, 2)))
    pair.check()
    save("plain", pair.ours, overwrite=True)
    load("plain", pair.ours)


def test_a_full_cluster_saves_a_large_dense_model(tmp_path):
    with sherwood.local(memory_limit="128MiB", checkpoint_dir=tmp_path) as client:
        table = client.create_table("t", 256)
        with pytest.raises(sherwood.ResourceExhaustedError):
            for first in range(0, 10**6, 4096):
                table.assign(np.arange(first, first + 4096), np.ones((4096, 256)))
        model, size = nn.Sequential(Embedding(table), nn.Linear(256, 40_000)), table.size()
        before = model[1].weight.detach().clone()
        save("a", model)
        nn.init.zeros_(model[1].weight)
        load("a", model)
        assert torch.equal(model[1].weight, before)
        assert table.size() == size


@pytest.mark.parametrize("then", ["keep", "restore", "restore first", "load the last"])
@pytest.mark.parametrize("live", [False, True])
def test_old_dense_weights_do_not_go_on_with_newer_rows(client, pair, then, live):
    train(pair)
    best = {name: each.cpu().clone() for name, each in pair.ours.state_dict().items()}
    client.save("best")
    pair.ours.load_state_dict(best)
    stray(pair)
    last, elsewhere = copy.deepcopy(pair.ours.state_dict()), sherwood.connect(client.servers)
    if then == "restore first":
        elsewhere.restore("best", live=live)
    pair.ours.load_state_dict(best)
    if then != "restore first":
        with pytest.raises(FailedPreconditionError, match="from step 2.*at step 3.*keep_rows"):
            pair.ours(keys(1))
    if then == "keep":
        keep_rows(pair.ours)
    elif then == "restore":
        elsewhere.restore("best", live=live)
    elif then == "load the last":
        pair.ours.load_state_dict(last)
    batch = keys(3)
    assert_near(pair.ours[0](batch), rows_of(pair.table)[batch])
    if "restore" in then:
        pair.check()


def test_halves_from_different_steps_are_never_taken_for_a_pair(pair):
    old = copy.deepcopy(pair.ours.state_dict())
    train(pair)
    save("a", pair.ours)
    for settle in lambda: None, lambda: load("a", pair.ours), lambda: keep_rows(pair.ours):
        settle()
        pair.ours.load_state_dict(old)
        for use in lambda: pair.ours(keys(1)), lambda: save("a", pair.ours):
            with pytest.raises(FailedPreconditionError, match="from step 0.*at step 2"):
                use()


@pytest.mark.filterwarnings("ignore:.*torch.distributed")
def test_distributed_checkpoint(client, pair, tmp_path):
    def state():
        weights, optimizer = get_state_dict(pair.ours, pair.dense)
        return {"model": weights, "dense": optimizer, "sparse": pair.sparse}

    train(pair)
    dcp.save(state(), checkpoint_id=tmp_path)
    pair.use(nn.Sequential(Embedding(pair.table), nn.Linear(DIM, 1)))
    pair.sparse.param_groups[0]["lr"] = 7
    dcp.load(loaded := state(), checkpoint_id=tmp_path)
    set_state_dict(
        pair.ours, pair.dense, model_state_dict=loaded["model"], optim_state_dict=loaded["dense"]
    )
    train(pair)
    pair.check()


def test_pretrained_rows_fill_only_what_a_trained_table_lacks(new_table):
    table = new_table(dim=1)
    table.assign([20], [[7]])
    batch, rows = torch.tensor([10, 20, -5]), [[1.0], [2.0], [3.0]]
    with pytest.raises(FailedPreconditionError, match="key 20.*overwrite=True"):
        Embedding.from_pretrained(table, rows, keys=batch)
    assert table.size() == 1
    trained = Embedding.from_pretrained(table, rows, keys=batch, freeze=False)
    assert trained(batch).ravel().tolist() == [1, 7, 3]
    frozen = Embedding.from_pretrained(table, rows, keys=batch, overwrite=True)
    assert frozen(batch).ravel().tolist() == [1, 2, 3]
    assert not frozen(batch).requires_grad


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("wire_dtype", ["float32", "float16", "bfloat16"])
def test_the_same_frozen_rows_may_be_given_again(client, new_table, dtype, wire_dtype):
    name, rows = new_table(dtype=dtype).name, torch.randn(500, DIM)
    table = sherwood.connect(client.servers, wire_dtype=wire_dtype).table(name)
    for _ in range(2):
        module = Embedding.from_pretrained(table, rows)
    torch.testing.assert_close(module(torch.arange(500)), rows, rtol=0.01, atol=1e-4)


def test_frozen_rows_that_could_not_stay_as_given_are_refused(new_table):
    for settings in {"ttl_seconds": 9}, {"max_rows": 10**4}, {"eviction": "lfu"}:
        with pytest.raises(FailedPreconditionError, match="would be lost"):
            Embedding.from_pretrained(new_table(1, **settings), [[1.0]])
    with pytest.raises(sherwood.InvalidArgumentError, match="key 4 is given more than one"):
        Embedding.from_pretrained(new_table(1), [[1.0], [2.0]], keys=[4, 4])


def test_a_pretrained_padding_row_is_in_the_state(table):
    pair = Pair(table, padding_idx=3)
    served = Embedding(table, padding_idx=3)
    served.load_state_dict(pair.ours[0].state_dict())
    assert_near(served(torch.arange(5)), pair.theirs[0].weight[:5])
