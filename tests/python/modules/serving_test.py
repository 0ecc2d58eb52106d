"""The modules, with a follower in place of the training cluster."""

import pytest
import torch
from torch import nn

import sherwood
from helpers import eventually
from sherwood.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    EmbeddingCollection,
    SparseOptimizer,
    freeze,
    prefetch,
)

pytestmark = pytest.mark.usefixtures("only_once")


class Model(nn.Module):
    def __init__(self, client):
        super().__init__()
        users, items = (
            client.create_table(name, 4, optimizer=sherwood.Adam()) for name in ("users", "items")
        )
        self.rows, self.bag = Embedding(users), EmbeddingBag(items, mode="max")
        self.bags = EmbeddingBagCollection({"user": users, "seen": items}, mode="mean")
        self.sequences = EmbeddingCollection({"history": items})
        self.top = nn.Linear(4, 1)

    def forward(self, keys):
        bags = self.bags({"user": keys, "seen": keys + 1})
        rows = self.rows(keys) * self.sequences({"history": keys})["history"]
        return self.top(rows.sum(1) + self.bag(keys) + bags["user"] + bags["seen"])


@pytest.fixture(scope="module")
def follower(client):
    with sherwood.local(3, follow=client) as follower:
        yield follower


@pytest.fixture
def models(client, follower, new_table):
    """One trains and the other serves. The fixture new_table drops their tables."""
    eventually(lambda: not follower.admin.list_tables())
    return Model(client), Model(follower)


def train(model, batches):
    dense, sparse = torch.optim.SGD(model.parameters(), 0.1), SparseOptimizer(model)
    for keys in batches:
        (model(keys) - 1).square().mean().backward()
        dense.step()
        sparse.step()
        model.zero_grad()


def test_one_class_trains_on_the_cluster_and_serves_from_a_follower(models):
    training, serving = models
    keys = torch.arange(-30, 60).view(30, 3)  # Some are never trained.

    def assert_tracks():
        before = serving.eval()(keys)
        train(training.train(), torch.randint(-20, 20, (3, 8, 3)))
        serving.load_state_dict(training.state_dict())
        assert not torch.equal(expected := training.eval()(keys), before)
        eventually(lambda: torch.equal(serving(keys), expected))
        return expected

    assert_tracks()
    expected = assert_tracks()
    with torch.inference_mode():
        assert torch.equal(serving(keys), expected)
    torch.testing.assert_close(freeze(serving)(keys), expected)


@pytest.mark.parametrize("prefetches", [False, True])
def test_a_training_step_on_a_follower_is_refused(models, follower, prefetches):
    _, serving = models
    batches = torch.randint(20, (1, 8, 3))
    if prefetches:
        batches = prefetch(batches, serving.rows.request)
    with pytest.raises(sherwood.FailedPreconditionError, match="a follower, which is read-only"):
        train(serving, batches)
    assert follower.table("users").size() == 0


def test_loading_a_checkpoint_into_a_follower_is_refused(models):
    with pytest.raises(sherwood.FailedPreconditionError, match="read-only"):
        sherwood.torch.load("last", models[1], missing_ok=True)
