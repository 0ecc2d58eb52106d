"""Measures checkpoints on S3 beside rclone, which moves the same objects to and from memory.

Run it under scripts/lib/seaweedfs.py, with rclone on the PATH. docs/s3.md has the method.
"""

import argparse
import contextlib
import functools
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

DIM = 64
PREFIX = "sherwood/bench"
NO_CHECKS = (
    "--ignore-checksum --no-check-dest --inplace --transfers=8 --s3-disable-checksum "
    "--s3-no-check-bucket --s3-no-head --s3-use-unsigned-payload=true"
)
UPLOADS = [
    "--s3-chunk-size=8M --s3-upload-concurrency=8",
    "--s3-chunk-size=32M --s3-upload-concurrency=4",
    "--s3-upload-cutoff=5G --multi-thread-streams=0",
]
DOWNLOADS = [
    "--multi-thread-streams=0",
    "--multi-thread-streams=4 --multi-thread-cutoff=16M --multi-thread-chunk-size=16M",
]


def run(*command: str | Path) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")


def rclone(flags: str, *arguments: str | Path) -> None:
    run("rclone", *arguments, *NO_CHECKS.split(), *flags.split())


def seconds(action: Callable[[], None]) -> float:
    os.sync()  # So that no turn pays for the writes of the last.
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def npy_header(dtype: str, *shape: int) -> bytes:
    text = str({"descr": dtype, "fortran_order": False, "shape": shape}).ljust(117) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode()


def write_rows(path: Path, mebibytes: int) -> None:
    """Writes random floats between 0.5 and 2, with random keys beside them."""
    rows = mebibytes * 2**20 // (4 * DIM)
    path.with_suffix(".keys.npy").write_bytes(npy_header("<u8", rows) + os.urandom(8 * rows))
    with path.open("wb") as file:
        file.write(npy_header("<f4", rows, DIM))
        for _ in range(mebibytes):
            floats = bytearray(os.urandom(2**20))
            floats[3::4] = b"\x3f" * 2**18
            file.write(floats)


@contextlib.contextmanager
def cluster(sherwood: Path, shards: int) -> Iterator[str]:
    """Yields the servers' addresses."""
    flags = [f"--shards={shards}", "--port=0", f"--checkpoint-dir=s3://{PREFIX}"]
    with subprocess.Popen(
        [sherwood, "up", "--until-input-ends", *flags],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"SHERWOOD_LOG_LEVEL": "warning"},
    ) as up:
        assert up.stdin and up.stdout
        yield up.stdout.readline().strip().partition("=")[2] or sys.exit("no cluster started")
        up.stdin.close()
        up.wait()


def report(times: dict[str, list[float]], size: int, ours: list[str]) -> None:
    """A share is the median of the rounds' shares, since a machine's speed drifts."""
    best = min(times.keys() - ours, key=lambda name: statistics.median(times[name]))
    for name, own in times.items():
        share = statistics.median(b / a for a, b in zip(own, times[best], strict=True))
        print(f"{size / statistics.median(own) / 1e6:7.0f} MB/s {share:5.0%}  {name}")
    print()


def compare(sherwood: Callable[..., None], copy: Path, rounds: int) -> None:
    saved = f"s3:{PREFIX}/saved"
    sherwood("save", "saved")
    rclone("", "copy", saved, copy)
    size = sum(file.stat().st_size for file in copy.iterdir())
    print(f"{size / 1e6:.0f} MB, {rounds} rounds, and shares of rclone's best speed\n")

    bind = functools.partial
    writes = {"sherwood save": bind(sherwood, "save", "timed")} | {
        f"rclone copy {flags}": bind(rclone, flags, "copy", copy, f"s3:{PREFIX}/timed")
        for flags in UPLOADS
    }
    reads = {
        "sherwood verify": bind(sherwood, "verify", f"s3://{PREFIX}/saved"),
        "sherwood restore": bind(sherwood, "restore", "saved"),
        "rclone cat --discard": bind(rclone, "--discard", "cat", saved),
    } | {f"rclone copy {flags}": bind(rclone, flags, "copy", saved, copy) for flags in DOWNLOADS}
    for contenders in writes, reads:
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, action in contenders.items():
                times[name].append(seconds(action))
                rclone("", "delete", f"s3:{PREFIX}/timed")
        report(times, size, [name for name in times if name.startswith("sherwood")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="Sherwood's programs")
    parser.add_argument("--mebibytes", type=int, default=1024, help="of weights")
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    endpoint = os.environ.get("AWS_ENDPOINT_URL", "")
    if not endpoint.startswith("http://127.0.0.1:"):
        parser.error("run this under scripts/lib/seaweedfs.py")
    remote = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENV_AUTH": "true", "ENDPOINT": endpoint}
    os.environ.update({f"RCLONE_CONFIG_S3_{name}": value for name, value in remote.items()})

    program = options.bin / "sherwood"
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as scratch,
        cluster(program, options.shards) as servers,
    ):
        sherwood = functools.partial(run, program, f"--servers={servers}")
        rows = Path(scratch, "rows.npy")
        write_rows(rows, options.mebibytes)
        sherwood("create", "t", f"--dim={DIM}", "--optimizer=sgd")
        sherwood("import", "t", rows)
        rows.unlink()
        compare(sherwood, Path(scratch, "copy"), options.rounds)


if __name__ == "__main__":
    main()
