"""Usage: try_wheel.py

Uses the installed wheel beside grpcio and beside PyTorch if that is there.
Each order of imports gets a process. It needs no pytest, so that it can run on a bare system.
"""

import importlib.util
import os
import platform
import subprocess
import sys
import tempfile

USE = """
import importlib, sys
for name in sys.argv[1:]:
    importlib.import_module(name)
import grpc, sherwood

with sherwood.local(shards=2) as client:
    table = client.create_table("t", 2, optimizer=sherwood.SGD(0.5))
    table.assign([7], [[1, 2]])
    client.save("first")
    table.push([7], [[1, 1]])
    assert table.pull(7).tolist() == [0.5, 1.5]
    client.restore("first")
    assert table.pull(7).tolist() == [1, 2]
    try:
        client.table("absent")
        sys.exit("a table that is absent was opened")
    except sherwood.NotFoundError:
        pass

    channel = grpc.insecure_channel(client.servers.split(",")[0], [("grpc.enable_http_proxy", 0)])
    serving = b"\\x08\\x01"
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == serving

    if "torch" in sys.argv:
        import sherwood.torch, torch
        model = sherwood.torch.Embedding(table)
        optimizer = sherwood.torch.SparseOptimizer(model)
        model(torch.tensor([7, 7])).sum().backward()
        optimizer.step()
        assert table.pull(7).tolist() == [0, 1]
"""


def main() -> None:
    modules = ["sherwood", "grpc", *(["torch"] if importlib.util.find_spec("torch") else [])]
    for order in modules, modules[::-1]:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", USE, *order]
            subprocess.run(command, check=True, cwd=folder)
        glibc = os.confstr("CS_GNU_LIBC_VERSION")
        print(f"Python {platform.python_version()} on {glibc} passed with", *order)


if __name__ == "__main__":
    main()
