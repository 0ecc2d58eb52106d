"""`sherwood inspect` and `diff`, against NumPy."""

import dataclasses
import json
import time
from html.parser import HTMLParser

import numpy as np
import pytest

import sherwood
from helpers import ROOT, Server, program, run
from sherwood import inspect_checkpoint

QUANTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "p99": 99, "max": 100}


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    return tmp_path_factory.mktemp("saves")


@pytest.fixture(scope="module")
def client(saves):
    with sherwood.local(shards=2, checkpoint_dir=saves) as client:
        yield client


def train_on_zipf(table, pushes):
    """Returns each key that has a row, how often it has occurred, and its weights."""
    random = np.random.default_rng(1)
    ranks = random.zipf(1.15, pushes).astype(np.uint64)
    keys, counts = np.unique(ranks * np.uint64(0x9E3779B97F4A7C15), return_counts=True)
    gradients = random.normal(size=(len(keys), table.dim)) * np.log1p(counts)[:, None]
    table.push(keys, gradients, counts=counts)
    return keys, counts, table.pull(keys).astype(np.float64)


def assert_spread(spread, values):
    ordered = np.sort(values)
    for name, percent in QUANTILES.items():
        expected = ordered[max(-(-len(values) * percent // 100), 1) - 1]
        assert spread[name] == pytest.approx(expected, rel=1e-6)
    rounded = ordered.astype(np.float32).astype(np.float64)
    bins = [each.values() if isinstance(each, dict) else each for each in spread["bins"]]
    for low, high, rows in bins:
        assert rows == np.sum((rounded >= low) & (rounded < high))
    assert sum(rows for _, _, rows in bins) == len(values)


def assert_spectrum(spectrum, rows):
    values = np.linalg.svd(rows, compute_uv=False)
    np.testing.assert_allclose(spectrum.singular_values, values, atol=2e-7 * values[0])
    shares = values[values > 0] / values.sum()
    assert spectrum.effective_rank == pytest.approx(np.exp(-shares @ np.log(shares)), rel=1e-3)
    energy = np.cumsum(values**2) / np.sum(values**2)
    assert spectrum.directions_90 == np.sum(energy < 0.9) + 1
    assert spectrum.directions_99 == np.sum(energy < 0.99) + 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_small_table_is_exact_live_and_saved(client, saves, new_table, dtype):
    table = new_table(9, dtype=dtype, optimizer=sherwood.Adam())
    keys, counts, rows = train_on_zipf(table, 10_000)
    client.save(dtype)
    live = table.inspect(top=5)
    saved = inspect_checkpoint(saves / dtype, table.name, top=5)
    assert dataclasses.replace(saved, checkpoint=None, bytes=live.bytes) == live
    assert (live.rows, live.sampled_rows, live.estimates) == (len(keys), len(keys), [])
    assert_spread(vars(live.counts), counts)
    assert_spread(vars(live.norms), np.linalg.norm(rows, axis=1))
    assert_spectrum(live.spectrum, rows)
    hottest = np.argsort(-counts)[:5]
    assert [(row.key, row.count) for row in live.hottest] == list(
        zip(keys[hottest], counts[hottest], strict=True)
    )
    assert "estimate" not in live.text.lower()


def test_a_sample_estimates_and_the_hottest_keys_are_still_exact(client, saves, new_table):
    table = new_table(8)
    keys, counts, rows = train_on_zipf(table, 200_000)
    client.save("zipf")
    live = table.inspect(sample=4000)
    saved = inspect_checkpoint(saves / "zipf", table.name, sample=4000)
    assert live.estimates == ["counts", "ages", "norms", "dead", "spectrum"]
    assert set(saved.estimates) == {*live.estimates, "hottest"}
    assert "only the sample's hottest" in saved.text
    norms = np.linalg.norm(rows, axis=1)
    for report in live, saved:
        assert report.rows == len(keys) > 8 * report.sampled_rows > 8 * 3500
        # These margins are over six standard errors.
        assert np.mean(norms <= report.norms.median) == pytest.approx(0.5, abs=0.05)
        assert report.counts.bins[0].rows == pytest.approx(np.sum(counts == 1), rel=0.05)
        assert report.spectrum.effective_rank > 7.8
        assert report.findings == []
    hottest = list(keys[np.argsort(-counts)[:10]])
    assert [row.key for row in live.hottest] == hottest
    whole = inspect_checkpoint(saves / "zipf", table.name, sample="all")
    assert [row.key for row in whole.hottest] == hottest
    assert whole.sampled_rows == len(keys)


def test_quantiles_of_very_many_values_are_close(new_table):
    table = new_table(1)
    norms = np.exp(np.random.default_rng(6).normal(size=280_000) * 10).astype(np.float32)
    table.assign(np.arange(len(norms)), norms[:, None])
    spread = table.inspect(sample="all").norms
    expected = np.percentile(norms, list(QUANTILES.values()), method="inverted_cdf")
    assert [getattr(spread, name) for name in QUANTILES] == pytest.approx(expected, rel=0.002)
    assert spread.max == norms.max()


def test_a_saved_sample_goes_on_past_empty_slots(client, saves, new_table):
    mixed = keys = np.arange(100_000, dtype=np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    keys = keys[mixed >> np.uint64(56) == 77]  # They are all in one slot.
    table = new_table()
    table.assign(keys, np.ones((len(keys), 4)))
    client.save("skewed")
    report = inspect_checkpoint(saves / "skewed", table.name, sample=100)
    assert report.sampled_rows == len(keys) > 300


def test_ages_follow_the_tables_clock_and_counts_stop_at_their_limit(client, saves, new_table):
    table = new_table()
    start = time.time() - 86400
    for first, seconds in (0, 0), (100, 7200), (200, 7300):
        for _ in range(4):
            keys = np.arange(first, first + 100)
            table.push(keys, np.ones((100, 4)), counts=[20_000] * 100, event_time=start + seconds)
    client.save("aged")
    for report in table.inspect(sample=100), inspect_checkpoint(saves / "aged", table.name):
        ages = report.ages.min, report.ages.median, report.ages.max
        assert ages == pytest.approx((0, 100, 7300), abs=1)
        assert [(row.key, row.count) for row in report.hottest[:2]] == [(200, 65535), (201, 65535)]
        assert "Counts stop at 65,535" in report.text


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_dead_rows_are_told_apart(new_table, dtype):
    table = new_table(dtype=dtype)
    table.push(range(100), np.ones((100, 4)))
    table.push(range(100, 130), np.zeros((30, 4)))
    table.assign(range(200, 220), np.ones((20, 4)))
    table.assign(range(95, 100), np.zeros((5, 4)))
    report = table.inspect()
    assert vars(report.dead) == dict(never_pushed=20, initial=30, zero=5, not_finite=0, total=55)
    assert "20.0% of the rows are at their initial value." in report.findings


@pytest.mark.parametrize(
    ("count", "dim", "rank", "scale"),
    [(500, 32, 2, 1), (40, 4096, 5, 1e30), (64, 64, 64, 1e-30), (1, 3, 1, 1), (9, 1, 1, 1)],
)
def test_singular_values_reveal_collapse(new_table, count, dim, rank, scale):
    random = np.random.default_rng(2)
    rows = random.normal(size=(count, rank)) @ np.linalg.qr(random.normal(size=(dim, rank)))[0].T
    table = new_table(dim)
    table.assign(range(count), rows * scale)
    report = table.inspect()
    assert_spectrum(report.spectrum, table.pull(range(count)).astype(np.float64))
    assert any("collapsed" in each for each in report.findings) == (rank < min(count, dim))


def test_one_huge_row_is_no_collapse(new_table):
    table = new_table(16)
    table.assign(range(200), np.random.default_rng(3).normal(size=(200, 16)))
    table.assign([0], np.full((1, 16), 3e38))
    assert table.inspect().findings[0].startswith("A few rows dwarf the rest")


def test_empty_and_zero_tables_have_reports(client, saves, new_table):
    table = new_table()
    client.save("empty")
    for report in table.inspect(), inspect_checkpoint(saves / "empty", table.name):
        assert (report.rows, report.norms, report.hottest, report.findings) == (0, None, [], [])
        assert "no rows" in report.html
    table.assign([1, 2], np.zeros((2, 4)))
    report = table.inspect()
    assert (report.norms.max, report.spectrum.effective_rank, report.dead.zero) == (0, 0, 2)
    assert "nan" not in report.text + report.html


def test_the_page_is_self_contained_and_keeps_text_as_text(client, saves, new_table, tmp_path):
    table = new_table()
    train_on_zipf(table, 1000)
    client.save("page")
    folder = tmp_path / "<img src=x>&amp;"
    folder.symlink_to(saves / "page")
    page = tmp_path / "page.html"
    run(program("sherwood"), "inspect", table.name, "--from-checkpoint", folder, "--html", page)
    tags, attributes, texts = [], set(), []

    class Parser(HTMLParser):
        def handle_starttag(self, tag, pairs):
            tags.append(tag)
            attributes.update(dict(pairs))

        def handle_data(self, data):
            texts.append(data)

    Parser().feed(page.read_text())
    assert tags.count("svg") == 4
    assert not {"script", "img", "link"} & set(tags)
    assert not {"src", "href"} & attributes
    assert str(folder) in "".join(texts)


def test_a_read_only_token_is_enough(tmp_path, monkeypatch):
    keys = tmp_path / "keys"
    run(ROOT / "deploy/sherwood-credentials", keys, "127.0.0.1")
    names = {"tls-cert": "cert.pem", "tls-key": "key.pem"}
    names |= {role: role for role in ("write-tokens", "read-tokens")}
    with Server(*(f"--{flag}={keys}/server/{name}" for flag, name in names.items())) as server:
        monkeypatch.setenv("SHERWOOD_TLS_CA", f"{keys}/writer/ca.pem")
        monkeypatch.setenv("SHERWOOD_TOKEN_FILE", f"{keys}/writer/token")
        table = sherwood.connect(server.address).create_table("t", 2)
        _, counts, _ = train_on_zipf(table, 2000)
        assert table.inspect().rows == len(counts)
        monkeypatch.setenv("SHERWOOD_TOKEN_FILE", "missing")
        monkeypatch.setenv("SHERWOOD_FROM_CHECKPOINT", "missing")
        reader = sherwood.Credentials(
            tls_ca=keys / "reader/ca.pem", token_file=keys / "reader/token"
        )
        table = sherwood.connect(server.address, credentials=reader).table("t")
        assert table.inspect(sample=100).hottest[0].count == counts.max()


def test_a_handle_inspects_its_own_table_after_a_rename(client, new_table):
    table = new_table()
    table.assign([1], np.ones((1, 4)))
    client.admin.rename_table(table.name, "renamed")
    client.create_table(table.name, 4)
    report = table.inspect()
    assert (report.table, report.rows) == ("renamed", 1)


def test_mistakes_raise_the_usual_errors(client, new_table, tmp_path):
    table = new_table()
    with pytest.raises(sherwood.InvalidArgumentError, match="top"):
        table.inspect(top=1000)
    with pytest.raises(sherwood.NotFoundError, match="nothing"):
        inspect_checkpoint(tmp_path / "nothing", "t")
    client.admin.drop_table(table.name)
    client.create_table(table.name, 4)
    with pytest.raises(sherwood.NotFoundError):
        table.inspect()


def diff(*arguments):
    result = json.loads(run(program("sherwood"), "diff", "--json", *arguments).stdout)
    return {table["name"]: table for table in result["tables"]}


def test_diff_follows_an_increment_in_little_memory(client, saves):
    table = client.create_table("moved", 8)
    client.create_table("gone", 1).assign([1, 2], [[1], [2]])
    keys, _, before = train_on_zipf(table, 100_000)
    client.save("before")
    table.push(keys[:3000], np.random.default_rng(4).normal(size=(3000, 8)))
    table.push(keys[3000:3010], np.zeros((10, 8)))
    table.erase(keys[-700:])
    table.assign(range(1, 51), np.ones((50, 8)))
    client.admin.drop_table("gone")
    client.create_table("new", 1).assign([1], [[1]])
    client.save("after", incremental=True)
    distances = np.linalg.norm(table.pull(keys[:3000]) - before[:3000], axis=1)

    tables = diff(saves / "before", saves / "after", "--memory=1MiB")
    assert tables == diff(saves / "before", saves / "after")
    assert (tables["gone"]["status"], tables["gone"]["rows"]["removed"]) == ("removed", 2)
    assert (tables["new"]["status"], tables["new"]["rows"]["added"]) == ("added", 1)
    assert list(tables["moved"]["rows"].values()) == [50, 700, 3000, len(keys) - 3700, 10]
    assert_spread(tables["moved"]["distances"], distances)
    moved = [int(row["key"]) for row in tables["moved"]["moved_most"]]
    assert moved == list(keys[np.argsort(-distances)[:10]])
    same = diff(saves / "after", saves / "after", "--tables=moved")
    assert [(name, each["status"]) for name, each in same.items()] == [("moved", "same")]
    command = program("sherwood"), "diff", saves / "before", saves / "after"
    assert str(moved[0]) in run(*command).stdout
    assert "neither checkpoint" in run(*command, "--tables=other", ok=False).stderr


def test_diff_crosses_clusters_types_and_widths(client, saves, new_table, tmp_path):
    table, wide = new_table(), new_table()
    rows = np.random.default_rng(5).normal(size=(1000, 4)).astype(np.float32)
    rows[:400] = rows[:400].astype(np.float16)
    table.assign(range(1000), rows)
    wide.assign([1, 2], np.ones((2, 4)))
    client.save("first")
    with Server("--slots=4", f"--checkpoint-dir={tmp_path}") as server:
        other = sherwood.connect(server.address)
        other.create_table(table.name, 4, dtype="float16").assign(range(1000), rows)
        other.create_table(wide.name, 5).assign([2, 3], np.ones((2, 5)))
        other.save("second")
    tables = diff(saves / "first", tmp_path / "second")
    assert tables[table.name]["settings"] == ["dtype is float16, not float32"]
    assert list(tables[table.name]["rows"].values()) == [0, 0, 600, 400, 0]
    errors = (rows - rows.astype(np.float16))[400:].astype(np.float64)
    assert_spread(tables[table.name]["distances"], np.linalg.norm(errors, axis=1))
    assert list(tables[wide.name]["rows"].values()) == [1, 1, 1, 0, 0]
    assert tables[wide.name]["distances"] is None
