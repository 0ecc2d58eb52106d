import tracemalloc
from datetime import datetime, timezone

import numpy as np
import pandas
import pytest
import xxhash
from numpy.testing import assert_allclose, assert_array_equal

import sherwood
from sherwood import Bags, InvalidArgumentError, PullBatch, PushBatch


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture
def table(new_table):
    """Its rows are minus the sums of their gradients."""
    return new_table(optimizer=sherwood.SGD(lr=1), initializer=sherwood.Constant(0))


def test_pushes_sum_equal_keys(table, random):
    expected = np.zeros((50, 4))
    for _ in range(10):
        keys, gradients = random.integers(50, size=(7, 9)), random.normal(size=(7, 9, 4))
        assert table.push(keys, gradients).outcome == "applied"
        np.subtract.at(expected, keys, gradients)
    assert_allclose(table.pull(range(50)), expected, atol=1e-5)


def test_a_pull_never_writes(new_table):
    table = new_table(initializer=sherwood.Constant(2))
    table.assign([1], [[1, 2, 3, 4]])
    assert table.pull([1, 2]).tolist() == [[1, 2, 3, 4], [2, 2, 2, 2]]
    rows, found = table.pull([[1], [2]], training=False, return_found=True)
    assert rows.tolist() == [[[1, 2, 3, 4]], [[0, 0, 0, 0]]]
    assert found.tolist() == [[True], [False]]
    assert table.size() == 1
    table.erase([1, 2])
    assert table.size() == 0


@pytest.mark.parametrize("dtype", [*np.typecodes["AllInteger"], ">i8", ">u2", object])
def test_keys_of_any_integer_type(new_table, dtype):
    table = new_table()
    assert_array_equal(table.pull(np.array([3, 0, 127], dtype)), table.pull([3, 0, 127]))


def test_signed_and_unsigned_keys_are_the_same_bits(table):
    table.assign([-1, 2**63, 0], np.arange(12).reshape(3, 4))
    assert table.pull([2**64 - 1, -(2**63), 0]).ravel().tolist() == list(range(12))
    assert table.pull(np.int8(-1)).tolist() == [0, 1, 2, 3]
    assert table.size() == 3


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 3, 5)])
def test_rows_have_the_keys_shape(table, shape):
    keys = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    table.push(keys, np.ones((*shape, 4)))
    assert_array_equal(table.pull(keys), -np.ones((*shape, 4), np.float32), strict=True)


def test_empty_lists(table):
    assert table.pull([]).shape == (0, 4)
    assert table.push([], []).outcome == "applied"
    assert table.client.pull([]) == []
    assert list(table) == []


def test_strides_are_honoured(table, random):
    keys, rows = np.arange(24).reshape(4, 6), random.normal(size=(4, 6, 8)).astype(np.float32)
    table.assign(keys[::-1, ::2].T, np.asfortranarray(rows[::-1, ::2, ::2].swapaxes(0, 1)))
    assert_array_equal(table.pull(keys[:, ::2].copy()), rows[:, ::2, ::2])
    unaligned = np.frombuffer(b"\0" + keys.tobytes(), np.int64, offset=1)
    assert_array_equal(table.pull(unaligned), table.pull(keys.ravel()))
    table.push(np.broadcast_to(100, 3), np.broadcast_to(np.float32(1), (3, 4)))
    assert table.pull(100).tolist() == [-3] * 4


def test_contiguous_arrays_are_not_copied(table):
    keys, rows = np.arange(100_000), np.ones((100_000, 4), np.float32)
    tracemalloc.start()
    table.push(keys, rows)
    assert table.pull(keys, out=rows) is rows
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < keys.nbytes / 4
    assert (rows == -1).all()


ROW = [[0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.pull(np.array([1.0])), "keys must be integers, not float64"),
        (lambda t: t.pull([1, 2.0]), "keys must be integers, not float"),
        (lambda t: t.pull([True]), "keys must be integers, not bool"),
        (lambda t: t.pull(None), "keys must be integers, not NoneType"),
        (lambda t: t.pull(["a"]), "keys_of"),
        (lambda t: t.pull([2**64]), "does not fit in 64 bits"),
        (lambda t: t.pull([[1], [2, 3]]), "keys cannot be read as an array"),
        (lambda t: t.pull([1], out=np.empty((1, 4))), "out must be .* float32"),
        (lambda t: t.pull([1], out=np.empty((1, 8), np.float32)[:, ::2]), "C-contiguous"),
        (lambda t: t.pull([1], out=np.empty((4, 1), np.float32)), r"out must have shape \(1, 4\)"),
        (lambda t: t.pull([1], bags=Bags([0, 2])), "end at the number of keys"),
        (lambda t: t.pull([1], bags=Bags([0.0, 1.0])), "offsets must be integers"),
        (lambda t: t.pull([1], bags=Bags([0, 1], "max")), "'sum' or 'mean'"),
        (lambda t: t.pull([1], bags=Bags([0, 1], "mean", [1])), "weights need sum"),
        (lambda t: t.push([1, 2], np.zeros((4, 2))), r"shape \(2, 4\), not \(4, 2\)"),
        (lambda t: t.push([1], [[0, 0, 0, 1j]]), "real numbers"),
        (lambda t: t.push([7], [[0, 0, 0, np.nan]]), r"t0.*7"),
        (lambda t: t.push([7], [[0, 0, 0, 1e300]]), r"t0.*7"),
        (lambda t: t.push([1], ROW, counts=[-1]), "counts must be from 0"),
        (lambda t: t.push([1], ROW, lr="1"), "lr must be a number"),
        (lambda t: t.push([1], ROW, lr=-1), "learning_rate must be 0 or more"),
        (lambda t: t.push([1], ROW, event_time=1e18), "event_time must be"),
        (lambda t: t.assign([1], [0, 0, 0, 0]), r"rows must have shape \(1, 4\)"),
        (lambda t: t.client.pull((t, [1])), "batches must be a list"),
        (lambda t: t.client.push([("t0", [1], ROW)]), "batches must be a list"),
        (lambda t: t.scan(0), "batch_size"),
        (lambda t: sherwood.keys_of(["a", 1]), "must be a string, not 1"),
    ],
)
def test_bad_input_says_what_is_wrong(table, call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call(table)
    assert table.size() == 0


def test_keys_of_is_xxh3():
    words = ["", "shoes", "Schuhgröße", "a\0"]
    expected = [xxhash.xxh3_64_intdigest(word.encode()) for word in words]
    assert sherwood.keys_of(words).tolist() == expected
    assert sherwood.keys_of(word.encode() for word in words).tolist() == expected
    assert sherwood.keys_of(np.array([words[:2]])).tolist() == [expected[:2]]
    assert sherwood.keys_of("shoes") == expected[1]
    frame = pandas.DataFrame({"user": words[:2], "item": words[2:]})
    assert sherwood.keys_of(frame).T.tolist() == [expected[:2], expected[2:]]
    assert sherwood.keys_of(frame["item"]).tolist() == expected[2:]


@pytest.mark.parametrize(("mode", "weights"), [("sum", None), ("sum", [2, 3, 4]), ("mean", None)])
def test_bags(table, random, mode, weights):
    rows, gradients = random.normal(size=(2, 4)), random.normal(size=(3, 4))
    table.assign([0, 1], rows)
    a, b, c = weights or ([0.5, 0.5, 1] if mode == "mean" else [1, 1, 1])
    pooling = np.array([[a, b], [0, 0], [c, 0]])
    bags = Bags([0, 2, 2, 3], mode, weights)
    assert_allclose(table.pull([0, 1, 0], bags=bags), pooling @ rows, atol=1e-6)
    table.push([0, 1, 0], gradients, bags=bags)
    assert_allclose(table.pull([0, 1]), rows - pooling.T @ gradients, atol=1e-6)


def test_many_tables_in_one_call(client, table, new_table):
    wide = new_table(dim=2, optimizer=sherwood.Adagrad(lr=1), initializer=sherwood.Constant(0))
    client.push(
        [PushBatch(table, [1], [[1] * 4], lr=0.5), (wide, [1], [[1, 1]]), (wide, [1], [[2, 2]])]
    )
    first, second = client.pull([(table, 1), PullBatch(wide, [1, 1], bags=Bags([0, 2]))])
    assert first.tolist() == [-0.5] * 4
    assert second.tolist() == [[-2, -2]]  # Adagrad's first step is the rate, whatever the gradient.
    assert client.pull([(wide, [1, 2])], return_found=True)[0][1].tolist() == [True, False]


def test_counts_admit_keys(new_table):
    table = new_table(min_count=3)
    table.push([1, 2], np.ones((2, 4)), counts=[2, 5])
    [(keys, _, counts)] = table
    assert (keys.tolist(), counts.tolist()) == ([2], [5])


def test_a_waiting_key_trains_from_the_value_that_it_read(new_table):
    table = new_table(min_count=2, optimizer=sherwood.SGD(1))
    read = table.pull([5])
    for _ in range(2):
        assert not table.pull([5], training=False).any()
        assert_array_equal(table.pull([5]), read)
        table.push([5], np.ones((1, 4)))
    assert_array_equal(table.pull([5]), read - 1)


def test_ftrl_goes_on_from_assigned_weights(new_table):
    table = new_table(2, optimizer=sherwood.Ftrl())
    table.assign([1, 2], [[0.5, -0.8]] * 2)
    table.push([1, 2], [[0.01, 0.01], [0, 0]])
    step = 0.05 * 0.01 / 1.01
    assert_allclose(table.pull([1, 2]), [[0.5 - step, -0.8 - step], [0.5, -0.8]], atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_slow_decay_of_the_rate_does_not_rescale_ftrls_weights(new_table, dtype):
    table = new_table(1, optimizer=sherwood.Ftrl(), dtype=dtype)
    for _ in range(20):
        table.push([1], [[-0.5]])
    trained = table.pull([1])
    for step in range(300):
        table.push([1], [[0]], lr=0.05 * 0.9995**step)
    assert_allclose(table.pull([1]), trained, rtol=0.01)


def test_event_time_moves_the_tables_clock(client, table):
    for _ in range(3):  # No one push moves the clock.
        table.push([1], ROW, event_time=datetime(2020, 1, 1, tzinfo=timezone.utc))
    later = datetime(2020, 1, 1, 2, tzinfo=timezone.utc).timestamp()
    for _ in range(2):
        table.push(range(2, 52), ROW * 50, event_time=later)  # Each shard has its clock.
    assert client.admin.shrink_table(table.name, max_age_seconds=3 * 3600).removed_rows == 0
    assert client.admin.shrink_table(table.name, max_age_seconds=3600).removed_rows == 1


def test_an_overflow_is_counted(table):
    table.assign([1], [[-3e38] * 4])
    assert table.push([1], [[3e38] * 4]).overflowed_rows == 1


@pytest.mark.parametrize("size", [7, 1000, 2500, 10_000])
def test_a_scan_gives_each_row_once(new_table, random, size):
    table = new_table(dim=1024)  # So that each shard has several pages.
    rows = random.random((2500, 1024), np.float32)
    table.assign(range(2500), rows)
    batches = list(table.scan(size))
    assert [len(b.keys) for b in batches] == [min(size, 2500 - i) for i in range(0, 2500, size)]
    keys = np.concatenate([batch.keys for batch in batches])
    assert sorted(keys) == list(range(2500))
    assert_array_equal(np.concatenate([batch.rows for batch in batches]), rows[keys])


def test_asynchronous_calls_copy_their_input(client, table):
    keys, gradients = np.zeros(1, np.int64), np.zeros((1, 4), np.float32)
    for i in range(50):
        keys[:], gradients[:] = i, -i
        table.push_async(keys, gradients)
    client.flush()
    pulls = []
    for i in range(50):
        keys[:] = i
        pulls.append(table.pull_async(keys))
    assert [pull.wait()[0, 0] for pull in pulls] == list(range(50))
    assert client.pull_async([(table, 3)]).wait()[0].tolist() == [3] * 4


def test_a_failed_push_is_reported_once(client, table):
    bad = [1], [[np.nan] * 4]
    table.push_async(*bad)
    with pytest.raises(InvalidArgumentError):
        client.save("not-after-a-failure")
    with pytest.raises(InvalidArgumentError):
        table.push_async(*bad).wait()
    client.flush()
    assert client.admin.list_checkpoints() == []


def test_failures_that_nobody_asks_for_are_bounded(client, table):
    with pytest.raises(InvalidArgumentError), sherwood.connect(client.servers) as other:
        same = other.table(table.name)
        with pytest.raises(InvalidArgumentError):
            for _ in range(2000):
                same.push_async([1], [[np.nan] * 4])


def test_in_says_whether_a_key_has_a_row(table):
    table.assign([-5], [[1] * 4])
    assert (-5 in table, 5 in table) == (True, False)


def test_both_transports_give_the_same_rows(client, table):
    table.assign([1], [[2] * 4])
    for transport in ("auto", "grpc"):
        with sherwood.connect(client.servers, transport=transport) as other:
            assert [other.table("t0").pull(1)[0] for _ in range(3)] == [2] * 3
    with pytest.raises(ValueError, match="transport"):
        sherwood.connect(client.servers, transport="shm")


def test_gradient_dtype_rounds_each_keys_sum_once(client):
    client.create_table("g", dim=1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0))
    with sherwood.connect(client.servers, gradient_dtype="float16") as narrow:
        narrow.table("g").push([1, 1, 1], [[1], [2**-11], [2**-11]])
        narrow.table("g").push([2], [[1 / 3]])
        assert narrow.table("g").pull([1, 2]).tolist() == [
            [-1 - 2**-10],
            [-float(np.float16(1 / 3))],
        ]
    with pytest.raises(ValueError, match="gradient_dtype"):
        sherwood.connect(client.servers, gradient_dtype="int8")


def test_wire_dtype_rounds_pulls(client, table):
    table.assign([1, 2], [[1 / 3] * 4, [1e6] * 4])
    with sherwood.connect(client.servers.split(",")[::-1], wire_dtype="float16") as narrow:
        assert narrow.table("t0").pull(1)[0] == np.float16(1 / 3)
        with pytest.raises(sherwood.OutOfRangeError):
            narrow.table("t0").pull(2)
