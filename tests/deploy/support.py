"""Processes and ports for the checks that scripts/deploy-check runs."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
# The caller's own settings are for another cluster, and a proxy cannot reach loopback.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("SHERWOOD_", "AWS_")) and not name.lower().endswith("_proxy")
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class DeployTest(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.log = self.enterContext((self.scratch / "log").open("a"))
        self.processes = []

    def call(self, *command, stdin=None):
        """Returns the output of a command that must succeed."""
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            env=ENVIRONMENT,
            timeout=120,
            check=False,
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def start(self, *command, variables=None):
        process = self.enterContext(
            subprocess.Popen(
                command, stdout=self.log, stderr=self.log, env=ENVIRONMENT | (variables or {})
            )
        )
        self.addCleanup(process.kill)
        self.processes.append(process)

    def start_etcd(self, name, *arguments, scheme="http"):
        """Returns its URL."""
        url = f"{scheme}://127.0.0.1:{free_port()}"
        self.start(
            "etcd",
            f"--data-dir={self.scratch}/{name}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
            "--log-level=error",
            *arguments,
        )
        return url

    def start_s3(self):
        """Returns AWS's variables for a SeaweedFS that has the bucket "sherwood"."""
        script = DEPLOY.parent / "scripts/lib/seaweedfs.py"
        command = [sys.executable, script, "sh", "-c", "env | grep ^AWS_; echo; exec cat"]
        process = self.enterContext(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        self.addCleanup(process.stdin.close)
        lines = iter(lambda: process.stdout.readline().strip(), "")
        variables = dict(line.split("=", 1) for line in lines)
        self.assertIn("AWS_ENDPOINT_URL", variables)
        return variables

    def assert_saves_and_restores(self, servers):
        (self.scratch / "rows.tsv").write_text("".join(f"{key}\t{key}.5\n" for key in range(100)))
        self.sherwood(servers, "import", "t", self.scratch / "rows.tsv")
        self.sherwood(servers, "save", "a")
        self.sherwood(servers, "drop", "t")
        self.sherwood(servers, "restore", "a")
        self.assertIn("77.5", self.sherwood(servers, "get", "t", "77"))

    def eventually(self, check):
        """Repeats a check until it raises nothing."""
        deadline = time.monotonic() + 120
        while True:
            try:
                return check()
            except (AssertionError, OSError) as error:
                ended = any(process.poll() is not None for process in self.processes)
                if ended or time.monotonic() > deadline:
                    self.fail(f"{error}\n{(self.scratch / 'log').read_text()[-3000:]}")
                time.sleep(0.2)

    def start_server(self, variables, *arguments):
        """Runs a container's server here, with its paths in scratch and its ports on loopback.

        Returns the addresses for calls and for metrics.
        """
        if not (self.scratch / "credentials").exists():
            self.call("sherwood-credentials", self.scratch / "credentials", "--followers")
        addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
        moved = {name: self.moved(value) for name, value in variables.items()}
        if "SHERWOOD_DATA_DIR" in moved:
            moved["SHERWOOD_DATA_DIR"] += addresses[0]
        if "SHERWOOD_ADVERTISE" in moved:
            moved["SHERWOOD_ADVERTISE"] = addresses[0]
        self.start(
            "sherwood-server",
            *arguments,
            "--listen",
            addresses[0],
            "--metrics-listen",
            addresses[1],
            variables=moved,
        )
        self.eventually(lambda: self.sherwood(addresses[0], "ping", role="reader"))
        return addresses

    def assert_serve_what_is_written(self, followers, servers):
        """Each follower alone gives a reader a new row, and does not know the writer's token."""
        (self.scratch / "followed.tsv").write_text("7\t7.5\n")
        self.sherwood(servers, "import", "followed", self.scratch / "followed.tsv")

        def assert_serves(follower):
            self.assertIn("7.5", self.sherwood(follower, "get", "followed", "7", role="reader"))

        for follower in followers:
            self.eventually(lambda follower=follower: assert_serves(follower))
            with self.assertRaisesRegex(AssertionError, "token"):
                self.sherwood(follower, "tables")

    def edited_copy(self, name, edits):
        """Copies a file of deploy/ to scratch. Each text to replace must be there."""
        text = (DEPLOY / name).read_text()
        for old, new in edits.items():
            self.assertIn(old, text)
            text = text.replace(old, new)
        copy = self.scratch / Path(name).name
        copy.write_text(text)
        return copy

    def moved(self, value):
        return f"{self.scratch}{value}" if value.startswith("/") else value

    def sherwood(self, servers, *arguments, role="writer"):
        files = self.scratch / "credentials" / role
        return self.call(
            "sherwood",
            "--servers",
            servers,
            "--tls-ca",
            files / "ca.pem",
            "--token-file",
            files / "token",
            *arguments,
        )

    def assert_all_are_flags(self, variables):
        """A misspelt variable would be ignored."""
        usage = self.call("sherwood-server", "--help")
        for name in variables:
            self.assertIn(f"(Env:{name})", usage)
