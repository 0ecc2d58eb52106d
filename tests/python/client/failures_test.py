import multiprocessing
import os
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sherwood
from helpers import Server, ctrl_c, python, run

ONES = np.ones((1, 4))


@pytest.fixture
def server(tmp_path):
    with Server(f"--checkpoint-dir={tmp_path}") as server:
        yield server


def counter(client):
    return client.create_table("t", 4, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0))


@pytest.mark.parametrize(
    "wait",
    [
        lambda table: table.pull([1]),
        lambda table: table.size(),
        lambda table: list(table),
        lambda table: table.pull_async([1]).wait(),
        lambda table: [table.pull_async([1]) for _ in range(5)],
        lambda table: (table.push_async([1], ONES), table.client.flush()),
        lambda table: table.client.save("s"),
        lambda table: table.client.restore("s"),
        lambda table: sherwood.connect(table.client.servers, timeout=3600),
    ],
)
def test_ctrl_c_ends_a_wait(server, wait):
    with sherwood.connect(server.address, timeout=3600) as client:
        table = counter(client)
        with server.frozen(), ctrl_c():
            wait(table)
        assert table.pull([2]).tolist() == [[0] * 4]


def test_ctrl_c_ends_a_wait_for_a_dead_server_or_other_workers(server):
    client = sherwood.connect(server.address, timeout=3600)
    with ctrl_c():
        client.join_group("job", size=2, worker=0)
    server.kill()
    with ctrl_c():
        client.admin.list_tables()
    server.start()


def test_an_interrupted_push_is_resumed_exactly_once(server):
    table = counter(sherwood.connect(server.address, timeout=3600))
    with server.frozen(), ctrl_c() as raised:
        table.push([1], ONES)
    receipt = raised.value.receipt
    assert receipt.outcome == "unknown"
    receipt.resume()
    assert (receipt.outcome, table.pull(1)[0]) == ("applied", -1)


def test_a_signal_handler_that_returns_lets_the_wait_go_on(server):
    table = counter(sherwood.connect(server.address))
    before = signal.signal(signal.SIGUSR1, lambda *_: server.process.send_signal(signal.SIGCONT))
    with server.frozen():
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        assert table.push([1], ONES).outcome == "applied"
    signal.signal(signal.SIGUSR1, before)


def test_a_signal_handler_cannot_use_the_group_that_it_interrupts(server):
    group = sherwood.connect(server.address).join_group("job", size=1, worker=0)
    before = signal.signal(signal.SIGUSR1, lambda *_: group.leave())
    with server.frozen(), pytest.raises(sherwood.FailedPreconditionError, match="flag") as raised:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        group.push()
    signal.signal(signal.SIGUSR1, before)
    raised.value.receipt.resume()
    group.leave()


@pytest.mark.parametrize("block", ["with client", "if client"])
def test_exit_after_ctrl_c_gives_up_pushes_and_says_so(server, block):
    result = python(
        f"""
        import os, sherwood, signal, sys
        client = sherwood.connect(sys.argv[1], timeout=3600)
        {block}:
            table = client.create_table("t", 1)
            os.kill(int(sys.argv[2]), signal.SIGKILL)
            for _ in range(3):
                table.push_async([1], [[1]])
            raise KeyboardInterrupt
        """,
        server.address,
        server.process.pid,
        ok=False,
    )
    assert "3 of Sherwood's pushes failed" in result.stderr


def test_a_server_that_stops_puts_nothing_on_a_clients_stderr(server):
    result = python(
        """
        import contextlib, os, sherwood, signal, sys
        table = sherwood.connect(sys.argv[1], timeout=1).create_table("t", 1)
        os.kill(int(sys.argv[2]), signal.SIGTERM)
        with contextlib.suppress(sherwood.DeadlineExceededError):
            while True:
                table.size()
        """,
        server.address,
        server.process.pid,
    )
    assert result.stderr == ""


def test_flushes_give_every_failed_push_to_be_resumed(server):
    client = sherwood.connect(server.address, timeout=2)
    table = counter(client)
    receipts = []
    with server.frozen():
        for _ in range(3):
            table.push_async([1], ONES)
        for _ in range(3):
            with pytest.raises(TimeoutError) as raised:
                client.flush()
            receipts.append(raised.value.receipt)
        client.flush()
    for receipt in receipts:
        receipt.resume()
    assert table.pull(1)[0] == -3


def test_a_timeout_names_the_server_and_can_be_resumed(server):
    table = counter(sherwood.connect(server.address, timeout=2))
    with server.frozen(), pytest.raises(TimeoutError, match=server.address) as raised:
        table.push([1], ONES)
    raised.value.receipt.resume()
    assert table.pull(1)[0] == -1


def test_lost_rows_are_an_error_unless_accepted(server):
    strict = counter(sherwood.connect(server.address))
    lenient = counter(sherwood.connect(server.address, accept_data_loss=True))
    strict.push([1], ONES)
    server.kill()
    [info] = sherwood.describe_servers(server.address, timeout=0.1)
    assert isinstance(info.error, sherwood.DeadlineExceededError)
    server.start()
    with pytest.raises(sherwood.DataLossError):
        strict.pull([1])
    assert lenient.pull(1)[0] == 0


def test_a_full_server_says_which_keys_it_turned_away():
    with sherwood.local(memory_limit="256MiB") as client:
        table = client.create_table("t", 4096)
        rows = np.ones((1000, 4096), np.float32)
        with pytest.raises(sherwood.ResourceExhaustedError) as raised:
            for start in range(0, 100_000, 1000):
                keys = np.arange(start, start + 1000)
                table.assign(keys, rows)
        found = table.pull(keys, return_found=True)[1]
        assert sorted(raised.value.receipt.turned_away["t"]) == keys[~found].tolist()


def test_threads_share_a_client(client, new_table):
    table = new_table(optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: (table.push if i % 2 else table.push_async)([1], ONES), range(400)))
    client.flush()
    assert table.pull(1)[0] == -400


def test_a_forked_child_fails_at_once_and_leaves_the_parent_alone(client, new_table):
    table = new_table()
    pending = table.pull_async([1])

    def child():
        for call in (
            table.size,
            pending.wait,
            client.flush,
            sherwood.local,
            lambda: table.pull_async([1]),
            lambda: sherwood.connect(client.servers),
            client.close,
        ):
            with pytest.raises(sherwood.FailedPreconditionError, match="spawn"):
                call()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert table.size() == 0


def test_a_closed_client_fails_at_once(server):
    with sherwood.connect(server.address) as client:
        table = counter(client)
        table.push_async([1], ONES)
    for call in table.size, client.flush, client.admin.list_tables, lambda: table.pull([1]):
        with pytest.raises(sherwood.FailedPreconditionError, match="closed"):
            call()
    client.close()
    assert counter(sherwood.connect(server.address)).pull(1)[0] == -1


def test_exit_finishes_pushes_and_minds_no_daemon_thread(client, new_table):
    table = new_table(optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0))
    result = python(
        """
        import sherwood, sys, threading
        table = sherwood.connect(sys.argv[1]).table("t0")
        def pull():
            while True:
                table.pull(range(1000))
        for _ in range(4):
            threading.Thread(target=pull, daemon=True).start()
        for _ in range(100):
            table.push_async([1], [[1] * 4])
        """,
        client.servers,
    )
    assert result.stderr == ""
    assert table.pull(1)[0] == -100


def test_tls_and_tokens_beside_pythons_own_ssl(tmp_path):
    ssl.create_default_context()
    key, cert, token = (tmp_path / name for name in ("key", "cert", "token"))
    request = "openssl req -x509 -newkey=rsa:2048 -nodes -subj=/CN=s -addext=subjectAltName=DNS:s"
    run(*request.split(), "-keyout", key, "-out", cert)
    token.write_text("a-token-of-some-length\n")
    with Server(f"--tls-cert={cert}", f"--tls-key={key}", f"--write-tokens={token}") as server:
        credentials = sherwood.Credentials(tls_ca=cert, tls_server_name="s", token_file=token)
        assert counter(sherwood.connect(server.address, credentials=credentials)).size() == 0
        token.write_text("another-token-as-long\n")
        with pytest.raises(sherwood.UnauthenticatedError):
            sherwood.connect(server.address, credentials=credentials)
