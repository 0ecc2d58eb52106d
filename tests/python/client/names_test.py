"""A server's name moves, in network and mount namespaces that the test makes."""

import subprocess
import sys
import textwrap

import pytest

from helpers import program, run

UNSHARE = "unshare", "--map-root-user", "--net", "--mount"

SCRIPT = """
    import fcntl, os, pathlib, signal, socket, struct, subprocess, sys, threading
    import sherwood

    server, folder, fate = sys.argv[1], pathlib.Path(sys.argv[2]), sys.argv[3]
    SIOCSIFFLAGS, IFF_UP = 0x8914, 1
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    hosts = folder / "hosts"
    hosts.write_text("127.0.0.2 shard.test\\n")
    subprocess.run(["mount", "--bind", hosts, "/etc/hosts"], check=True)

    def start(host, data):
        command = server, f"--listen={host}:7440", f"--data-dir={folder / data}"
        process = subprocess.Popen(command, stdout=subprocess.PIPE)
        process.stdout.readline()
        return process

    def move():
        subprocess.run(["cp", "-r", folder / "old", folder / "new"], check=True)
        servers.append(start("127.0.0.3", "new"))
        hosts.write_text("127.0.0.3 shard.test\\n")

    servers = [start("127.0.0.2", "old")]
    try:
        # Without help, gRPC would wait 25 s for the silent one.
        table = sherwood.connect("shard.test:7440", timeout=15).create_table("t", 1)
        table.assign([1], [[5]])
        hosts.write_text("")
        servers[0].send_signal(getattr(signal, fate))
        os.waitid(os.P_PID, servers[0].pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
        threading.Timer(2, move).start()
        print(table.pull([1]).tolist(), flush=True)
    finally:
        for process in servers:
            process.kill()
"""


@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
def test_a_waiting_call_follows_a_name_to_its_new_address(tmp_path, fate):
    if subprocess.run([*UNSHARE, "true"], check=False).returncode != 0:
        pytest.skip("namespaces cannot be made here")
    script = textwrap.dedent(SCRIPT)
    result = run(*UNSHARE, sys.executable, "-c", script, program("sherwood-server"), tmp_path, fate)
    assert result.stdout == "[[5.0]]\n"
