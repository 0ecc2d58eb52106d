import random
import subprocess

import pytest

import sherwood
from helpers import Server, eventually


def test_an_elastic_cluster_is_described_and_drained(tmp_path):
    host = f"http://127.{random.SystemRandom().randint(1, 250)}.0.1"
    etcd = subprocess.Popen(
        [
            "etcd",
            f"--data-dir={tmp_path}/etcd",
            f"--listen-client-urls={host}:2379",
            f"--advertise-client-urls={host}:2379",
            f"--listen-peer-urls={host}:2380",
        ],
        stderr=subprocess.DEVNULL,
    )
    flags = f"--etcd={host}:2379", "--cluster=c", "--slots=4"
    try:
        with Server(*flags) as first, Server(*flags) as second:
            whole = sherwood.Redundancy(replicas=2, lost=0, exposed=0, moving=0)
            eventually(lambda: sherwood.describe_servers(first.address)[0].redundancy == whole)
            client = sherwood.connect(first.address)
            table = client.create_table("t", 1)
            table.assign(range(100), [[5]] * 100)
            client.admin.drain(first.address)
            infos = {info.address: info for info in sherwood.describe_servers(first.address)}
            assert (infos[first.address].draining, infos[second.address].copies) == (True, 4)
            with pytest.raises(sherwood.FailedPreconditionError, match="is up: to take it out"):
                client.admin.abandon(second.address)
            first.kill()
            assert table.pull(range(100)).tolist() == [[5]] * 100
            assert table.inspect().dead.never_pushed == 100
    finally:
        etcd.kill()
        etcd.wait()
