"""What ordinary PyTorch code does to `torch.nn.Embedding`'s rows, it must do to Sherwood's."""

import math

import pytest
import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint
from twins import DIM, Pair, assert_near, keys, rows_of, twins

import sherwood
from sherwood import FailedPreconditionError
from sherwood.torch import Embedding, SparseOptimizer, prefetch


def for_each(change):
    return lambda parameters: [change(p) for p in parameters] and None


def clip_by_hand(norm_of):
    def clip(parameters):
        norm = norm_of([p.grad for p in parameters])
        for p in parameters:
            p.grad *= 0.01 / norm
        return norm

    return clip


def halve_by_assigning(p):
    p.grad = p.grad / 2


def halve_the_data(p):
    p.grad.data /= 2


def assign_zeros(p):
    p.grad = torch.zeros_like(p)


def halve_a_copy(p):
    copy = p.grad.clone()
    copy.view(-1).mul_(0.5)
    p.grad = copy


def assign_a_clamped_copy(p):
    p.grad.copy_(p.grad.detach().clone().clamp_(-1, 1))


EDITS = {
    "norm": lambda ps: clip_grad_norm_(ps, 0.01),
    "norm that is within bounds": lambda ps: clip_grad_norm_(ps, 1e3),
    "1-norm": lambda ps: clip_grad_norm_(ps, 0.01, 1),
    "3-norm": lambda ps: clip_grad_norm_(ps, 0.01, 3, foreach=True),
    "inf-norm": lambda ps: clip_grad_norm_(ps, 0.01, "inf", foreach=False),
    "norm twice": lambda ps: (clip_grad_norm_(ps, 0.1), clip_grad_norm_(ps, 0.01)),
    "norm of the trainable": lambda ps: clip_grad_norm_([p for p in ps if p.requires_grad], 0.01),
    "value": lambda ps: clip_grad_value_(ps, 0.01),
    "value, one by one": lambda ps: clip_grad_value_(ps, 0.01, foreach=False),
    "norm, then value": lambda ps: (clip_grad_norm_(ps, 0.5), clip_grad_value_(ps, 0.01)),
    "squares by hand": clip_by_hand(lambda gs: sum(g.pow(2).sum() for g in gs).sqrt()),
    "norms by hand": clip_by_hand(lambda gs: math.hypot(*(g.data.norm(2).item() for g in gs))),
    "one vector by hand": clip_by_hand(lambda gs: torch.cat([g.view(-1) for g in gs]).norm()),
    "largest by hand": clip_by_hand(lambda gs: max(g.detach().double().abs().max() for g in gs)),
    "clamp": for_each(lambda p: p.grad.data.clamp_(-0.02, 0.01)),
    "divide": for_each(lambda p: p.grad.div_(-4)),
    "assign": for_each(halve_by_assigning),
    "data": for_each(halve_the_data),
    "foreach": lambda ps: torch._foreach_div_([p.grad for p in ps], 3) and None,
    "copy": for_each(lambda p: p.grad.clone().mul_(5)),
    "copy that is assigned": for_each(halve_a_copy),
    "slice": for_each(lambda p: p.grad[:].squeeze().mul_(0.1)),
    "column": for_each(lambda p: p.grad.view(-1, 1).clamp_(-0.01, 0.01)),
    "zero": for_each(lambda p: p.grad.data.zero_()),
    "assign zeros": for_each(assign_zeros),
    "finite": lambda ps: all(p.grad.isfinite().all() and not p.grad.isnan().any() for p in ps),
}


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize("edit", EDITS)
def test_edits_of_every_gradient(pair, edit, passes):
    for _ in range(3):
        for _ in range(passes):
            pair.backward()
        assert_near(*(EDITS[edit](list(model.parameters())) for model in pair.models))
        pair.step()
    pair.check()


def test_an_edit_does_not_reach_gradients_that_come_later(pair):
    for edit in "norm", "divide", "value", "norm":
        pair.backward()
        assert_near(*(EDITS[edit](list(model.parameters())) for model in pair.models))
    pair.step()
    pair.check()


def test_nan_to_num(pair):
    batch = torch.tensor([1, 2])
    for model in pair.models:
        (model[0](batch) * torch.tensor([[torch.nan], [1]])).sum().backward()
        for parameter in model[0].parameters():
            parameter.grad.nan_to_num_()
    pair.step()
    pair.check()


@pytest.mark.parametrize("edit", ["norm", "inf-norm", "value", "norms by hand"])
def test_modules_that_share_a_table_are_clipped_together_as_tied_weights(table, edit):
    first, reference = twins(table)
    ours = nn.ModuleList([first, Embedding(table), Embedding(table)])
    optimizers = (
        SparseOptimizer(ours),
        torch.optim.Adagrad(reference.parameters(), 0.1, initial_accumulator_value=0.1),
    )
    a, b = keys(20), keys(20)
    for one, other in ours[:2], (reference, reference):
        (one(a).square().sum() - other(b).sum()).backward()
    used = [p for p in ours.parameters() if p.grad is not None]
    torch.testing.assert_close(
        EDITS[edit](used), EDITS[edit]([reference.weight]), atol=1e-4, rtol=0
    )
    for optimizer in optimizers:
        optimizer.step()
    assert_near(rows_of(table), reference.weight)


def assign_a_clamp(p):
    p.grad = p.grad.clamp(-1, 1)


@pytest.mark.parametrize(
    "edit",
    [
        lambda p: p.grad.add_(torch.randn_like(p.grad)),
        lambda p: p.grad.add_(p.data, alpha=0.1),
        lambda p: p.grad.sign_(),
        lambda p: p.grad.clamp_(1, 2),
        lambda p: p.grad.__setitem__(..., 1),
        lambda p: torch.mul(p.grad, 2, out=p.grad),
        lambda p: torch._foreach_add_([p.grad], 1),
        assign_a_clamp,
        assign_a_clamped_copy,
    ],
)
def test_an_edit_that_cannot_reach_the_rows_is_refused(pair, edit):
    pair.backward()
    with pytest.raises(FailedPreconditionError, match="'t0'.*cannot be carried over"):
        edit(pair.ours[0].rows.marker)
    pair.step()
    pair.check()


def test_a_gradient_cannot_be_put_back_or_edited_as_an_array(pair, device):
    marker = pair.ours[0].rows.marker
    pair.ours(keys(3)).sum().backward()
    kept = marker.grad
    assert kept.cpu().numpy().flags.writeable == (device != "cpu")
    pair.ours.zero_grad()
    with pytest.raises(FailedPreconditionError, match="an earlier one"):
        marker.grad = kept


@pytest.mark.parametrize("lookups", [1, 2])
@pytest.mark.parametrize(
    "hook", [lambda g: g.clamp(-0.01, 0.01), lambda g: g / (1 + g.norm()), lambda g: None]
)
def test_hooks_on_every_parameter(pair, hook, lookups):
    batches = keys(3, lookups, 40)
    for model in pair.models:
        for parameter in model.parameters():
            parameter.register_hook(hook)
        for of_pass in batches:
            sum(model(batch).square().mean() for batch in of_pass).backward()
    pair.step()
    pair.check()


@pytest.mark.parametrize("edit", ["value", "norm, then value"])
def test_an_edit_between_two_unscales(pair, device, edit):
    scaler = torch.amp.GradScaler(device)
    for _ in range(2):
        batch = keys(6)
        scaler.scale(pair.ours(batch).square().mean()).backward()
        pair.theirs(batch).square().mean().backward()
        scaler.unscale_(pair.dense)
        assert_near(*(EDITS[edit](list(model.parameters())) for model in pair.models))
        scaler.step(pair.dense)
        scaler.step(pair.sparse)
        scaler.update()
        pair.reference.step()
        for model in pair.models:
            model.zero_grad()
    pair.check()


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("steps_anyway", [True, False])
def test_the_dense_optimizer_skips_a_batch(pair, set_to_none, steps_anyway):
    for _ in range(2):
        pair.backward()
        for optimizer in pair.dense, pair.reference:
            optimizer.zero_grad(set_to_none)
        if steps_anyway:
            pair.step()
        pair.backward()
        pair.step()
    pair.check()


def test_what_the_dense_optimizer_has_stepped_outlasts_only_its_own_zero_grad(new_table):
    table = new_table(1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0))
    model = Embedding(table)
    dense, sparse = torch.optim.Adam(model.parameters()), SparseOptimizer(model)

    def dense_step(gradient):
        (model(torch.tensor([0])) * gradient).sum().backward()
        dense.step()
        dense.zero_grad()

    dense_step(100)
    model.zero_grad()
    dense_step(1)
    dense_step(2)
    (model(torch.tensor([0])) * 50).sum().backward()
    dense.zero_grad()
    sparse.step()
    assert table.pull(0) == -3


OPTIMIZERS = {
    "Adam": lambda ps: torch.optim.Adam(ps, 0.01),
    "foreach": lambda ps: torch.optim.SGD(
        ps, 0.1, 0.9, nesterov=True, weight_decay=0.1, foreach=True
    ),
    "fused": lambda ps: torch.optim.AdamW(ps, 0.01, fused=True),
}


@pytest.mark.parametrize("kind", OPTIMIZERS)
@pytest.mark.parametrize("clips", [False, True])
def test_a_scaler_that_sees_only_the_dense_optimizer(pair, device, kind, clips):
    ours, theirs = (torch.amp.GradScaler(device, growth_interval=3) for _ in range(2))
    dense = OPTIMIZERS[kind](pair.ours.parameters())
    head = OPTIMIZERS[kind](pair.theirs[1].parameters())
    rows = torch.optim.Adagrad(pair.theirs[0].parameters(), 0.1, initial_accumulator_value=0.1)
    for step in range(9):
        batch = keys(6)
        for model, scaler in zip(pair.models, (ours, theirs), strict=True):
            embedded = model[0](batch)
            overflows = {2: embedded.sum(), 5: model[1].bias.sum()}
            scaler.scale(
                model[1](embedded).square().mean() + overflows.get(step, 0) * 1e38
            ).backward()
        if clips:
            ours.unscale_(dense)
            clip_grad_norm_(pair.ours.parameters(), 0.1)
        ours.step(dense)
        if step % 2:
            dense.zero_grad()
        pair.sparse.step()
        # One optimizer over both would skip both.
        theirs.unscale_(head)
        theirs.unscale_(rows)
        if step not in overflows:
            if clips:
                clip_grad_norm_(pair.theirs.parameters(), 0.1)
            head.step()
            rows.step()
        for model, scaler in zip(pair.models, (ours, theirs), strict=True):
            scaler.update()
            model.zero_grad()
        pair.check()
        assert ours.get_scale() == theirs.get_scale()


@pytest.mark.parametrize("how", ["plain", "dense first", "compiled", "reentrant"])
def test_a_gradient_that_no_scaler_has_unscaled_is_not_pushed(pair, device, how):
    scaler, batch, one = torch.amp.GradScaler(device), keys(3), torch.ones(1, requires_grad=True)

    def backward():
        if how == "reentrant":
            output = checkpoint(lambda x: pair.ours(batch) * x, one, use_reentrant=True)
        else:
            output = pair.ours(batch)
        scaler.scale(output.sum()).backward()

    (torch.compile(backward, backend="aot_eager") if how == "compiled" else backward)()
    if how == "dense first":
        scaler.step(torch.optim.SGD(pair.ours[1].parameters(), 0))
    with pytest.raises(FailedPreconditionError, match=r"scaler.step\(sparse\)"):
        pair.sparse.step()
    assert_near(rows_of(pair.table), pair.theirs[0].weight)
    scaler.step(pair.sparse)
    pair.theirs(batch).sum().backward()
    pair.reference.step()
    assert_near(rows_of(pair.table), pair.theirs[0].weight)


def test_a_closure(pair):
    def closure():
        for model in pair.models:
            model.zero_grad()
        loss = pair.backward()[0]
        assert_near(*(clip_grad_norm_(model.parameters(), 0.01) for model in pair.models))
        return loss

    for call in pair.dense.step, lambda closure: pair.dense.step(closure=closure):
        call(closure)
        pair.sparse.step()
        pair.reference.step()
    pair.check()


def test_a_forgotten_sparse_optimizer_is_an_error(table):
    model = nn.Sequential(Embedding(table), nn.Linear(DIM, 1))
    dense = torch.optim.Adam(model.parameters())

    def train():
        for _ in range(3):
            dense.zero_grad()
            model(keys(3)).sum().backward()
            dense.step()

    with pytest.raises(FailedPreconditionError, match="Adam cannot train.*SparseOptimizer"):
        train()
    model[0].requires_grad_(False)
    train()


def test_backward_with_inputs_and_autograd_grad(pair):
    batch = keys(5)
    for model in pair.models:
        model(batch).sum().backward(inputs=list(model[1].parameters()))
        model(batch).square().sum().backward(inputs=list(model.parameters()))
    with pytest.raises(FailedPreconditionError, match="autograd.grad cannot"):
        torch.autograd.grad(pair.ours(batch).sum(), list(pair.ours.parameters()))
    pair.step()
    pair.check()


def test_a_gradient_may_be_overwritten_after_its_backward_pass(pair):
    batch, gradient = keys(5), torch.ones(5, DIM)
    for model in pair.models:
        model[0](batch).backward(gradient)
    gradient.zero_()
    pair.step()
    pair.check()


@pytest.mark.parametrize("whole", [False, True])
def test_compiled_steps(pair, whole):
    torch.compiler.reset()

    def update(model, *optimizers):
        clip_grad_norm_(model.parameters(), 0.05)
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()

    def step(batch, model, *optimizers):
        model(batch).square().mean().backward()
        (update if whole else compiled)(model, *optimizers)

    compiled = torch.compile(step if whole else update, backend="aot_eager")
    for _ in range(4):
        batch = keys(6)
        (compiled if whole else step)(batch, pair.ours, pair.dense, pair.sparse)
        pair.theirs(batch).square().mean().backward()
        update(pair.theirs, pair.reference)
    pair.check()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("ahead", [False, True])
def test_activation_checkpointing_sees_the_rows_that_forward_saw(new_table, reentrant, ahead):
    def train(call):
        torch.manual_seed(0)
        table = new_table(optimizer=sherwood.SGD(0.1), initializer=sherwood.Normal(0, 1), seed=1)
        model = nn.Sequential(Embedding(table), nn.Linear(DIM, 1), nn.Tanh())
        dense, sparse = torch.optim.SGD(model.parameters(), 0.1), SparseOptimizer(model)
        batches = [torch.tensor([1, 2, 2, 3])] * 5
        for batch in prefetch(batches, model[0].request, repeatable=True) if ahead else batches:
            loss = call(lambda x, batch=batch: model(batch) * x, torch.ones(1, requires_grad=True))
            if not ahead:
                table.push([2], [[1.0] * DIM])  # As another worker would.
            loss.square().sum().backward()
            dense.step()
            sparse.step()
            model.zero_grad()
        return model[1].weight, rows_of(table)

    recomputed = train(lambda *arguments: checkpoint(*arguments, use_reentrant=reentrant))
    assert_near(recomputed, train(lambda function, x: function(x)))


@pytest.mark.parametrize("how", ["assign", "to_empty", "to"])
def test_a_model_whose_parameters_are_replaced(table, device, how):
    pair = Pair(table)
    with torch.device("meta" if how != "to" else device):
        model = nn.Sequential(Embedding(table), nn.Linear(DIM, 1))
    if how == "to_empty":
        model.to_empty(device=device)
    elif how == "to":
        model(keys(1)).sum().backward()
        model.double().float().zero_grad()
    model.load_state_dict(pair.ours.state_dict(), assign=how == "assign")
    pair.use(model)
    pair.backward()
    assert_near(*(clip_grad_norm_(each.parameters(), 0.01) for each in pair.models))
    pair.step()
    pair.check()
