"""Calls that run while the caller goes on.

They have Python's threads, and not the C++ client's, so that Ctrl-C ends any wait for one and the
interpreter finishes them before it exits.
"""

import contextlib
import logging
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, Generic, TypeVar

from . import _native
from ._patience import Patience

_Result = TypeVar("_Result", covariant=True)
_Value = TypeVar("_Value")

# Failed writes keep their data, to be resumed. Past this many, each new one raises the first.
_MOST_UNREPORTED = 1024


class Pending(Generic[_Result]):
    """A call in flight. It need not be waited for, since `Client.flush` reports a failed push."""

    def __init__(self, future: futures.Future[_Result], background: "Background") -> None:
        self._future = future
        self._background = background

    def done(self) -> bool:
        """Returns whether the call has ended, without waiting."""
        return self._future.done()

    def wait(self) -> _Result:
        """Waits for the call, and returns or raises what the blocking call would have."""
        self._background.wait([self._future])
        self._background.forget(self._future)
        return self._future.result()

    def _cancel(self) -> None:
        self._future.cancel()


class Background:
    """One client's calls in flight. Thread-safe."""

    def __init__(self, most_calls: int) -> None:
        self._most_calls = most_calls
        self.patience = Patience()
        self._side_by_side, self._in_order, self._aside = (
            futures.ThreadPoolExecutor(threads, "sherwood", self.patience.cover_this_thread)
            for threads in (most_calls, 1, 1)
        )
        self._lock = threading.RLock()  # A signal handler may flush.
        self._running: list[futures.Future[Any]] = []
        self._queued: list[futures.Future[Any]] = []
        self._writes: dict[futures.Future[Any], None] = {}  # Whose end nobody has seen.
        weakref.finalize(self, _log_failures, self._writes)

    def start(self, call: Callable[[], _Value], *, write: bool = False) -> Pending[_Value]:
        """Starts a call, and first blocks while `most_calls` are running."""
        _native.check_not_forked()
        while True:
            with self._lock:
                if len(running := _unfinished(self._running)) < self._most_calls:
                    pending = self._submit(self._side_by_side, self._running, call, write)
                    break
            self.wait(running, futures.FIRST_COMPLETED)
        if write and len(self._writes) > _MOST_UNREPORTED:
            self.report()
        return pending

    def queue(self, call: Callable[[], _Value], *, write: bool = False) -> Pending[_Value]:
        """Runs the call after those that were queued before. The caller limits their number."""
        _native.check_not_forked()
        with self._lock:
            _unfinished(self._queued)
            return self._submit(self._in_order, self._queued, call, write)

    def queue_aside(self, call: Callable[[], _Value]) -> Pending[_Value]:
        """Runs the call after those that were queued before, but does not hold up later ones."""
        _native.check_not_forked()
        with self._lock:
            earlier = _unfinished(self._queued)

            def after_earlier() -> _Value:
                for each in earlier:
                    with contextlib.suppress(futures.CancelledError):
                        each.exception()
                return call()

            return self._submit(self._aside, self._queued, after_earlier, write=False)

    def wait(self, calls: list[futures.Future[Any]], until: str = futures.ALL_COMPLETED) -> None:
        _native.check_not_forked()
        try:
            if not all(call.done() for call in calls):
                futures.wait(calls, return_when=until)
        except BaseException:
            self.patience.interrupted = True
            raise
        self.patience.interrupted = False

    def drain(self) -> None:
        """Waits for the calls that have been started or queued."""
        _native.check_not_forked()
        with self._lock:
            calls = _unfinished(self._running) + _unfinished(self._queued)
        self.wait(calls)

    def flush(self) -> None:
        """Drains, and raises the first failure of a write that has not been raised before."""
        self.drain()
        self.report()

    def report(self) -> None:
        """Raises the first unreported failure among the writes that have already ended."""
        with self._lock:
            for write in _failed(self._writes):
                del self._writes[write]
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
            for applied in [w for w in self._writes if w.done() and not w.exception()]:
                del self._writes[applied]
            self._writes[future] = None
        return Pending(future, self)


def _unfinished(calls: list[futures.Future[Any]]) -> list[futures.Future[Any]]:
    """Removes those that have ended, and returns a copy of the rest."""
    calls[:] = [call for call in calls if not call.done()]
    return calls.copy()


def _failed(writes: Iterable[futures.Future[Any]]) -> list[futures.Future[Any]]:
    return [write for write in writes if write.done() and write.exception()]


def _log_failures(writes: Iterable[futures.Future[Any]]) -> None:
    """Logs the failures that nobody has seen, once it is too late to raise them."""
    if failed := _failed(writes):
        logging.getLogger("sherwood").error(
            "%d of Sherwood's pushes failed, and nothing waited for them. The first: %s",
            len(failed),
            failed[0].exception(),
        )
