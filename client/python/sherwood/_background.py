"""Calls that run while the caller goes on.

They have Python's threads, and not the C++ client's, so that Ctrl-C ends any wait for one and the
interpreter finishes them before it exits.
"""

import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, Generic, TypeVar

from . import _native

_Result = TypeVar("_Result", covariant=True)
_Value = TypeVar("_Value")

# Failed writes keep their data, to be resumed. Past this many, starting another raises the first.
_MOST_UNREPORTED = 1024


class Pending(Generic[_Result]):
    """A call in flight. It may be dropped: `Client.flush` reports a push's failure."""

    def __init__(self, future: futures.Future[_Result], background: "Background") -> None:
        self._future = future
        self._background = background

    def done(self) -> bool:
        return self._future.done()

    def wait(self) -> _Result:
        """Returns what the blocking call would have, or raises what it would have."""
        _native.check_not_forked()
        futures.wait([self._future])
        self._background.forget(self._future)
        return self._future.result()

    def _cancel(self) -> None:
        self._future.cancel()


class Background:
    """One client's calls in flight. Thread-safe."""

    def __init__(self, most_calls: int) -> None:
        self._most_calls = most_calls
        self._side_by_side = futures.ThreadPoolExecutor(most_calls, "sherwood")
        self._in_order = futures.ThreadPoolExecutor(1, "sherwood-in-order")
        self._aside = futures.ThreadPoolExecutor(1, "sherwood-aside")
        self._lock = threading.Lock()
        self._running: list[futures.Future[Any]] = []
        self._queued: list[futures.Future[Any]] = []
        self._writes: dict[futures.Future[Any], None] = {}  # Whose end nobody has seen.

    def start(self, call: Callable[[], _Value], *, write: bool = False) -> Pending[_Value]:
        """Blocks while the most calls are running."""
        _native.check_not_forked()
        if write and len(self._writes) > _MOST_UNREPORTED:
            self.report()
        while True:
            with self._lock:
                if len(running := _unfinished(self._running)) < self._most_calls:
                    return self._submit(self._side_by_side, self._running, call, write)
            futures.wait(running, return_when=futures.FIRST_COMPLETED)

    def queue(self, call: Callable[[], _Value], *, write: bool = False) -> Pending[_Value]:
        """Runs the call after those that were queued before. The caller bounds their number."""
        _native.check_not_forked()
        with self._lock:
            _unfinished(self._queued)
            return self._submit(self._in_order, self._queued, call, write)

    def queue_aside(self, call: Callable[[], _Value]) -> Pending[_Value]:
        """The same, but later calls of `queue` do not wait for it."""
        _native.check_not_forked()
        with self._lock:
            earlier = _unfinished(self._queued)

            def after_earlier() -> _Value:
                futures.wait(earlier)
                return call()

            return self._submit(self._aside, self._queued, after_earlier, write=False)

    def drain(self) -> None:
        """Waits for the calls that have been started or queued."""
        _native.check_not_forked()
        with self._lock:
            calls = _unfinished(self._running) + _unfinished(self._queued)
        futures.wait(calls)

    def flush(self) -> None:
        """Drains, and raises the first failure of a write that nobody has waited for."""
        self.drain()
        self.report()

    def report(self) -> None:
        """The same, for the writes that have already ended."""
        with self._lock:
            ended = [write for write in self._writes if write.done()]
            for write in ended:
                del self._writes[write]
        for write in ended:
            write.result()

    def forget(self, future: futures.Future[Any]) -> None:
        with self._lock:
            self._writes.pop(future, None)

    def _submit(
        self,
        executor: futures.Executor,
        calls: list[futures.Future[Any]],
        call: Callable[[], _Value],
        write: bool,
    ) -> Pending[_Value]:
        future = executor.submit(call)
        calls.append(future)
        if write:
            self._writes = {w: None for w in self._writes if not w.done() or w.exception()}
            self._writes[future] = None
        return Pending(future, self)


def _unfinished(calls: list[futures.Future[Any]]) -> list[futures.Future[Any]]:
    """Removes those that have ended, and returns a copy of the rest."""
    calls[:] = [call for call in calls if not call.done()]
    return calls.copy()
