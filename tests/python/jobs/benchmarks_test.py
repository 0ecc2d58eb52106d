import os
import sys

import pytest

from helpers import ROOT, run


def test_the_clients_benchmark_runs():
    """Its figures mean nothing at this size."""
    flags = "--rows=40000", "--rounds=1", "--seconds=0.05", "--bin", os.environ["SHERWOOD_TEST_BIN"]
    assert "push, C++" in run(sys.executable, ROOT / "bench/python_bench.py", *flags).stdout


@pytest.mark.parametrize("dense_ms", [0, 2])
def test_the_step_benchmark_runs(dense_ms):
    """It checks its contenders' rows."""
    flags = "--batch=64", "--most-rows=1000", "--turns=1", "--steps=2", "--pause=0"
    result = run(sys.executable, ROOT / "bench/torch_step.py", *flags, f"--dense-ms={dense_ms}")
    assert "torch.nn.EmbeddingBag" in result.stdout
    assert ("hides" in result.stdout) == (dense_ms > 0)
