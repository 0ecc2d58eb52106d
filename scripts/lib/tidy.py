"""Usage: tidy.py BUILD_DIR

Runs clang-tidy on each C++ translation unit of a build, but for those that have passed before
with the same preprocessed text. CUDA files are left out, since clang cannot parse CUDA 13; the
kernels are headers, and are checked where the host compiles them.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIG = ROOT / ".clang-tidy"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "sherwood-tidy"


def fingerprint(unit: dict[str, str]) -> str:
    words = shlex.split(unit["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    # With comments, since they may hold a NOLINT.
    text = subprocess.check_output([*words, "-E", "-P", "-C", "-w"], cwd=unit["directory"])
    return hashlib.sha256(CONFIG.read_bytes() + text.replace(bytes(ROOT), b"")).hexdigest()


def passes(unit: dict[str, str], build: str) -> bool:
    stamp = PASSED / fingerprint(unit)
    if not stamp.exists():
        command = ["clang-tidy-19", "--quiet", f"--config-file={CONFIG}", "-p", build, unit["file"]]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        stamp.touch()
    return True


def main(build: str) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    units = json.loads(Path(build, "compile_commands.json").read_text())
    ours = {u["file"]: u for u in units if not u["file"].endswith((".cu", ".pb.cc"))}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda unit: passes(unit, build), ours.values()))
    print(f"clang-tidy: {results.count(False)} of {len(results)} units have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
