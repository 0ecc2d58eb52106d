"""Runs the manual's examples. To try one page and its links, with a Python that has the package:

    python -m pytest tests/docs -k docs/spill.md     # Add -s to see what the examples print.

A page's `sh` and `python` blocks run in order, in an empty folder, with Sherwood's programs on the
PATH. They are those in SHERWOOD_TEST_BIN, or else the package's. The `sh` blocks share one
`bash -e`, and the `python` blocks share one namespace, which sees that shell's exported variables.
Ports 7440 to 7459 become free ones, both as defaults and where a block spells them out.

A `cpp` block is only compiled. It is a whole file if it has an #include, and otherwise statements,
which may use the variables in CPP_PRELUDE.

The line `<!-- not run: WHY -->` just before a block exempts it.
"""

import contextlib
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from pages import PAGES, ROOT, examples, name_of

import sherwood
from helpers import run
from sherwood._programs import environment, program

DEFAULT_PORT = 7440
PORTS = 20

CPP_PRELUDE = """
#include <sherwood/client.h>
#include <vector>
extern sherwood::Client client;
extern sherwood::Table table;
extern std::vector<sherwood::Key> keys;
extern std::vector<float> rows, gradients;
extern absl::Status status;
"""


class Shell:
    """One bash, which ends at the first command that fails, and takes its jobs with it."""

    def __init__(self):
        self._process = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.run("trap 'kill -KILL 0' EXIT; trap 'echo \"Failed: $BASH_COMMAND\"' ERR", "bash")

    def run(self, code, where):
        """Afterwards this process has the shell's variables and folder."""
        command = f"eval {shlex.quote(code)} </dev/null >&2; env -0 | tr '\\n' ' '; echo"
        print(command, file=self._process.stdin, flush=True)
        assert select.select([self._process.stdout], [], [], 120)[0], f"{where} does not end"
        variables = self._process.stdout.readline().split("\0")[:-1]
        assert variables, f"{where} has failed"
        os.environ.clear()
        os.environ.update(variable.split("=", 1) for variable in variables)
        os.chdir(os.environ["PWD"])

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()


@pytest.fixture
def first_port():
    """Of PORTS free ones. The port after them stays bound, which keeps other runs away."""
    for first in range(23000, 24000, PORTS + 5):
        with contextlib.suppress(OSError):
            claim = socket.create_server(("127.0.0.1", first + PORTS))
            for port in range(first, first + PORTS):
                socket.create_server(("127.0.0.1", port)).close()
            break
    else:
        pytest.fail("there are no free ports")
    with claim:
        yield first


@pytest.fixture
def shell(first_port, tmp_path, monkeypatch):
    programs = os.environ.get("SHERWOOD_TEST_BIN", program("sherwood").parent)
    variables = environment() | {
        "PATH": f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SHERWOOD_PYTHON": sys.executable,
        "SHERWOOD_PORT": str(first_port),
        "SHERWOOD_LISTEN": f"127.0.0.1:{first_port}",
        "SHERWOOD_SERVERS": f"127.0.0.1:{first_port}",
    }
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, variables, clear=True), contextlib.closing(Shell()) as shell:
        yield shell


@pytest.fixture
def namespace(shell):
    names = {"__name__": "__main__"}
    yield names
    for value in names.values():
        if isinstance(value, sherwood.Client):
            value.close()


def with_ports_from(first, code):
    ports = {str(DEFAULT_PORT + i): str(first + i) for i in range(PORTS)}
    return re.sub(r"\b\d+\b", lambda number: ports.get(number[0], number[0]), code)


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p, "sh", "python")], ids=name_of)
def test_examples_run(page, first_port, shell, namespace):
    for language, code, line in examples(page, "sh", "python"):
        code = with_ports_from(first_port, code)
        if language == "sh":
            shell.run(code, f"the block at {name_of(page)}:{line}")
        else:
            # Given the page's own path, torch.export in PyTorch 2.6 would parse it as Python.
            exec(compile("\n" * (line - 1) + code, f"<{page}>", "exec"), namespace)
    shell.run("if LC_ALL=C jobs | grep -w Exit; then false; fi", "a command in the background")


def test_cpp_examples_compile():
    blocks = [(page, example) for page in PAGES for example in examples(page, "cpp")]
    source = CPP_PRELUDE
    for number, (page, (_, code, line)) in enumerate(blocks):
        includes = re.findall(r"^#include.*\n", code, re.MULTILINE)
        # The headers go first and outside the namespace. Their guards then skip them within it.
        opening = f"namespace example{number}" if includes else f"absl::Status Example{number}()"
        source += f'{"".join(includes)}{opening} {{\n#line {line} "{page}"\n{code}}}\n'
    folders = [f"-I{folder}" for folder in (*ROOT.glob("*/include"), ROOT / "client/cuda/include")]
    flags = ["-std=c++20", "-fsyntax-only", "-Wno-return-type", "-Werror=unused-result"]
    run(os.environ.get("CXX", "c++"), *flags, *folders, "-xc++", "-", input=source)
