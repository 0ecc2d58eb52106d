"""Usage: seaweedfs.py COMMAND...

Runs a command beside an S3 server on loopback: SeaweedFS, which checks signatures and has the
bucket "sherwood". The command finds it in AWS's variables, and has an empty HOME. It is also at
SHERWOOD_TEST_S3_HTTPS, with the certificate in SHERWOOD_TEST_S3_CA. The exit status is 77 if `weed`
is not on the PATH. For containers, SHERWOOD_TEST_S3_HOST names another of this host's addresses.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

HOST = os.environ.get("SHERWOOD_TEST_S3_HOST", "127.0.0.1")
PARTS = ["master", "volume", "filer", "s3"]
LISTENERS = [f"{part}.port{kind}" for part in PARTS for kind in ("", ".grpc")] + ["s3.port.https"]
MAKE_CERTIFICATE = (
    "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=s3 "
    "-addext subjectAltName=IP:127.0.0.1"
)


def free_ports() -> dict[str, int]:
    with ExitStack() as stack:
        return {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in LISTENERS
        }


def server_command(folder: Path, ports: dict[str, int], key: str, secret: str) -> list[str]:
    user = {
        "name": "tester",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    subprocess.run(MAKE_CERTIFICATE.split(), cwd=folder, capture_output=True, check=True)
    return [
        "weed",
        "server",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        *(f"-{name}={port}" for name, port in ports.items()),
        "-master.telemetry=false",
        "-master.peers=none",
        "-master.volumeSizeLimitMB=4096",
        "-volume.max=64",
        "-volume.minFreeSpace=0",
        f"-filer.localSocket={folder}/filer.sock",
        "-s3",
        f"-s3.ip.bind={HOST}",
        f"-s3.config={folder}/s3.json",
        f"-s3.cert.file={folder}/cert.pem",
        f"-s3.key.file={folder}/key.pem",
        "-s3.iam=false",
        "-s3.port.iceberg=0",
        f"-s3.localSocket={folder}/s3.sock",
    ]


def put(url: str, key: str, secret: str) -> bool:
    """Makes a bucket or a small object."""
    command = ["curl", "-qsf", "--noproxy", "*", "--max-time", "30", "-X", "PUT", url]
    signature = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{key}:{secret}"]
    hashed = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    body = ["--data", "x"] if url.count("/") > 3 else []
    return subprocess.run(command + signature + hashed + body, capture_output=True).returncode == 0


def run(command: list[str], stack: ExitStack) -> int:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sherwood-s3-")))
    (folder / "home").mkdir()
    ports = free_ports()
    key, secret = secrets.token_hex(10), secrets.token_hex(20)
    endpoint = f"http://{HOST}:{ports['s3.port']}"
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "RCLONE_", "WEED_")) and not name.lower().endswith("_proxy")
    } | {"HOME": str(folder / "home")}

    # It makes these whatever its flags say, and a kill leaves them.
    for port in ports.values():
        for part in PARTS:
            stack.callback(Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink, missing_ok=True)
    log = stack.enter_context((folder / "log").open("w"))
    weed = server_command(folder, ports, key, secret)
    server = stack.enter_context(
        subprocess.Popen(weed, cwd=folder, env=environment, stdout=log, stderr=log)
    )
    stack.callback(server.kill)

    deadline = time.monotonic() + 120
    # A new server takes one object, and then makes the next wait for 15 s.
    for path in ("sherwood", "sherwood/first", "sherwood/second"):
        while not put(f"{endpoint}/{path}", key, secret):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"SeaweedFS did not start:\n{(folder / 'log').read_text()[-3000:]}")
            time.sleep(0.2)
    environment |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "SHERWOOD_TEST_S3_HTTPS": f"https://127.0.0.1:{ports['s3.port.https']}",
        "SHERWOOD_TEST_S3_CA": str(folder / "cert.pem"),
    }
    return subprocess.run(command, env=environment).returncode


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if not shutil.which("weed"):
        print("Skipped, since there is no SeaweedFS. With micromamba, scripts/test installs it.")
        sys.exit(77)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as resources:
        sys.exit(run(sys.argv[1:], resources))
