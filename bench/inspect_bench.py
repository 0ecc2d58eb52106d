"""Times `sherwood inspect` and `diff` on a table whose counts follow Zipf's law."""

import argparse
import json
import subprocess
import tempfile
import time
from typing import Any

import numpy as np

import sherwood
from sherwood._programs import program

BATCH = 1_000_000
STRIDE = np.uint64(0x9E3779B97F4A7C15)


def train(table: sherwood.Table, rows: int) -> None:
    gradients = np.random.default_rng(0).normal(size=(BATCH, table.dim)).astype(np.float32)
    for first in range(1, rows + 1, BATCH):
        ranks = np.arange(first, min(first + BATCH, rows + 1), dtype=np.uint64)
        table.push(ranks * STRIDE, gradients[: len(ranks)], counts=60_000 // ranks + 1)


def timed(label: str, *arguments: str) -> Any:
    start = time.monotonic()
    output = subprocess.check_output([program("sherwood"), "--json", *arguments])
    print(f"{label:32}{time.monotonic() - start:8.2f} s", flush=True)
    return json.loads(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--dim", type=int, default=8)
    parser.add_argument("--memory-limit", default="8GiB")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as saves,
        sherwood.local(checkpoint_dir=saves, memory_limit=options.memory_limit) as client,
    ):
        table = client.create_table("t", options.dim)
        train(table, options.rows)
        client.save("full")
        train(table, options.rows // 100)
        client.save("increment", incremental=True)
        saved = "inspect", "t", f"--from-checkpoint={saves}/full"
        live = timed("inspect, live", "inspect", "t", f"--servers={client.servers}")
        timed("inspect, checkpoint", *saved)
        whole = timed("inspect, checkpoint, --all", *saved, "--all")
        timed("diff", "diff", f"{saves}/full", f"{saves}/increment")
    hottest = [str(key) for key in np.arange(1, 11, dtype=np.uint64) * STRIDE]
    for report in live, whole:
        if report["rows"] != options.rows or [row["key"] for row in report["hottest"]] != hottest:
            raise SystemExit("a report has the wrong rows or hottest keys")


if __name__ == "__main__":
    main()
