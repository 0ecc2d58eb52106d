import contextlib
import http.client
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def program(name):
    """As pip has installed it."""
    return str(Path(sys.executable).with_name(name))


def run(*command, ok=True, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=300, **options
    )
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    return result


def python(code, *arguments, **options):
    return run(sys.executable, "-c", textwrap.dedent(code), *arguments, **options)


def torchrun(*arguments, ranks=2, **options):
    return run(
        sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}",
        "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", *arguments,
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}, **options,
    )  # fmt: skip


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def ctrl_c():
    """Presses it while the block waits."""
    # A shell's background job starts with it ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            timer.start()
            yield raised
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def state_of(pid):
    """The letter from /proc, or None once the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def descendants(pid):
    children = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            children += map(int, (task / "children").read_text().split())
    return [each for child in children for each in (child, *descendants(child))]


class Server:
    """A real server that a test can freeze, kill and start again."""

    def __init__(self, *flags):
        self.flags, self.address = flags, "127.0.0.1:0"
        self.start()

    def start(self):
        command = [program("sherwood-server"), f"--listen={self.address}", *map(str, self.flags)]
        if not any(flag.startswith("--data-dir") for flag in command):
            command.append("--in-memory")
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.output = ""
        while not (ready := re.search(r"listening on (\S+)", self.output)):
            self.output += next(self.process.stdout)
        self.address = ready[1]

    def metrics(self):
        """By name and labels, as they are written."""
        connection = http.client.HTTPConnection(
            re.search(r"metrics on (?:http://)?([0-9.:]+)", self.output)[1]
        )
        with contextlib.closing(connection):
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        samples = re.findall(r"^(\w.*) (\S+)$", text, re.MULTILINE)
        return {name: float(value) for name, value in samples}

    def calls(self, method):
        """How many it has answered, by its metrics."""
        return self.metrics().get(f'sherwood_rpc_duration_seconds_count{{method="{method}"}}', 0)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
