import contextlib

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from twins import Pair, assert_near, keys, rows_of

import sherwood
from sherwood.torch import Embedding, SparseOptimizer, clip_grad_norm_


def test_gradients_accumulate_until_a_step(pair):
    before = rows_of(pair.table)
    pair.backward()
    for loss in pair.backward(retain_graph=True):
        loss.backward()
    assert_near(rows_of(pair.table), before)
    pair.step()
    pair.sparse.step()  # With nothing to push.
    pair.check()


def test_a_kept_graph_can_go_backward_after_a_step(pair):
    batch = keys(5)
    losses = [model[0](batch).sum() for model in pair.models]
    for _ in range(2):
        for loss in losses:
            loss.backward(retain_graph=True)
        pair.step()
        pair.backward()
    pair.check()


def test_keys_may_be_overwritten_before_the_step(pair):
    batch = keys(5)
    for model in pair.models:
        model(batch).sum().backward()
    batch.zero_()
    pair.step()
    pair.check()


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("by", ["model", "optimizers"])
@pytest.mark.parametrize("again", [True, False])
def test_zero_grad_discards(pair, by, set_to_none, again):
    pair.backward()
    for each in pair.models if by == "model" else pair.optimizers:
        each.zero_grad(set_to_none)
    if again:
        pair.backward()
    pair.step()
    pair.check()


def test_a_bad_event_time_costs_no_gradients(pair):
    pair.backward()
    with pytest.raises(sherwood.InvalidArgumentError, match="event_time"):
        pair.sparse.step(event_time="today")
    pair.step()
    pair.check()


def test_a_table_that_takes_no_steps_is_warned_of(pair):
    with pytest.warns(UserWarning, match="'t0', so it is not being trained"):
        for _ in range(500):
            pair.ours(keys(1)).backward()
            pair.ours.zero_grad()
            pair.sparse.step()


def test_clipping_takes_one_tensor():
    weight = torch.ones(4, requires_grad=True)
    weight.sum().backward()
    assert clip_grad_norm_(weight, 1) == 2
    assert_near(weight.grad, torch.full((4,), 0.5))


def test_freezing(pair):
    for frozen in True, False:
        for model in pair.models:
            model.requires_grad_(not frozen)[1].requires_grad_()
        pair.backward()
        pair.step()
        pair.check()


def test_only_backward_leaves_gradients(pair):
    batch = keys(5)
    pair.ours(batch)
    with torch.inference_mode():
        pair.ours(batch)
    torch.autograd.grad(pair.ours(batch).sum(), pair.ours[1].weight)
    pair.sparse.step()
    pair.check()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: lambda batch: checkpoint(model, batch, use_reentrant=False),
        lambda model: torch.compile(model, backend="aot_eager"),
    ],
)
def test_checkpointing_and_compiling(pair, wrap):
    pair.models = wrap(pair.ours), pair.theirs
    for _ in range(3):
        pair.backward()
        pair.step()
    pair.check()


def test_each_table_is_a_group_with_its_modules_markers(new_table):
    first, second = new_table(optimizer=sherwood.SGD(0.5)), new_table(2, optimizer=sherwood.Adam())
    model = nn.ModuleList(map(Embedding, (first, second, first)))
    sparse = SparseOptimizer(model)
    assert isinstance(sparse, torch.optim.Optimizer)
    assert [(g["table"], g["lr"]) for g in sparse.param_groups] == [("t0", 0.5), ("t1", 0.001)]
    assert [len(group["params"]) for group in sparse.param_groups] == [2, 1]
    model[1](torch.tensor([4])).sum().backward()
    assert_near(sparse.param_groups[1]["params"][0].grad.norm(), torch.tensor(2**0.5))


def test_schedulers_work_and_their_rates_are_saved(pair):
    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(each, lambda step: step % 3 / 2)
        for each in pair.optimizers
    ]
    for _ in range(7):
        pair.backward()
        pair.step()
        for scheduler in schedulers:
            scheduler.step()
    pair.check()
    pair.backward()
    again = SparseOptimizer(pair.ours, lr=9)
    assert again.param_groups[0]["lr"] == 9
    again.load_state_dict(pair.sparse.state_dict())
    assert (again.param_groups[0]["lr"], again.param_groups[0]["initial_lr"]) == (0.05, 0.1)


def test_a_step_counts_every_occurrence(new_table):
    module = Embedding(new_table(min_count=3))
    module(torch.tensor([1, 1, 1, 2, 2])).sum().backward()
    clip_grad_norm_(module, 1)
    SparseOptimizer(module).step()
    [(admitted, _, counts)] = module.table
    assert (admitted.tolist(), counts.tolist()) == ([1], [3])


def test_nan_is_refused_and_training_can_go_on(pair):
    (pair.ours[0](keys(2)).sum() * torch.nan).backward()
    with pytest.raises(sherwood.InvalidArgumentError, match="t0"):
        pair.sparse.step()
    pair.backward()
    pair.step()
    pair.check()


@pytest.mark.parametrize("norm_type", [1, 2, "inf"])
@pytest.mark.parametrize("mode", [None, "mean", "sum", "max"])
def test_clipping_matches_pytorch(table, mode, norm_type):
    pair = Pair(table, "EmbeddingBag", mode=mode) if mode else Pair(table)
    for step, limit in enumerate([0.05, 100] * 3):
        pair.backward()
        pair.backward()
        norm = clip_grad_norm_(pair.ours.parameters() if step % 3 else pair.ours, limit, norm_type)
        assert_near(norm, nn.utils.clip_grad_norm_(pair.theirs.parameters(), limit, norm_type))
        pair.step()
    pair.check()


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_scaler_unscales_and_skips_overflows(pair, device, clip, order):
    ours, theirs = (torch.amp.GradScaler(device, growth_interval=2) for _ in range(2))
    runs = (
        (pair.ours, ours, (pair.dense, pair.sparse)[::order], clip_grad_norm_),
        (pair.theirs, theirs, (pair.reference,), nn.utils.clip_grad_norm_),
    )
    for step in range(12):
        batch = keys(6)
        for model, scaler, optimizers, clip_norm in runs:
            rows = model[0](batch)
            loss = model[1](rows).square().mean()
            overflows = {2: loss, 5: rows.sum(), 8: model[1].bias.sum()}
            scaler.scale(loss + overflows.get(step, 0) * 1e38).backward()
            if clip:
                for optimizer in optimizers:
                    scaler.unscale_(optimizer)
                clip_norm(model.parameters(), 0.1)
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
            optimizers[::order][0].zero_grad()  # The sparse one needs none.
        pair.check()
        assert ours.get_scale() == theirs.get_scale()


def test_an_overflow_skips_one_step_even_if_its_module_is_not_used_again(new_table, device):
    table = new_table(1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0))
    model = nn.ModuleList([Embedding(table), Embedding(table)])
    sparse, scaler = SparseOptimizer(model), torch.amp.GradScaler(device)
    for module, factor in (model[1], 1e38), (model[0], 1), (model[0], 1):
        scaler.scale(module(torch.tensor([0])).sum() * factor).backward()
        scaler.step(sparse)
        scaler.update()
    assert (table.pull(0), scaler.get_scale()) == (-2, 32768)


def test_a_step_that_raises_leaves_the_next_ones_scale_right(new_table, device):
    table = new_table(1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0))
    module = Embedding(table)
    sparse, scaler = SparseOptimizer(module), torch.amp.GradScaler(device)
    table.push_async([0], [[torch.nan]])
    for outcome in pytest.raises(sherwood.InvalidArgumentError), contextlib.nullcontext():
        scaler.scale(module(torch.tensor([0])).sum()).backward()
        with outcome:
            scaler.step(sparse)
        scaler.update()
    assert table.pull(0) == -2


def test_autocast(pair, device):
    with torch.autocast(device, torch.bfloat16):
        batch = keys(6)
        losses = [model(batch).float().square().mean() for model in pair.models]
    sum(losses).backward()
    pair.step()
    pair.check()
