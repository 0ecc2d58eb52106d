import copy
import io

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.export import Dim
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_leaves, tree_map

import sherwood
from helpers import python
from sherwood.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    EmbeddingCollection,
    SparseOptimizer,
    freeze,
    prefetch,
)

STORED = [0, 1, 3, -1, -7, 2**40, -(2**63), 2**63 - 1]
UNKNOWN = [2, -2, 2**63 - 2]
PADDING = -7

pytestmark = pytest.mark.usefixtures("only_once")


def keys(*shape):
    return torch.tensor(STORED + UNKNOWN)[torch.randint(len(STORED + UNKNOWN), shape)]


def bags(count, longest=5):
    """Returns keys, offsets with the last, and weights."""
    offsets = nn.functional.pad(torch.randint(longest + 1, (count,)).cumsum(0), (1, 0))
    return keys(int(offsets[-1])), offsets, torch.randn(int(offsets[-1]))


def assert_same(ours, theirs):
    def dense(outputs):
        return [each.values() if each.is_nested else each for each in tree_leaves(outputs)]

    exactly = {"atol": 0, "rtol": 0} if dense(ours)[0].is_cpu else {}
    torch.testing.assert_close(dense(ours), dense(theirs), **exactly)


@pytest.fixture
def filled(new_table):
    def fill(dim=4, **settings):
        table = new_table(dim, **settings)
        table.assign(STORED, torch.randn(len(STORED), dim).cpu())
        return table

    return fill


class Keyed:
    """The least that looks like TorchRec's KeyedJaggedTensor."""

    def __init__(self, values, offsets, weights):
        self.parts = values, offsets, weights

    def keys(self):
        return ["b", "other", "a.x", "c"]

    def values(self):
        return self.parts[0]

    def offsets(self):
        return self.parts[1]

    def weights_or_none(self):
        return self.parts[2]


class Everything(nn.Module):
    """Every module, with every option and every form of input that is made of plain tensors."""

    def __init__(self, narrow, wide, empty, padding):
        super().__init__()
        options = {"padding_idx": padding}
        tables = {"a.x": narrow, "b": wide, "c": narrow}
        self.rows, self.nothing = Embedding(narrow, **options), Embedding(empty, **options)
        self.bags = nn.ModuleList(EmbeddingBag(wide, m, **options) for m in ("sum", "mean", "max"))
        self.closed = EmbeddingBag(narrow, "sum", include_last_offset=True, **options)
        modes = {"a.x": "sum", "b": "mean", "c": "max"}
        self.pooled = EmbeddingBagCollection(tables, modes, **options)
        self.sequences = EmbeddingCollection(tables, include_last_offset=True, **options)

    def forward(self, values, starts, offsets, weights, block):
        flat, square = block.sum((1, 2)) % 4, block.select(1, 0)
        sequences = self.sequences({"a.x": (values, offsets), "b": square, "c": flat})
        return [
            self.rows(block),
            self.nothing(values),
            [bag(values, starts) for bag in self.bags],
            self.bags[1](square),
            self.closed(values, offsets, weights),
            self.pooled(block),
            self.pooled({"a.x": (values, starts, weights), "b": flat, "c": square}),
            sequences,
            sequences["a.x"].to_padded_dense(3),
            sequences["a.x"].lengths(),
        ]


def batch(size, longest=5):
    values, offsets, weights = bags(size, longest)
    return values, offsets[:-1].clone(), offsets, weights, keys(size, 3, longest)


def batches():
    return [batch(9), batch(30, 8), batch(2, 1), batch(3, 0)]


@pytest.fixture
def everything(filled, new_table):
    return lambda padding=PADDING: Everything(filled(), filled(19), new_table(), padding).eval()


@pytest.mark.parametrize("padding", [None, PADDING])
@pytest.mark.parametrize("output", [torch.float32, torch.bfloat16, torch.float64])
def test_the_copy_gives_evals_outputs_to_the_bit(everything, padding, output):
    model = everything(padding).to(output)
    frozen = freeze(model)
    for each in *batches(), batch(1), batch(0):
        assert_same(frozen(*each), model(*each))


@pytest.mark.parametrize("dtype", [torch.uint64, torch.uint32, torch.int32, torch.int8])
def test_keys_may_be_any_integers_of_any_shape(filled, dtype):
    model = Embedding(filled(), padding_idx=2**64 - 1).eval()
    frozen = freeze(model)
    for each in keys(), keys(0), keys(40), keys(2, 3, 4).transpose(0, 2):
        assert_same(frozen(each.to(dtype)), model(each.to(dtype)))


def test_jagged_and_keyed_inputs(filled):
    tables = {"a.x": filled(), "b": filled(7), "c": filled()}
    values, offsets, weights = bags(12)
    nested, nested_weights = (
        torch.nested.nested_tensor_from_jagged(each, offsets) for each in (values, weights)
    )
    keyed = Keyed(values, offsets, weights)
    for model, *arguments in [
        (Embedding(tables["b"], padding_idx=PADDING), nested),
        (EmbeddingBag(tables["b"], "sum"), nested, None, nested_weights),
        (EmbeddingBag(tables["b"], "sum"), keyed),
        (EmbeddingBag(tables["b"], "sum"), keys(3, 2), None, torch.randn(3, 2)),
        (EmbeddingBagCollection(tables, "mean"), dict.fromkeys(tables, nested)),
        (EmbeddingBagCollection(tables, "max", padding_idx=PADDING), keyed),
        (EmbeddingBagCollection(tables, is_weighted=True), keyed),
        (EmbeddingBagCollection(tables), keys(5, 3)),
        (EmbeddingCollection(tables), keyed),
        (EmbeddingCollection(tables), keys(5, 3, 2, 2)),
    ]:
        expected = model.eval()(*arguments)
        assert_same(freeze(model)(*arguments), expected)
        torch.compiler.reset()
        compiled = torch.compile(freeze(model), fullgraph=True, backend="eager")
        assert_same(compiled(*arguments), expected)


def test_a_pretrained_padding_row_is_kept(new_table):
    rows = torch.randn(5, 4)
    frozen = freeze(Embedding.from_pretrained(new_table(), rows, padding_idx=2))
    assert_same(frozen(torch.arange(5)), rows)


def test_it_compiles_as_one_graph(everything):
    model = everything()
    compiled = torch.compile(freeze(model), fullgraph=True, dynamic=True, backend="eager")
    for each in batch(9), batch(30, 8):
        assert_same(compiled(*each), model(*each))


def test_the_exported_model_runs_on_any_batch_without_sherwood(everything, tmp_path):
    frozen = freeze(everything(), torch.int8)
    size, count = Dim("size"), Dim("count")
    shapes = [{0: count}, {0: size}, {0: size + 1}, {0: count}, {0: size, 2: Dim("width")}]
    torch.export.save(
        torch.export.export(frozen, batch(9), dynamic_shapes=shapes), tmp_path / "model.pt2"
    )
    cases = [(each, tree_leaves(frozen(*each))) for each in batches()]
    torch.save(cases, tmp_path / "cases")
    code = """
        import sys
        sys.modules["sherwood"] = None  # Importing it now fails.
        import torch
        model = torch.export.load("model.pt2").module()
        for inputs, expected in torch.load("cases"):
            outputs = torch.utils._pytree.tree_leaves(model(*inputs))
            torch.testing.assert_close(outputs, expected, atol=0, rtol=0)
            print("same")
    """
    assert python(code, cwd=tmp_path).stdout.split() == ["same"] * len(cases)


def test_an_export_takes_one_bag_or_none(filled):
    model = EmbeddingBag(filled(), padding_idx=PADDING).eval()
    shapes = [{0: Dim("count")}, {0: Dim("size")}]
    exported = torch.export.export(freeze(model), batch(9)[:2], dynamic_shapes=shapes).module()
    for each in batch(1), batch(0), (keys(1), torch.tensor([0])):
        assert_same(exported(*each[:2]), model(*each[:2]))


def test_keyed_inputs_export_with_any_number_of_keys(filled):
    class Model(nn.Module):
        def __init__(self, tables):
            super().__init__()
            self.pooled = EmbeddingBagCollection(tables, is_weighted=True)
            self.sequences = EmbeddingCollection(tables)

        def forward(self, *parts):
            keyed = Keyed(*parts)
            return self.pooled(keyed), self.sequences(keyed)["b"].to_padded_dense()

    model = Model({"a.x": filled(), "b": filled(7)}).eval()
    count = Dim("count")
    shapes = [({0: count}, {0: 4 * Dim("size") + 1}, {0: count})]
    exported = torch.export.export(freeze(model), bags(12), dynamic_shapes=shapes).module()
    for each in bags(40), bags(8, 1), bags(8, 0):
        assert_same(exported(*each), model(*each))


@pytest.mark.parametrize("offsets", [[1, 2, 4], [0, 3, 2, 4], [0, 9], [0, 3], [0, -1, 4], [0]])
def test_bad_offsets_are_an_error(filled, offsets):
    frozen = freeze(EmbeddingBag(filled(), "max", include_last_offset=True))
    arguments = keys(4), torch.tensor(offsets)
    if arguments[0].is_cuda:
        pytest.skip("a failed assertion would end the GPU's context")
    for model in frozen, torch.export.export(frozen, arguments).module():
        with pytest.raises(RuntimeError, match="offsets must start at 0"):
            model(*arguments)


def int8_reference(rows):
    """The arithmetic of core/weight_codec.cc."""
    least = rows.min(1, keepdims=True)
    span = rows.max(1, keepdims=True) - least
    codes = np.rint((rows - least) * (np.float32(255) / (span + np.float32(1e-8))))
    return codes * (span / np.float32(255)) + least


@pytest.mark.parametrize("dim", [1, 7, 300])
@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int8"])
def test_each_type_rounds_as_it_should(new_table, name, dim):
    random = np.random.default_rng(1)
    stored = random.integers(-(2**63), 2**63, 2000)
    rows = np.float32(random.normal(size=(2000, dim)) * 10 ** random.uniform(-9, 3, (2000, 1)))
    table, dtype, seen = new_table(dim), getattr(torch, name), []
    table.assign(stored, rows)
    expected = (
        torch.tensor(int8_reference(rows)) if name == "int8" else torch.tensor(rows).to(dtype)
    )
    for each in name, dtype:
        frozen = freeze(Embedding(table), each, on_progress=lambda *counts: seen.append(counts))
        assert_same(frozen(torch.tensor(stored)), expected.float())
        assert not frozen(torch.tensor(UNKNOWN)).any()
    row_bytes = 8 + dim * dtype.itemsize + 8 * (name == "int8")
    assert sum(each.nbytes for each in frozen.state_dict().values()) == 2001 * row_bytes
    assert seen[-1] == (2000, 2000)


def test_the_type_is_the_tables_own_by_default(filled):
    model = EmbeddingCollection({name: filled(dtype=name) for name in ("float16", "bfloat16")})
    frozen, each = freeze(model), keys(20, 2)
    assert [t.weight.dtype for t in frozen.tables.values()] == [torch.float16, torch.bfloat16]
    assert_same(frozen(each), model.eval()(each))


@pytest.mark.parametrize(
    ("dtype", "weight"), [("float16", 7e4), ("bfloat16", 3.4e38), ("int8", 2e38)]
)
def test_a_weight_that_is_too_large_names_its_table(filled, dtype, weight):
    (table := filled()).assign([5], [[0, -weight, 0, 0]])
    with pytest.raises(sherwood.InvalidArgumentError, match=f"{table.name}.* key 5 .*too large"):
        freeze(Embedding(table), dtype)


def test_what_cannot_be_frozen_says_why(filled):
    class Doubled(Embedding):
        def forward(self, input):
            return 2 * super().forward(input)

    for arguments, message in [
        ((Embedding(filled()), torch.float64), "dtype must be one of"),
        ((nn.Linear(1, 1),), "no module from sherwood.torch"),
        ((Doubled(filled()),), "Doubled has a forward of its own"),
    ]:
        with pytest.raises(sherwood.InvalidArgumentError, match=message):
            freeze(*arguments)


def test_what_was_shared_stays_shared(filled, client):
    rows = Embedding(table := filled())
    other_handle = client.table(table.name)
    model = nn.ModuleList([rows, rows, EmbeddingBagCollection({"a": other_handle, "b": table})])
    seen = []
    frozen = freeze(model, on_progress=lambda done, _: seen.append(done))
    assert seen == [len(STORED)]
    for each in frozen, copy.deepcopy(frozen).half():
        assert each[0] is each[1]
        assert each[0].table is each[2].tables["a"] is each[2].tables["b"]


def test_freezing_in_the_middle_of_training_disturbs_neither(pair):
    model = pair.ours
    model.optimizers, model.client, model.table = (
        [pair.sparse, pair.dense],
        pair.table.client,
        pair.table,
    )
    probe, copies = torch.arange(40), []
    for each in prefetch(torch.randint(30, (4, 6)), model[0].request, staleness=0):
        with torch.inference_mode():
            copies.append((freeze(model), model.eval()(probe)))
        for twin in pair.models:
            twin.loss = twin.train()(each).square().mean()
            twin.loss.backward()
        assert not freeze(model).training and model.training
        pair.step()
    pair.check()
    for frozen, expected in copies:
        assert_same(frozen(probe), expected)
        frozen.load_state_dict(copies[0][0].state_dict())


def test_a_state_dict_from_other_steps_is_refused_as_a_lookup_would(filled):
    model = Embedding(filled())
    sparse, state = SparseOptimizer(model), copy.deepcopy(model.state_dict())
    model(keys(3)).sum().backward()
    sparse.step()
    model.load_state_dict(state)
    with pytest.raises(sherwood.FailedPreconditionError, match="keep_rows"):
        freeze(model)


def test_wrappers_go_and_hooks_stay(filled, monkeypatch):
    rows, dense = Embedding(filled()), nn.Linear(4, 1)
    rows.scale = nn.Parameter(torch.tensor(3.0))
    rows.register_forward_pre_hook(lambda _, arguments: -arguments[0])
    rows.register_forward_hook(lambda module, _, output: output * module.scale)
    model, each = nn.Sequential(rows, dense).eval(), keys(20)
    expected = model(each)
    model[0] = torch.compile(rows, backend="eager")
    model.forward = torch.compile(model.forward, backend="eager")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        frozen = freeze(torch.compile(DistributedDataParallel(model), backend="eager"))
    finally:
        dist.destroy_process_group()
    rows.table.erase(STORED)
    assert type(frozen) is nn.Sequential
    assert_same(frozen(each), expected)
    assert_same(torch.export.export(frozen, (each,)).module()(each), expected)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_casts_copies_and_moves_leave_keys_and_scales_alone(filled, dtype):
    frozen, each = freeze(Embedding(filled(), padding_idx=PADDING), dtype), keys(40)
    expected = frozen(each)
    for cast in nn.Module.half, lambda m: m.to(torch.half), lambda m: m.type(torch.half):
        assert_same(cast(copy.deepcopy(frozen))(each), expected.half())
    torch.save(frozen, file := io.BytesIO())
    assert_same(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(each), expected)
    assert_same(frozen.share_memory()(each), expected)
    state = tree_map(torch.clone, frozen.state_dict())
    assert frozen.to("meta")(each).is_meta
    frozen.to_empty(device=each.device).load_state_dict(state)
    assert_same(frozen(each), expected)


def test_a_later_state_loads_and_one_of_another_form_changes_nothing(filled):
    model, each = Embedding(filled()), keys(40)
    frozen = freeze(model, "int8")
    model.table.assign(UNKNOWN, np.ones((len(UNKNOWN), 4)))
    later = freeze(model, "int8")
    frozen.load_state_dict(state := later.state_dict())
    assert_same(frozen(each), later(each))
    for wrong in [
        freeze(model).state_dict(),
        freeze(Embedding(filled(5)), "int8").state_dict(),
        tree_map(torch.Tensor.half, state),
        {"table.keys": state["table.keys"] + 1},
    ]:
        with pytest.raises(RuntimeError, match="the state of table"):
            frozen.load_state_dict(wrong, strict=False)
        assert_same(frozen(each), later(each))


class Casting:
    def __init__(self, forward):
        self.forward = forward

    def __call__(self, batch):
        return self.forward(batch).float()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.autocast("cpu")(model.forward),
        lambda model: lambda batch: model[1](model[0](batch)),
        lambda model: lambda batch, layers=(*model,): layers[1](layers[0](batch)),
        lambda model: eval("lambda batch: model[1](model[0](batch))", {"model": model}),
        lambda model: Casting(torch.no_grad()(model.forward)),
        lambda model: model[0].forward,
    ],
)
def test_a_function_that_holds_the_model_comes_to_hold_the_copy(new_table, wrap):
    table, batch, seen = new_table(4), torch.tensor([1, 2]), []
    table.assign([1, 2], np.ones((2, 4), np.float32))
    model = nn.Sequential(Embedding(table), nn.Linear(4, 1)).eval()
    model.forward = wrap(model)
    model.register_forward_hook(lambda *_: seen.append(id(model)))
    before = model(batch).detach().clone()
    frozen = freeze(model)
    table.assign([1, 2], np.zeros((2, 4), np.float32))
    model[1].bias.data += 10
    assert torch.equal(frozen(batch), before)
    assert not torch.equal(model(batch), before)
    assert seen == [id(model), id(frozen), id(model)]
