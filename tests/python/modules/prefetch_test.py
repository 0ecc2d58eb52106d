import contextlib
import threading

import pytest
import torch
from torch.utils.data import DataLoader

import sherwood
from helpers import Server, ctrl_c, eventually
from sherwood.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    SparseOptimizer,
    prefetch,
)

COUNTS = {"optimizer": sherwood.SGD(1), "initializer": sherwood.Constant(0)}


@pytest.fixture
def counter(new_table):
    return Embedding(new_table(1, **COUNTS))


def count(module, batch):
    """Adds one to the row, and returns what it read."""
    row = module(batch)
    (-row).sum().backward()
    SparseOptimizer(module).step()
    return row.item()


def zeros(batches):
    return [torch.tensor([0]) for _ in range(batches)]


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("staleness", [0, 1, 3, 50])
def test_staleness_is_bounded_or_exact(counter, staleness, repeatable):
    batches = prefetch(zeros(20), counter.request, staleness=staleness, repeatable=repeatable)
    for step, batch in enumerate(batches):
        oldest = max(step - staleness, 0)
        assert oldest <= count(counter, batch.clone()) <= (oldest if repeatable else step)
    assert counter.table.pull(0) == 20
    assert count(counter, torch.tensor([0])) == 20


def test_steps_and_prefetched_lookups_do_not_wait_for_servers():
    with Server() as server:
        client = sherwood.connect(server.address)
        module = Embedding(client.create_table("t", 1, **COUNTS))
        batches = prefetch(zeros(3), module.request, staleness=2)
        first = next(batches)
        client.flush()
        with server.frozen():
            assert count(module, first) == 0
            assert count(module, next(batches)) == 0
        batches.close()
        assert module.table.pull(0) == 2


def test_a_push_does_not_wait_for_a_pull(counter, monkeypatch):
    batches = prefetch(zeros(3), counter.request)
    next(batches)
    pushed = threading.Event()
    kind = type(counter.request(torch.tensor([0]))._lookup)
    start = kind.start

    def held_up(lookup):
        pull = start(lookup)
        return lambda: pushed.wait(60) and pull()

    monkeypatch.setattr(kind, "start", held_up)
    try:
        count(counter, next(batches))
        eventually(lambda: counter.table.pull(0) == 1)
    finally:
        pushed.set()
    assert count(counter, next(batches)) == 1


def test_several_modules_and_lookups(new_table):
    table = new_table(1, **COUNTS)
    model = torch.nn.ModuleList([EmbeddingBag(table, "sum"), EmbeddingBagCollection({"a": table})])
    sparse = SparseOptimizer(model)

    def requests(batch):
        return [
            model[0].request(batch),
            model[1].request({"a": batch}),
            model[0].request(batch + 1),
        ]

    seen = []
    for batch in prefetch([torch.tensor([[0]])] * 4, requests, repeatable=True):
        rows = torch.cat([model[0](batch + 1), model[0](batch), model[1]({"a": batch})["a"]])
        (-rows).sum().backward()
        sparse.step()
        seen.append(rows.ravel().tolist())
    assert seen == [[0, 0, 0], [0, 0, 0], [1, 2, 2], [2, 4, 4]]


def test_another_lookup_reads_fresh_rows(counter):
    with pytest.warns(UserWarning, match="different arguments"):
        seen = [count(counter, batch + 1) for batch in prefetch(zeros(3), counter.request)]
    assert seen == [0, 1, 2]


def test_skipping_batches_and_leaving_early(counter):
    for step, batch in enumerate(prefetch(zeros(20), counter.request, staleness=2)):
        if step == 9:
            break
        if step % 3 == 0:
            count(counter, batch)
    assert counter.table.pull(0) == 3
    count(counter, torch.tensor([0]))
    assert counter.table.pull(0) == 4


def test_a_save_has_every_step_before_it(client, counter):
    for step, batch in enumerate(prefetch(zeros(10), counter.request, staleness=4)):
        count(counter, batch)
        if step == 5:
            client.save("midway")
    client.restore("midway")
    client.admin.delete_checkpoint("midway")
    assert counter.table.pull(0) == 6


@pytest.mark.parametrize("ahead", [False, True])
def test_one_ctrl_c_ends_a_loop_whose_server_is_stuck(ahead):
    with Server() as server:
        client = sherwood.connect(server.address, timeout=3600)
        module = Embedding(client.create_table("t", 1, **COUNTS))
        with server.frozen(), ctrl_c():
            for batch in prefetch(zeros(3), module.request) if ahead else zeros(3):
                count(module, batch)
        assert count(module, torch.tensor([0])) == 0


def test_the_step_that_raises_an_earlier_failure_is_not_lost(counter):
    sparse, failures = SparseOptimizer(counter), 0
    for step, batch in enumerate(prefetch(zeros(6), counter.request, staleness=0)):
        (counter(batch).sum() * (torch.nan if step == 1 else -1)).backward()
        try:
            sparse.step()
        except sherwood.InvalidArgumentError:
            failures += 1
        sparse.zero_grad()
    assert (counter.table.pull(0), failures) == (5, 1)


@pytest.mark.parametrize("bad", [0, 4])
def test_a_failed_push_is_raised(counter, bad):
    sparse = SparseOptimizer(counter)
    with pytest.raises(sherwood.InvalidArgumentError, match="t0"):
        for step, batch in enumerate(prefetch(zeros(5), counter.request)):
            (counter(batch).sum() * (torch.nan if step == bad else 1)).backward()
            sparse.step()


def test_forked_loaders_work_while_the_parent_pulls(counter, device):
    with torch.device("cpu"):
        loader = DataLoader([0] * 10, num_workers=2, multiprocessing_context="fork")
        for _ in range(2):
            for batch in prefetch((batch.to(device) for batch in loader), counter.request):
                count(counter, batch)
        assert counter.table.pull(0) == 20

        loader = DataLoader(
            [0], num_workers=1, multiprocessing_context="fork", collate_fn=counter.table.pull
        )
        with pytest.raises(sherwood.FailedPreconditionError, match="spawn"):
            list(loader)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"requests": None}, "a function"),
        ({"requests": lambda batch: None}, "not NoneType"),
        ({"requests": print, "staleness": -1}, "staleness"),
    ],
)
def test_bad_input_says_what_is_wrong(arguments, message):
    with pytest.raises(sherwood.InvalidArgumentError, match=message):
        list(prefetch([1], **arguments))


def test_requests_and_steps_may_come_on_any_stream_and_never_make_it_wait(new_table, device):
    """On the CPU this checks only the result."""
    table = new_table(1, **COUNTS)
    model = EmbeddingBagCollection({"a": table, "b": table}, "mean", padding_idx=9)
    sparse, scaler = SparseOptimizer(model), torch.amp.GradScaler(device)
    scaler.scale(torch.zeros(1))
    batches = [torch.tensor([[[0, 9], [1, 9]]])] * 30
    with contextlib.ExitStack() as stack:
        if device == "cuda":
            torch.cuda.synchronize()
            stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
            torch.cuda.set_sync_debug_mode("error")
        for batch in prefetch(batches, model.request):
            scaler.scale(-sum(model(batch).values()).sum()).backward()
            scaler.unscale_(sparse)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5**0.5)
            scaler.step(sparse)
            scaler.update()
    assert table.pull([0, 1, 9]).ravel() == pytest.approx([15, 15, 0], abs=1e-3)
