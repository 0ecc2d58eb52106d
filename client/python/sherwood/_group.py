"""Synchronous training."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from ._batches import PushBatches, native_pushes
from ._errors import FailedPreconditionError
from ._receipt import Receipt

if TYPE_CHECKING:
    from ._client import Client


class Group:
    """One worker's place in a synchronous group, from `Client.join_group`."""

    def __init__(
        self, client: Client, name: str, size: int, worker: int, reduction: Literal["mean", "sum"]
    ) -> None:
        self.name = name
        self.size = size
        self.worker = worker
        self.reduction = reduction
        self._client = client
        self._callers: set[int] = set()
        self._native = client._native.join_group(self)

    def push(self, batches: PushBatches = ()) -> Receipt:
        """This worker's part in the next step, which may be empty.

        It returns once all have pushed, and each key has taken one optimizer step for them all.
        """
        self._client._check_open()
        pushes = native_pushes(batches)
        with self._not_nested():
            return Receipt()._write(lambda receipt: self._native.push(pushes, receipt))

    def leave(self) -> None:
        """Later steps go on without this worker, once its steps in flight have ended."""
        with self._not_nested():
            self._client.flush()
            self._native.leave()

    def __repr__(self) -> str:
        return f"<sherwood.Group {self.name!r}, worker {self.worker} of {self.size}>"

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
