import copy
import io

import pytest
import torch
from twins import DIM, ROWS, assert_near, keys, ragged, rows_of, twins

import sherwood
from sherwood import InvalidArgumentError
from sherwood.torch import Embedding, EmbeddingBag, EmbeddingBagCollection, SparseOptimizer

OPTIMIZERS = {
    "sgd": (sherwood.SGD(0.1), lambda p: torch.optim.SGD(p, 0.1)),
    "adagrad": (sherwood.Adagrad(0.1), lambda p: torch.optim.Adagrad(p, 0.1)),
}


def weighted():
    values, offsets = ragged()
    return values, offsets, torch.rand(len(values))


CASES = {
    "keys": ("Embedding", {}, lambda: (keys(5, 3),)),
    "strided int32 keys": ("Embedding", {}, lambda: (keys(6, 4).int().t()[::2],)),
    "padding": ("Embedding", {"padding_idx": 3}, lambda: (keys(20),)),
    "mean": ("EmbeddingBag", {}, ragged),
    "sum": ("EmbeddingBag", {"mode": "sum"}, ragged),
    "max": ("EmbeddingBag", {"mode": "max"}, ragged),
    "2-D bags": ("EmbeddingBag", {"mode": "sum"}, lambda: (keys(5, 3), None, torch.rand(5, 3))),
    "last offset": ("EmbeddingBag", {"include_last_offset": True}, lambda: ragged(last=True)),
    "weights": ("EmbeddingBag", {"mode": "sum"}, weighted),
    "padded weights": ("EmbeddingBag", {"mode": "sum", "padding_idx": 3}, weighted),
    "padded mean": ("EmbeddingBag", {"padding_idx": 3}, ragged),
    "padded max": ("EmbeddingBag", {"mode": "max", "padding_idx": 3}, ragged),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("case", CASES)
def test_100_steps_match_pytorch(new_table, case, optimizer):
    kind, options, draw = CASES[case]
    setting, make_reference = OPTIMIZERS[optimizer]
    table = new_table(optimizer=setting)
    ours, theirs = twins(table, kind, **options)
    pairs = (ours, SparseOptimizer(ours)), (theirs, make_reference(theirs.parameters()))
    for _ in range(100):
        arguments = draw()
        target = torch.randn_like(theirs(*arguments))
        assert_near(ours(*arguments), theirs(*arguments))
        for module, step in pairs:
            step.zero_grad()
            (module(*arguments) - target).square().mean().backward()
            step.step()
    trained = torch.arange(ROWS) != options.get("padding_idx", -1)
    assert_near(rows_of(table)[trained], theirs.weight[trained])


@pytest.mark.parametrize("kind", ["SGD", "Adagrad"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weight_decay_is_pytorchs_for_the_rows_in_a_step(new_table, kind, dtype):
    table = new_table(optimizer=getattr(sherwood, kind)(0.1, weight_decay=0.5), dtype=dtype)
    ours, theirs = twins(table)
    reference = getattr(torch.optim, kind)(theirs.parameters(), 0.1, weight_decay=0.5)
    before = rows_of(table)
    for _ in range(5):
        for module, optimizer in (ours, SparseOptimizer(ours)), (theirs, reference):
            module(torch.arange(1, ROWS)).mul(0.3).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    near = 1e-5 if dtype == "float32" else 0.06
    torch.testing.assert_close(rows_of(table)[1:], theirs.weight[1:], atol=near, rtol=0)
    assert torch.equal(rows_of(table)[0], before[0])


def test_learned_weights_get_their_gradient(new_table):
    table = new_table(optimizer=sherwood.SGD(1))
    ours, theirs = twins(table, "EmbeddingBag", mode="sum", padding_idx=3)
    values, offsets, weights = weighted()
    both = weights.clone().requires_grad_(), weights.requires_grad_()
    for module, each in zip((ours, theirs), both, strict=True):
        module(values, offsets, each).square().sum().backward()
    SparseOptimizer(ours).step()
    assert_near(both[0].grad, both[1].grad)
    trained = torch.arange(ROWS) != 3
    assert_near(rows_of(table)[trained], (theirs.weight - theirs.weight.grad)[trained])


def test_any_64_bits_are_a_key_and_padding_is_literal(new_table):
    table = new_table(initializer=sherwood.Constant(1))
    module = Embedding(table, padding_idx=-1)
    output = module(torch.tensor([-1, -2, 2**63 - 1, -(2**63), 0]))
    assert output[:, 0].tolist() == [0, 1, 1, 1, 1]
    output.sum().backward()
    SparseOptimizer(module).step()
    assert table.size() == 4
    unsigned = torch.tensor([2**64 - 1, 2**63], dtype=torch.uint64)
    assert module(unsigned)[:, 0].tolist() == [0, pytest.approx(0.99)]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_empty_batches(new_table, mode):
    model = torch.nn.ModuleList([Embedding(new_table()), EmbeddingBag(new_table(), mode)])
    outputs = model[0](keys(0, 2)), model[1](keys(0), keys(0)), model[1](keys(3, 0))
    assert [tuple(output.shape) for output in outputs] == [(0, 2, DIM), (0, DIM), (3, DIM)]
    assert not outputs[2].any()
    sum(output.sum() for output in outputs).backward()
    assert sherwood.torch.clip_grad_norm_(model, 1) == 0
    SparseOptimizer(model).step()
    assert [module.table.size() for module in model] == [0, 0]


def test_eval_reads_missing_rows_as_zeros(new_table):
    module = Embedding(new_table(initializer=sherwood.Constant(1)))
    assert module(keys(2)).all()
    assert not module.eval()(keys(2)).any()
    assert module.train()(keys(2)).all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_output_has_the_modules_dtype(new_table, dtype):
    table = new_table(optimizer=sherwood.SGD(1), initializer=sherwood.Constant(1))
    module = Embedding(table).to(dtype)
    output = module(torch.tensor([5]))
    assert output.dtype == dtype
    output.mul_(2).sum().backward()
    SparseOptimizer(module).step()
    assert table.pull(5).tolist() == [-1] * DIM


def test_keys_on_the_cpu_give_rows_on_the_modules_device(new_table, request):
    on_host = request.config.getoption("--kernels-on-host")  # The kernels use the keys' device.
    assert on_host != Embedding(new_table()).to("meta")(torch.tensor([1], device="cpu")).is_meta


def test_jagged_keys_give_jagged_rows(new_table):
    ours, theirs = twins(table := new_table(optimizer=sherwood.SGD(1)), "Embedding")
    batch = torch.nested.nested_tensor([keys(2), keys(3)], layout=torch.jagged)
    rows = ours(batch)
    assert rows.shape == (*batch.shape, table.dim)
    assert_near(rows.values(), theirs(batch).values())
    for each in rows, theirs(batch):
        each.values().sum().backward()
    SparseOptimizer(ours).step()
    assert_near(rows_of(table), theirs.weight - theirs.weight.grad)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracing_and_exporting_are_refused(new_table):
    module, batch = Embedding(new_table()), (keys(2),)
    with pytest.raises(sherwood.FailedPreconditionError, match="cannot be traced"):
        torch.export.export(module, batch, strict=False)
    if hasattr(torch.jit, "trace"):
        with pytest.raises(sherwood.FailedPreconditionError, match="cannot be traced"):
            torch.jit.trace(module, batch)


@pytest.mark.parametrize(
    "use",
    [
        lambda rows: rows.sum(),
        lambda rows: rows.permute(2, 1, 0).contiguous().square().sum(),
        lambda rows: torch.cat([rows, rows.detach()], dim=2).square().sum(),
        lambda rows: torch.cat([rows, rows.detach()], dim=1).square().sum(),
        lambda rows: rows.sum(1).square().sum(),
        lambda rows: rows.gather(0, keys(2, 2, DIM) * 0, sparse_grad=True).sum(),
    ],
)
def test_gradients_of_any_layout(new_table, use):
    ours, theirs = twins(table := new_table(optimizer=sherwood.SGD(1)))
    batch = keys(5, 3)
    use(ours(batch)).backward()
    [gradient] = torch.autograd.grad(use(rows := theirs(batch)), rows)
    rows.backward(gradient.to_dense())
    SparseOptimizer(ours).step()
    assert_near(rows_of(table), theirs.weight - theirs.weight.grad)


def test_the_state_has_no_rows_and_a_copy_is_refused(new_table):
    model = torch.nn.Sequential(Embedding(new_table()), torch.nn.Linear(DIM, 1))
    model(keys(3)).sum().backward()
    assert {each.numel() for each in model[0].state_dict().values()} == {1}
    model.load_state_dict(model.state_dict())
    model.load_state_dict(model[1].state_dict(prefix="1."))
    with pytest.raises(RuntimeError, match="Unexpected key.*0.weight"):
        model.load_state_dict(model.state_dict() | {"0.weight": torch.zeros(ROWS, DIM)})
    for duplicate in copy.deepcopy, lambda model: torch.save(model, io.BytesIO()):
        with pytest.raises(sherwood.Error, match="state_dict"):
            duplicate(model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: Embedding(1000), "expected a sherwood.Table"),
        (lambda t: Embedding(t)(torch.rand(2)), "keys must be integers, not torch.float32"),
        (lambda t: Embedding(t)([1]), "keys must be a tensor"),
        (lambda t: Embedding(t)(keys(1).to("meta")), "CPU or a CUDA device"),
        (lambda t: Embedding.from_pretrained(t, torch.rand(2, 5)), r"shape \(rows, 4\)"),
        (lambda t: EmbeddingBag(t, "median"), "mode must be"),
        (lambda t: EmbeddingBag(t)(keys(3)), "1-D keys with a 1-D tensor of offsets"),
        (lambda t: EmbeddingBag(t)(keys(3), torch.tensor([1])), "offsets must start at 0"),
        (
            lambda t: EmbeddingBag(t, padding_idx=0)(keys(3), torch.tensor([0, -1])),
            "never decrease",
        ),
        (lambda t: EmbeddingBag(t, "max")(keys(3), torch.tensor([0, 9])), "never decrease"),
        (lambda t: EmbeddingBag(t)(keys(1, 2), None, torch.rand(1, 2)), "need mode 'sum'"),
        (lambda t: EmbeddingBag(t, "sum")(keys(1, 2), None, torch.rand(2)), "the keys' shape"),
        (lambda t: EmbeddingBagCollection({}), "one or more tables"),
        (lambda t: EmbeddingBagCollection({"a": t})({"b": keys(1)}), "'a' is missing"),
        (lambda t: EmbeddingBagCollection({"a": t})({"a": torch.rand(1)}), "feature 'a': keys"),
        (lambda t: EmbeddingBagCollection({"a": t})({"a": [1, 2]}), "not list"),
        (lambda t: EmbeddingBagCollection({"a": t})(keys(1, 2)), r"must be \(batch, 1\)"),
        (lambda t: EmbeddingBag(t)(keys(3), keys(0)), "offsets must start at 0"),
        (lambda t: SparseOptimizer(Embedding(t).parameters()), "takes the model"),
        (lambda t: SparseOptimizer(torch.nn.Linear(1, 1)), "no module from sherwood.torch"),
    ],
)
def test_bad_input_says_what_is_wrong(new_table, call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call(new_table())


@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("offsets", [[1], [0, 9], []])
def test_bad_offsets_are_reported_by_the_features_name(new_table, mode, offsets):
    collection = EmbeddingBagCollection(dict.fromkeys(["user", "tags"], new_table()), mode)
    batch = {"user": keys(1), "tags": (keys(3), torch.tensor(offsets, dtype=torch.int64))}
    with pytest.raises(InvalidArgumentError, match="^feature 'tags': offsets must start at 0"):
        collection(batch)
