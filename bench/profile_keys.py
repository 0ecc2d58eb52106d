"""Usage: profile_keys.py BIN_DIR [ROWS]

Accounts for each nanosecond of a pulled key and of a pushed key, under the end-to-end load. It
needs `perf`, and the right to sample the kernel.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

SECONDS = 8
SAMPLES_PER_SECOND = 2000

# A function belongs to the first stage that matches its library and its name.
STAGES = {
    "the kernel, copying": r"\[kernel.*(copy|rep_movs|clear_page|init_pages)",
    "the rest of the kernel": r"\[kernel",
    "gRPC and protobuf": r"^lib(grpc|gpr|absl|protobuf|upb)|grpc::|protobuf::|sherwood::v1::",
    "memcpy": r"^libc.*(memmove|memcpy|memset)",
    "the rest of libc": r"^lib(c\.|c-|stdc)|vdso",
    "finding rows": r"RowFinder::Find",
    "the optimizer": r"StepAll|StepRows|StateWords",
    "routing and duplicates": r"RoutedKeys|SlotRuns|HasDuplicates|CheckFinite|::Merge",
    "reading and writing rows": r"RowFinder|Slot::Pull|CopyOut|TableWriter|Tracker|Call::Receive",
    "the rest of Sherwood": r"",
}


def stages_of(recording: Path, pid: int) -> Counter[str]:
    """Samples in each stage, for one process."""
    command = ["perf", "script", "-i", str(recording), f"--pid={pid}", "-F", "ip,sym,dso"]
    samples = Counter(subprocess.check_output(command, text=True).splitlines())
    stages: Counter[str] = Counter()
    for line, count in samples.items():
        function, _, library = line.strip().partition(" ")[2].rpartition(" (")
        name = f"{Path(library.rstrip(')')).name} {function}"
        stages[next(stage for stage, pattern in STAGES.items() if re.search(pattern, name))] += (
            count
        )
    return stages


def start(core: int, *command: str | Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]]),
    )


def ask(process: subprocess.Popen[str], line: str = "") -> str:
    """Returns the last word of its next line."""
    assert process.stdin and process.stdout
    if line:
        print(line, file=process.stdin, flush=True)
    return process.stdout.readline().split()[-1]


def main(programs: Path, rows: str = "10000000") -> None:
    server = start(0, programs / "sherwood-server", "--listen=127.0.0.1:0", "--log-level=warning")
    client = start(-1, programs / "sherwood-bench", "--rows", rows, "caller", ask(server))
    columns = {}
    try:
        ask(client, "insert 0")
        for call in "pull", "push":
            with tempfile.TemporaryDirectory() as folder:
                recording = Path(folder, "perf.data")
                period_ns = 10**9 // SAMPLES_PER_SECOND
                perf = subprocess.Popen(
                    ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-c", str(period_ns)]
                    + ["-o", str(recording), "-p", f"{server.pid},{client.pid}"]
                    + ["--", "sleep", str(SECONDS)]
                )
                # The load outlasts the recording.
                keys = float(ask(client, f"{call} {SECONDS + 2}")) * SECONDS
                perf.wait()
                for side, process in ("server", server), ("client", client):
                    stages = stages_of(recording, process.pid)
                    columns[f"{call}, {side}"] = [stages[s] * period_ns / keys for s in STAGES]
    finally:
        client.kill()
        server.terminate()

    print(f"{'ns a key':36}", *(f"{name:>13}" for name in columns))
    for row, stage in enumerate(STAGES):
        print(f"{stage:36}", *(f"{column[row]:13.0f}" for column in columns.values()))
    print(f"{'in all':36}", *(f"{sum(column):13.0f}" for column in columns.values()))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), *sys.argv[2:])
