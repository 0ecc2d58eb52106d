import os
import re
import sys
import threading
import time
from pathlib import Path

import numpy
import pytest

import sherwood
from helpers import Server, python, run

PACKAGE = Path(sherwood.__file__).parent


def test_it_needs_only_numpy(tmp_path):
    """In a new environment, away from the checkout, with nothing on the PATH."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    bare = tmp_path / "env/bin/python"
    [wheel] = Path(os.environ["SHERWOOD_TEST_WHEELS"]).glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", bare, "install", "--no-deps", "--no-index", wheel)
    [site] = tmp_path.glob("env/lib/*/site-packages")
    for folder in Path(numpy.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    code = """
import importlib.util, sherwood
assert importlib.util.find_spec("torch") is None
with sherwood.local(shards=2) as client:
    print(client.create_table("t", 2, initializer=sherwood.Constant(3)).pull(1))
"""
    result = run(bare, "-c", code, cwd=tmp_path, env={})
    assert (result.stdout, result.stderr) == ("[3. 3.]\n", "")
    for name in "sherwood", "sherwood-server":
        assert sherwood.__version__ in run(bare.with_name(name), "--version", env={}).stdout


@pytest.mark.parametrize("pattern", ["_native*.so", "bin/sherwood", "bin/sherwood-server"])
def test_it_takes_only_the_c_runtime_from_the_system(pattern):
    [binary] = PACKAGE.glob(pattern)
    libraries = dict(re.findall(r"(\S+?)\.so\S* => (\S+)", run("ldd", binary).stdout))
    outside = {name for name, path in libraries.items() if "/sherwood.libs/" not in path}
    assert "libc" in outside
    assert outside <= {"libc", "libm", "libgcc_s", "libdl", "librt", "libpthread", "libresolv"}
    assert any(name.startswith("libcurl") for name in libraries) == pattern.startswith("bin/")


def test_no_symbol_of_its_libraries_can_meet_another_copys():
    libraries = list(PACKAGE.with_name("sherwood.libs").iterdir())
    assert {"libgrpc", "libstdc++"} <= {library.name.split("-")[0] for library in libraries}
    table = run("nm", "--dynamic", "--defined-only", *libraries).stdout
    names = re.findall(r" (_Z[^@\s]+|grpc_[^@\s]+)", table)
    assert names
    assert [name for name in names if not name.endswith(".sherwood")] == []


def test_importing_it_imports_no_pytorch():
    assert python("import sherwood, sys; print('torch' in sys.modules)").stdout == "False\n"


@pytest.mark.skipif("SHERWOOD_TEST_HOST_KERNELS" not in os.environ, reason="built without nvcc")
def test_it_has_the_kernels(client):
    try:
        sherwood._native.KernelLookup(client._native, object())
    except sherwood.FailedPreconditionError as error:
        assert re.search("driver is missing|no GPU", str(error))


@pytest.fixture(scope="module")
def stubs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    protos = sorted((PACKAGE / "proto/sherwood/v1").glob("*.proto"))
    run(
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        f"-I{PACKAGE / 'proto'}",
        f"--python_out={folder}",
        f"--grpc_python_out={folder}",
        *protos,
    )
    return folder / "sherwood"


@pytest.mark.parametrize(
    "order",
    [
        "sherwood,grpc,google.protobuf.message",
        "grpc,google.protobuf.message,sherwood",
        "sherwood,ssl,torch,grpc",
        "grpc,torch,ssl,sherwood",
    ],
)
def test_a_stock_grpc_client_works_beside_it(stubs, order):
    python(
        """
        import importlib, sys
        for name in sys.argv[2].split(","):
            importlib.import_module(name)
        import grpc, numpy as np, sherwood
        sherwood.__path__.append(sys.argv[1])
        from sherwood.v1 import admin_pb2, admin_pb2_grpc, rows_pb2, rows_pb2_grpc

        with sherwood.local() as client:
            channel = grpc.insecure_channel(client.servers, [("grpc.enable_http_proxy", 0)])
            table = client.create_table("t", 2, optimizer=sherwood.SGD(0.5))
            table.assign([7, 9], [[1, 2], [3, 4]])
            admin, rows = admin_pb2_grpc.AdminStub(channel), rows_pb2_grpc.RowsStub(channel)
            record = admin.DescribeTable(admin_pb2.DescribeTableRequest(name="t")).record
            part = rows_pb2.TablePart(table_id=record.id, key_count=2)
            call = dict(tables=[part], keys=np.array([9, 7], "<u8").tobytes())
            push = rows_pb2.WriteRequest(**call, values=np.ones(4, "<f4").tobytes())
            assert not rows.Push(push).failures
            pulled = np.frombuffer(rows.Pull(rows_pb2.PullRequest(**call)).rows, "<f4")
            assert pulled.tolist() == table.pull([9, 7]).ravel().tolist() == [2.5, 3.5, 0.5, 1.5]
        """,
        stubs,
        order,
    )


def test_a_stock_client_that_never_sends_its_request_holds_nobody_up_for_long():
    """It has no deadline, and answers pings."""
    import grpc

    ended = threading.Event()
    with Server("--memory-limit=128MiB") as server:
        channel = grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
        grpc.channel_ready_future(channel).result(timeout=60)
        push = channel.stream_unary("/sherwood.v1.Rows/Push")
        calls = [push.future(iter(ended.wait, True)) for _ in range(5)]
        try:
            time.sleep(1)
            table = sherwood.connect(server.address).create_table("t", 1024)
            table.assign(numpy.arange(500), numpy.ones((500, 1024)))
            assert {call.code() for call in calls} == {grpc.StatusCode.CANCELLED}
            assert table.size() == 500
        finally:
            ended.set()
