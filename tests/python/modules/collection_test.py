import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from twins import DIM, assert_near, keys, ragged, rows_of, twins

import sherwood
from helpers import Server, eventually
from sherwood.torch import EmbeddingBagCollection, EmbeddingCollection, SparseOptimizer, prefetch


class Keyed:
    """The least that looks like TorchRec's KeyedJaggedTensor."""

    def __init__(self, names, values, lengths, weights=None):
        self.weights_or_none = lambda: weights
        self.keys, self.values, self.lengths = lambda: names, lambda: values, lambda: lengths


def test_a_collection_matches_its_bags_in_any_form(new_table):
    shared, wide = (
        new_table(optimizer=sherwood.Adagrad(0.1)),
        new_table(7, optimizer=sherwood.SGD(0.1)),
    )
    (_, items), (_, users) = twins(shared), twins(wide)
    modes = {"seen": "mean", "user": "sum", "item": "sum"}
    weights = {"seen": items.weight, "user": users.weight, "item": items.weight}
    model = EmbeddingBagCollection({"seen": shared, "user": wide, "item": shared}, modes)
    steps = (
        SparseOptimizer(model),
        torch.optim.Adagrad([items.weight], 0.1),
        torch.optim.SGD([users.weight], 0.1),
    )
    for step in range(30):
        (seen, offsets), user, item = ragged(last=True), keys(8), keys(8, 2)
        bags = {"seen": (seen, offsets[:-1]), "user": (user[:, None], None), "item": (item, None)}
        lengths = torch.cat([offsets.diff(), torch.tensor([2] * 8 + [0] * 8 + [1] * 8)])
        forms = (
            {"user": user, "item": item, "seen": [seen, offsets[:-1]], "other": None},
            {
                "user": user,
                "item": item,
                "seen": torch.nested.nested_tensor_from_jagged(seen, offsets),
            },
            Keyed(
                ["seen", "item", "other", "user"], torch.cat([seen, item.ravel(), user]), lengths
            ),
        )
        ours = model(forms[step % 3])
        theirs = {
            name: torch.nn.functional.embedding_bag(
                bags[name][0], weights[name], bags[name][1], mode=mode
            )
            for name, mode in modes.items()
        }
        assert list(ours) == list(modes)
        assert_near(ours, theirs)
        target = torch.randn(8, 15)
        for outputs in ours, theirs:
            (torch.cat(list(outputs.values()), dim=1) - target).square().mean().backward()
        for each in steps:
            each.step()
            each.zero_grad()
    assert_near(rows_of(shared), items.weight)
    assert_near(rows_of(wide), users.weight)


def test_a_collection_is_one_call_to_each_server():
    with Server("--metrics-listen=127.0.0.1:0") as server:
        client = sherwood.connect(server.address)
        model = EmbeddingBagCollection({name: client.create_table(name, 2) for name in "abc"})
        sum(model(dict.fromkeys("abc", keys(5))).values()).sum().backward()
        SparseOptimizer(model).step()
        eventually(lambda: server.calls("Push") == 1)
        assert server.calls("Pull") == 1


def test_an_unused_feature_pushes_nothing(new_table):
    model = EmbeddingBagCollection({"a": new_table(), "b": new_table()})
    model({"a": torch.tensor([1]), "b": torch.tensor([1])})["b"].sum().backward()
    SparseOptimizer(model).step()
    assert [table.size() for table in model.tables.values()] == [0, 1]


def test_a_feature_that_is_unused_adds_nothing_to_a_table_that_it_shares(new_table):
    table = new_table(1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0))
    model = EmbeddingBagCollection({"a": table, "b": table})
    model({"a": torch.tensor([1, 2, 3]), "b": torch.tensor([2, 4])})["b"].sum().backward()
    SparseOptimizer(model).step()
    [(stored, rows, counts)] = table
    assert (sorted(stored), rows.ravel().tolist(), counts.tolist()) == ([2, 4], [-1, -1], [1, 1])


def train_both(model, weights, ours, theirs):
    """The tables have SGD at a rate of 1."""
    assert_near(ours, theirs)
    targets = [torch.randn_like(each) for each in theirs]
    for outputs in ours, theirs:
        sum((a * b).sum() for a, b in zip(outputs, targets, strict=True)).backward()
    SparseOptimizer(model).step()
    for table, weight in zip(model.tables.values(), weights, strict=True):
        assert_near(rows_of(table), weight - weight.grad)


@pytest.fixture
def three(new_table):
    tables = {
        name: new_table(dim, optimizer=sherwood.SGD(1))
        for name, dim in zip("abc", (4, 7, 4), strict=True)
    }
    return tables, [twins(table)[1].weight for table in tables.values()]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("bag", [(), (1,), (5,)])
def test_one_tensor_has_a_column_for_each_feature(three, mode, padding, bag):
    tables, weights = three
    model = EmbeddingBagCollection(tables, mode, padding_idx=padding)
    batch = keys(40, 3, *bag).int()
    theirs = [
        functional.embedding_bag(
            batch[:, i].reshape(40, -1), weight, mode=mode, padding_idx=padding
        )
        for i, weight in enumerate(weights)
    ]
    train_both(model, weights, list(model(batch).values()), theirs)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("learned", [False, True])
def test_a_keyed_tensors_weights_apply_only_if_asked(three, is_weighted, learned):
    tables, weights = three
    lengths = torch.randint(4, (3, 6))
    sizes = lengths.sum(1).tolist()
    values, scales = keys(sum(sizes)), torch.rand(sum(sizes), requires_grad=learned)
    model = EmbeddingBagCollection(tables, is_weighted=is_weighted)
    ours = model(Keyed(list("abc"), values, lengths.ravel(), scales))
    theirs = [
        functional.embedding_bag(
            own,
            weight,
            each.cumsum(0) - each,
            mode="sum",
            per_sample_weights=scale if is_weighted else None,
        )
        for own, weight, each, scale in zip(
            values.split(sizes), weights, lengths, scales.split(sizes), strict=True
        )
    ]
    train_both(model, weights, list(ours.values()), theirs)
    with pytest.raises(sherwood.InvalidArgumentError, match="has no weights"):
        EmbeddingBagCollection(tables, is_weighted=True)(
            Keyed(list("abc"), values, lengths.ravel())
        )


def test_sequences_keep_their_shapes(three):
    tables, weights = three
    model = EmbeddingCollection(tables)
    batch = {"a": keys(5, 2), "b": keys(), "c": keys(5)}
    theirs = [functional.embedding(*each) for each in zip(batch.values(), weights, strict=True)]
    train_both(model, weights, list(model(batch).values()), theirs)
    assert [each.shape for each in model(keys(6, 3, 2)).values()] == [
        (6, 2, 4),
        (6, 2, 7),
        (6, 2, 4),
    ]


def test_jagged_sequences_have_torchrecs_methods(three):
    tables, weights = three
    model = EmbeddingCollection(tables)
    lengths, values = torch.tensor([[2, 0], [1, 3], [0, 1]]), keys(7)
    ours = model(Keyed(list("abc"), values, lengths.ravel()))
    theirs = [
        functional.embedding(*each) for each in zip(values.split([2, 4, 1]), weights, strict=True)
    ]
    assert [each.lengths().tolist() for each in ours.values()] == lengths.tolist()
    assert ours["b"].offsets().tolist() == [0, 1, 4]
    sequences = list(theirs[1].split([1, 3]))
    assert_near(ours["b"].to_dense(), sequences)
    padded = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=9)
    assert_near(ours["b"].to_padded_dense(padding_value=9), padded)
    assert_near(ours["b"].to_padded_dense(2, 9), padded[:, :2])
    train_both(model, weights, [each.values() for each in ours.values()], theirs)


def test_outputs_share_a_buffer_and_a_node_and_can_be_changed_in_place(three):
    tables, weights = three
    model, batch = EmbeddingBagCollection(tables), keys(5, 3)
    outputs = list(model(batch).values())
    assert len({each.untyped_storage().data_ptr() for each in outputs}) == 1
    assert len({each.grad_fn for each in outputs}) == 1
    assert all(each.is_contiguous() for each in outputs)
    theirs = [functional.embedding(batch[:, i], weight).relu() for i, weight in enumerate(weights)]
    train_both(model, weights, [each.relu_() for each in outputs], theirs)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.name())
        return func(*args, **kwargs or {})


def keyed_with_offsets(names):
    keyed = Keyed(names, keys(16 * len(names)), None)
    offsets = torch.arange(0, 16 * len(names) + 1, 2)
    keyed.offsets, keyed.offset_per_key = lambda: offsets, lambda: range(0, 16 * len(names) + 1, 16)
    return keyed


FORMS = {
    "one tensor": lambda names: keys(8, len(names)),
    "columns": lambda names: dict(zip(names, keys(8, len(names)).int().unbind(1), strict=True)),
    "offsets": lambda names: {name: (*ragged(), None) for name in names},
    "keyed": keyed_with_offsets,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_steps_operations_do_not_grow_with_its_features(new_table, form, dtype, request):
    tables = [new_table(), new_table()]

    def operations(count):
        names = [f"f{i}" for i in range(count)]
        model = EmbeddingBagCollection(
            {name: tables[i % 2] for i, name in enumerate(names)},
            "mean",
            padding_idx=0,
            dtype=dtype,
        )
        sparse, batches = SparseOptimizer(model), [FORMS[form](names) for _ in range(2)]
        gradients = torch.ones(8, count * DIM, dtype=dtype).split(DIM, dim=1)
        with Operations() as seen:
            for batch in prefetch(batches, model.request):
                outputs = list(model(batch).values())[:-1]
                torch.autograd.backward(outputs, gradients[:-1])
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                sparse.step()
        if request.config.getoption("--kernels-on-host") or gradients[0].is_cuda:
            assert "aten::equal" not in seen.names
        # The kernels allocate until their buffers have grown.
        return [name for name in seen.names if not name.startswith("aten::empty")]

    assert operations(40) == operations(4)
