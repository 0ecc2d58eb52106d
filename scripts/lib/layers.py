"""Usage: layers.py

Fails if a C++ file includes a header from a folder that it must not know. docs/architecture.md
draws these layers.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A folder may use those on earlier lines of its list, and none on its own line.
LAYERS = {
    ".": [
        "base",
        "os",
        "core program",
        "batch frozen",
        "proto storage",
        "s3 transport",
        "server client",
        "cli",
    ],
    "storage": ["file memory optimizer", "cold", "table", "blob slot", "log checkpoint served"],
    "server": [
        "access catalog memory",
        "rpc state",
        "slots",
        "spill",
        "eviction",
        "engine",
        "feed follower groups replication",
        "durability",
        "checkpoints cluster",
        "metrics service",
        "main",
    ],
}

# These hand out pointers to rows, so only storage/ may include them.
PRIVATE = re.compile(r"storage/table/(\w*_map|buckets|packed_rows|row_finder|tiers|batch_\w*)\.h")


def faults_of(file: Path, header: Path) -> Iterator[str]:
    if file.parts[0] != "storage" and PRIVATE.fullmatch(str(header)):
        yield "it is private to storage/"
    for parent, lines in LAYERS.items():
        if not (file.is_relative_to(parent) and header.is_relative_to(parent)):
            continue
        ranks = {name: rank for rank, line in enumerate(lines) for name in line.split()}
        own, other = (path.relative_to(parent).parts[0] for path in (file, header))
        if own not in ranks or other not in ranks:
            yield f"{own} and {other} must both have a line in {Path(__file__).name}"
        elif own != other and ranks[other] >= ranks[own]:
            yield f"{other}/ is not below {own}/"


def faults() -> Iterator[str]:
    for folder in " ".join(LAYERS["."]).split():
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix not in (".cc", ".cu", ".h"):
                continue
            file = path.relative_to(ROOT)
            for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
                if (ROOT / header).exists():
                    for fault in faults_of(file, Path(header)):
                        yield f"{file} includes {header}, but {fault}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
