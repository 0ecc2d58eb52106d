"""Whoever has pressed Ctrl-C is not kept waiting for background calls to servers that are down."""

import concurrent.futures.thread  # noqa: F401  Its exit hook waits for them, so ours must be later.
import math
import sys
import threading
import time
import weakref

from ._errors import error_of

_GRACE_SECONDS = 1


class Patience:
    """Says how long the calls on one client's background threads may go on waiting."""

    def __init__(self) -> None:
        self.interrupted = False
        """Whether the last wait for those calls was ended by Ctrl-C."""
        self._deadline = math.inf
        _all.add(self)

    def cover_this_thread(self) -> None:
        _thread.patience = self

    def end(self) -> None:
        self._deadline = time.monotonic() + _GRACE_SECONDS


_all: weakref.WeakSet[Patience] = weakref.WeakSet()
_thread = threading.local()


def check() -> None:
    """The extension calls this now and then, on a thread that waits for servers."""
    if hasattr(_thread, "patience") and time.monotonic() > _thread.patience._deadline:
        raise error_of("CANCELLED", "it was given up after Ctrl-C")


def _before_exit() -> None:
    for patience in _all:
        if patience.interrupted or getattr(sys, "last_type", None) is KeyboardInterrupt:
            patience.end()


# Hooks of this kind run last to first, and before atexit's.
threading._register_atexit(_before_exit)  # type: ignore[attr-defined]
