"""Times PyTorch's unique and embedding_bag on the keys that kernel_bench left in DIR.

PyTorch gets its best case: one call covers all features, the output is not concatenated, the
unique keys stay on the device, and bags of one key use embedding() if that is faster.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional

BAGS = 26 * 16384

Lookup = Callable[[torch.Tensor], torch.Tensor]


def microseconds(lookup: Lookup, batches: torch.Tensor, steps: int) -> float:
    """The median over 7 rounds, after one to warm up, as kernel_bench takes it."""
    keys = list(batches)
    rounds = []
    for _ in range(8):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for step in range(steps):
            lookup(torch.unique(keys[step % len(keys)], sorted=False, return_inverse=True)[1])
        torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) / steps * 1e6)
    return statistics.median(rounds[1:])


def best_time(directory: Path, bag: int, dim: int) -> float:
    data = bytearray((directory / f"keys-{bag}.bin").read_bytes())
    batches = torch.frombuffer(data, dtype=torch.int64).view(-1, BAGS * bag).cuda()
    rows = torch.rand(max(len(keys.unique()) for keys in batches), dim, device="cuda")
    offsets = torch.arange(0, BAGS * bag, bag, device="cuda")
    lookups: list[Lookup] = [lambda ids: functional.embedding_bag(ids, rows, offsets, mode="sum")]
    if bag == 1:
        lookups.append(lambda ids: functional.embedding(ids, rows))
    return min(microseconds(lookup, batches, 120 if bag == 1 else 10) for lookup in lookups)


def main(directory: Path) -> None:
    print(f"bag  dim  unique+pull  PyTorch  ratio (1.5x), with PyTorch {torch.__version__}")
    for line in (directory / "times.tsv").read_text().splitlines():
        bag, dim, ours = line.split()
        theirs = best_time(directory, int(bag), int(dim))
        ratio = theirs / float(ours)
        verdict = "met" if ratio >= 1.5 else "MISSED"
        print(f"{bag:>3} {dim:>4} {float(ours):12.0f} {theirs:8.0f} {ratio:5.1f}x {verdict}")


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    with torch.inference_mode():
        main(Path(sys.argv[1]))
