import os

import pytest
import torch

# Fixtures import sherwood themselves, since --kernels-on-host must replace its extension first.


DEVICES = os.environ.get(
    "SHERWOOD_TEST_DEVICES", "cpu cuda" if torch.cuda.is_available() else "cpu"
)


@pytest.fixture(autouse=True, params=DEVICES.split())
def device(request):
    """With a GPU, every test here also runs on it."""
    torch.manual_seed(1)
    torch.set_num_threads(1)
    with torch.device(request.param):
        yield request.param


@pytest.fixture
def only_once(request):
    if request.config.getoption("--kernels-on-host"):
        pytest.skip("what it tests does not depend on the kernels")


@pytest.fixture
def table(new_table):
    import sherwood

    return new_table(optimizer=sherwood.Adagrad(0.1, initial_accumulator=0.1))


@pytest.fixture
def pair(table):
    from twins import Pair

    return Pair(table)
