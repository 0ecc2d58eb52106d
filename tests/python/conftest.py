import contextlib
import importlib.util
import itertools
import os
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--kernels-on-host",
        action="store_true",
        help="Take CPU tensors along the path for CUDA ones.",
    )


class HostStreams:
    def __init__(self, device):
        pass

    def current(self):
        return 0

    def pulling(self):
        return contextlib.nullcontext(0)


def use_kernels_on_host():
    spec = importlib.util.spec_from_file_location(
        "sherwood._native", os.environ["SHERWOOD_TEST_HOST_KERNELS"]
    )
    native = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(native)
    # The programs are found beside it.
    native.__file__ = importlib.util.find_spec("sherwood").origin

    from sherwood.torch import _kernels, _module, _streams

    _streams.Streams = HostStreams
    _module.LOOKUPS["cpu"] = _kernels.KernelLookup


def pytest_configure(config):
    if config.getoption("--kernels-on-host"):
        use_kernels_on_host()


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    import sherwood

    with sherwood.local(shards=2, checkpoint_dir=tmp_path_factory.mktemp("saves")) as client:
        yield client


@pytest.fixture
def new_table(client):
    """Makes tables that last for one test."""
    numbers = itertools.count()
    yield lambda dim=4, **settings: client.create_table(f"t{next(numbers)}", dim, **settings)
    for table in client.admin.list_tables():
        client.admin.drop_table(table.config.name)
