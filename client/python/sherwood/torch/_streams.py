"""All that sherwood.torch asks of torch.cuda.

The trainer's stream only ever queues work. Whatever waits for the host, or makes the host wait,
goes on a side stream from a background thread.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from .._errors import FailedPreconditionError


class Streams:
    """The side streams of one device."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # The first pulls while the second downloads gradients. Their kernels are short, and the
        # trainer will soon wait for them, so they go first.
        self._pulls, self._downloads = (torch.cuda.Stream(device, priority=-1) for _ in range(2))

    def current(self) -> int:
        """The address of the trainer's stream."""
        return int(torch.cuda.current_stream(self._device).cuda_stream)

    def pulling(self) -> contextlib.AbstractContextManager[int]:
        """A context for any thread, whose work follows what the trainer has queued by now."""
        return self._aside(self._pulls, self._now())

    def download(self, tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
        """Returns a call for any thread, which copies the tensors as they are queued to be."""
        now = self._now()

        def call() -> list[Tensor]:
            with self._aside(self._downloads, now):
                copies = [torch.empty_like(t, device="cpu", pin_memory=True) for t in tensors]
                for copy, tensor in zip(copies, tensors, strict=True):
                    copy.copy_(tensor, non_blocking=True)
                # Since this outlasts the copies, the tensors need no `record_stream`.
                done = torch.cuda.Event(blocking=True)
                done.record(self._downloads)
                done.synchronize()
            return copies

        return call

    def _now(self) -> torch.cuda.Event:
        with torch.cuda.device(self._device):
            if torch.cuda.is_current_stream_capturing():
                raise FailedPreconditionError(
                    "lookups and steps wait for servers, so they cannot be captured in a CUDA "
                    "graph: capture only the model that uses their outputs"
                )
            event: torch.cuda.Event = torch.cuda.current_stream().record_event()
            return event

    @contextlib.contextmanager
    def _aside(self, stream: torch.cuda.Stream, after: torch.cuda.Event) -> Iterator[int]:
        with torch.cuda.device(self._device), torch.cuda.stream(stream):
            # PyTorch defers setting a device that has no context yet. This makes it do so.
            torch.cuda.set_device(self._device)
            stream.wait_event(after)
            yield stream.cuda_stream


@functools.cache
def streams_of(device: torch.device) -> Streams:
    return Streams(device)


def download(tensors: Sequence[Tensor]) -> Callable[[], list[Tensor]]:
    """Does `Streams.download` for tensors on any devices. A tensor on the CPU is not copied."""
    calls = {
        device: streams_of(device).download([t for t in tensors if t.device == device])
        for device in {t.device for t in tensors if not t.is_cpu}
    }

    def call() -> list[Tensor]:
        copies = {device: iter(each()) for device, each in calls.items()}
        return [t if t.is_cpu else next(copies[t.device]) for t in tensors]

    return call
