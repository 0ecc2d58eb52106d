"""What a client shares with its tables, its groups and its administration."""

from collections import defaultdict
from collections.abc import Callable
from typing import NoReturn

from . import _native
from ._background import Background
from ._errors import FailedPreconditionError
from ._settings import ClientOptions


class Connection:
    """The native client and its calls in flight, until it is closed."""

    def __init__(self, servers: str, options: ClientOptions) -> None:
        self._handle: _native.Client | None = _native.connect(servers, options)
        self.options = options
        self.background = Background(options.max_async_calls)
        # sherwood.torch keeps these by device, to use their buffers and threads again.
        self.idle_lookups: defaultdict[object, list[_native.KernelLookup]] = defaultdict(list)
        self.after_close: Callable[[], object] = lambda: None

    @property
    def native(self) -> _native.Client:
        if (handle := self._handle) is None:
            raise FailedPreconditionError("the client has been closed")
        return handle

    def check_open(self) -> None:
        _ = self.native

    def flush(self) -> None:
        self.check_open()
        self.background.flush()

    def close(self, finish: Callable[[], None]) -> None:
        """Calls `finish` first, and closes even if that fails."""
        if self._handle is None:
            return
        try:
            finish()
        finally:
            self._handle = None
            self.idle_lookups.clear()
            self.after_close()

    def __reduce__(self) -> NoReturn:
        raise FailedPreconditionError(
            "a Sherwood client or table cannot be copied or pickled: in another process, use "
            "sherwood.connect(client.servers).table(name)"
        )
