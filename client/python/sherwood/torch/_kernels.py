"""Lookups of keys on a GPU, through sherwood::cuda."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

from .. import _native
from .._errors import FailedPreconditionError
from . import _streams
from ._lookup import Lookup, Sum
from ._plan import Inputs

# The values of sherwood::Dtype. Any other type goes through the first.
_DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}

# Each has a thread and pinned buffers, and a step with a deep prefetch needs no more.
_MOST_IDLE_LOOKUPS = 64


class _Memory:
    """The kernels' device memory. PyTorch's allocator counts it, and frees its cache for it."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._blocks: dict[int, Tensor] = {}

    def allocate(self, size: int) -> int:
        block = torch.empty(size, dtype=torch.uint8, device=self._device)
        self._blocks[block.data_ptr()] = block
        return block.data_ptr()

    def free(self, address: int) -> None:
        del self._blocks[address]


class KernelLookup(Lookup):
    """A lookup of keys on a GPU. The native lookup orders its own work across streams."""

    _native_lookup: "_native.KernelLookup"  # A build without CUDA has no such class.
    _unique_keys: _native.UniqueKeys

    def __init__(self, inputs: Inputs, padding: int | None, training: bool) -> None:
        if not hasattr(_native, "KernelLookup"):
            raise FailedPreconditionError(
                "this sherwood was built without nvcc, so it has no CUDA kernels: install it "
                "again with nvcc on the PATH, or give it keys on the CPU"
            )
        super().__init__(inputs, padding, training)
        self._streams = _streams.streams_of(self._plan.device)
        self._idle = self._plan.client._connection.idle_lookups[self._plan.device]

    def __del__(self) -> None:
        if hasattr(self, "_native_lookup") and len(self._idle) < _MOST_IDLE_LOOKUPS:
            self._idle.append(self._native_lookup)

    def same_as(self, other: Lookup) -> bool:
        """Comparing values waits for the stream, so that is only for keys that were made anew."""
        if not (isinstance(other, KernelLookup) and self._is_like(other)):
            return False
        return self._identity == other._identity or super().same_as(other)

    def start(self) -> Callable[[], None]:
        client, inputs, _ = self._plan.client._native, self._described(), self._identity
        aside = self._streams.pulling()

        def pull() -> None:
            with aside as stream:
                try:
                    lookup = self._idle.pop()
                except IndexError:
                    lookup = _native.KernelLookup(client, _Memory(self._plan.device))
                # It returns after the device has read the keys, so they need no `record_stream`.
                self._unique_keys = lookup.pull(inputs, self._mode, self._padding, stream)
                self._native_lookup = lookup

        return pull

    def expand(self, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
        """The outputs are on the keys' device."""
        outputs, direct = self._plan.outputs, dtype if dtype in _DTYPES else torch.float32
        buffer = torch.empty(outputs.size, dtype=direct, device=self._plan.device)
        stream = self._streams.current()
        self._native_lookup.expand(_DTYPES[direct], buffer.data_ptr(), outputs.matrices, stream)
        return outputs.split(buffer.to(dtype))

    def reduce(self, gradients: Sequence[Tensor | None]) -> Sum:
        dtype = next((each.dtype for each in gradients if each is not None), torch.float32)
        dtype = dtype if dtype in _DTYPES else torch.float32
        matrices, _copy = self._matrices(gradients, dtype)
        total = self._new_sum(self._unique_keys)
        values = total.data.data_ptr()
        counts = values + total.keys.value_count * torch.float32.itemsize
        self._native_lookup.reduce(
            _DTYPES[dtype], matrices, values, counts, self._streams.current()
        )
        return total

    @cached_property
    def _identity(self) -> list[object]:
        """This lookup holds the tensors, so no others can have their addresses meanwhile."""
        return [
            (t.data_ptr(), t.dtype, t.stride(), 0 if t.is_inference() else t._version)
            for tensors in self._inputs[1:]
            for t in tensors
        ]
