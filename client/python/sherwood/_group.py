"""Synchronous training."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from ._batches import PushBatches, native_pushes
from ._calls import push_call
from ._connection import Connection
from ._errors import FailedPreconditionError
from ._receipt import Receipt
from ._settings import GroupOptions


class Group:
    """One worker's place in a synchronous group, from `Client.join_group`."""

    def __init__(self, connection: Connection, options: GroupOptions) -> None:
        self.name = options.name
        self.size = options.size
        self.worker = options.worker
        self.reduction = options.reduction
        self._connection = connection
        self._callers: set[int] = set()
        self._native = connection.native.join_group(options)

    def push(self, batches: PushBatches = ()) -> Receipt:
        """Pushes this worker's part of the next step, which may be empty.

        It returns once all the workers have pushed, and each key has taken one optimizer step for
        them all.
        """
        return self._step(push_call(self._native, native_pushes(batches)))

    def leave(self) -> None:
        """Waits for this worker's steps in flight, and leaves. Later steps go on without it."""
        with self._not_nested():
            self._connection.flush()
            self._native.leave()

    def __repr__(self) -> str:
        return f"<sherwood.Group {self.name!r}, worker {self.worker} of {self.size}>"

    def _step(self, push: Callable[[], Receipt]) -> Receipt:
        self._connection.check_open()
        with self._not_nested():
            return push()

    @contextlib.contextmanager
    def _not_nested(self) -> Iterator[None]:
        if (thread := threading.get_ident()) in self._callers:
            raise FailedPreconditionError(
                "a signal handler cannot use a group whose step it has interrupted: have it set a "
                "flag for the training loop"
            )
        try:
            self._callers.add(thread)
            yield
        finally:
            self._callers.discard(thread)
