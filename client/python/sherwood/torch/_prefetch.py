"""Overlapping pulls and pushes with compute."""

import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from .._errors import InvalidArgumentError
from ._module import Prefetched, Request, TableModule

_Batch = TypeVar("_Batch")
_Started = list[tuple[TableModule, Prefetched]]


def prefetch(
    loader: Iterable[_Batch],
    requests: Callable[[_Batch], Request | Iterable[Request]],
    *,
    staleness: int = 1,
    repeatable: bool = False,
) -> Iterator[_Batch]:
    """Yields the loader's batches, while threads pull rows for later batches and push steps.

        for keys, labels in prefetch(loader, lambda batch: model.items.request(batch[0])):

    A push that fails raises from a later step or flush, or when the batches run out. The loader
    must not reuse a batch's tensors.

    Args:
        requests: A function that says what the model will look up for a batch. A `forward` with
            equal arguments gets the rows that were pulled ahead, and any other pulls for itself.
        staleness: How many batches ahead rows are pulled. A batch's rows may lack this process's
            steps from that many batches before it, and have all its earlier steps.
        repeatable: Makes the rows always lack those steps, so that runs can be repeated. Pushes
            then wait for the pulls before them.
    """
    if not callable(requests):
        raise InvalidArgumentError(
            "requests must be a function from a batch to module.request(...)"
        )
    if not isinstance(staleness, int) or staleness < 0:
        raise InvalidArgumentError(f"staleness must be 0 or more batches, not {staleness!r}")
    return _prefetch(loader, lambda batch: _start(requests(batch), repeatable), staleness)


def _prefetch(
    loader: Iterable[_Batch], start: Callable[[_Batch], _Started], staleness: int
) -> Iterator[_Batch]:
    batches = iter(loader)
    ahead: deque[tuple[_Batch, _Started]] = deque()
    modules: set[TableModule] = set()
    try:
        while True:
            for batch in itertools.islice(batches, staleness + 1 - len(ahead)):
                ahead.append((batch, start(batch)))
            if not ahead:
                break
            batch, started = ahead.popleft()
            for module, prefetched in started:
                if module not in modules:
                    modules.add(module)
                    module._prefetchers += 1
                module._prefetched.append(prefetched)
                module._missed_prefetch = False
            try:
                yield batch
            finally:
                _retire(started)
    finally:
        for _, started in ahead:
            _retire(started)
        for module in modules:
            module._prefetchers -= 1
        for module in modules:
            if not (background := module._client._connection.background).patience.interrupted:
                background.drain()
    for module in modules:
        module._client._connection.background.report()


def _start(requests: Request | Iterable[Request], repeatable: bool) -> _Started:
    started = []
    for request in requests if isinstance(requests, Iterable) else [requests]:
        if not isinstance(request, Request):
            raise InvalidArgumentError(
                f"requests must return what a module's request does, not {type(request).__name__}"
            )
        module, lookup = request._module, request._lookup
        background = module._client._connection.background
        queue = background.queue if repeatable else background.queue_aside
        started.append((module, Prefetched(lookup, queue(lookup.start()), module._loads)))
    return started


def _retire(started: _Started) -> None:
    for module, prefetched in started:
        prefetched.pulled._cancel()
        if prefetched in module._prefetched:
            module._prefetched.remove(prefetched)
            if module._missed_prefetch:
                warnings.warn(
                    f"prefetch gained nothing for {type(module).__name__}: its request and its "
                    "forward had different arguments, or the loader has overwritten the batch",
                    stacklevel=3,
                )
