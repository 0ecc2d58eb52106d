"""What became of a write."""

import threading
from collections.abc import Callable
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray


class NativeReceipt(Protocol):
    """The extension's receipt, restated here because importing the extension would be circular."""

    def outcome(self) -> Literal["applied", "not_applied", "partly_applied", "unknown"]: ...
    def overflowed_rows(self) -> int: ...
    def turned_away(self) -> dict[str, NDArray[np.uint64]]: ...
    def resume(self) -> None: ...


class Receipt:
    """The result of a push, assign or erase. If a write fails, its error has the `receipt`."""

    def __init__(self, native: NativeReceipt) -> None:
        self._native = native
        self._lock = threading.RLock()

    @property
    def outcome(self) -> Literal["applied", "not_applied", "partly_applied", "unknown"]:
        """How much of the write was applied. "unknown" means that a server has not answered."""
        with self._lock:
            return self._native.outcome()

    @property
    def overflowed_rows(self) -> int:
        """How many rows a push left unchanged, because they would have overflowed."""
        with self._lock:
            return self._native.overflowed_rows()

    @property
    def turned_away(self) -> dict[str, NDArray[np.uint64]]:
        """By table, the new keys that the servers had no room for. The other keys were applied."""
        with self._lock:
            return self._native.turned_away()

    def resume(self) -> None:
        """Sends what has not been acknowledged, with a new timeout. Nothing is applied twice."""
        self._write(self._native.resume)

    def __repr__(self) -> str:
        return f"<sherwood.Receipt: {self.outcome}>"

    def _write(self, call: Callable[[], None]) -> "Receipt":
        try:
            with self._lock:
                call()
        except BaseException as error:
            # Also on KeyboardInterrupt, which leaves a write as a timeout does.
            error.__dict__["receipt"] = self
            raise
        return self
