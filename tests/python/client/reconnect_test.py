import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import sherwood
from helpers import Server


@pytest.fixture
def server():
    with Server() as server:
        yield server


class AsksToReconnect(grpc.GenericRpcHandler):
    """Relays calls to a server, and answers each as a crowded server would."""

    def __init__(self, channel):
        self.channel, self.calls = channel, []

    def service(self, details):
        def relay(request, context):
            self.calls.append((details.method, context.peer()))
            context.set_trailing_metadata([("sherwood-reconnect", "1")])
            return self.channel.unary_unary(details.method)(request)

        return grpc.unary_unary_rpc_method_handler(relay)


def test_a_client_reconnects_when_asked_but_not_for_every_call(server):
    sherwood.connect(server.address).create_table(
        "t", 1, optimizer=sherwood.SGD(1), initializer=sherwood.Constant(0)
    )
    with grpc.insecure_channel(server.address) as channel:
        relay = AsksToReconnect(channel)
        front = grpc.server(ThreadPoolExecutor(2), [relay])
        port = front.add_insecure_port("127.0.0.1:0")
        front.start()
        try:
            table = sherwood.connect(f"127.0.0.1:{port}").table("t")
            relay.calls.clear()
            start, pushes = time.monotonic(), 0
            while len({peer for _, peer in relay.calls}) < 5:
                assert time.monotonic() < start + 60
                table.push([7], [[-1]])
                pushes += 1
            assert time.monotonic() - start >= 0.3, "a connection lasts for 0.1 s at least"
            assert len(relay.calls) == pushes, "a new connection needs no probe"
            assert table.pull(7) == pushes
        finally:
            front.stop(None).wait()
