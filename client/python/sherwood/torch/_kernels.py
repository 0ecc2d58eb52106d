"""Pulls for keys on a GPU, through sherwood::cuda."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .. import _native
from .._calls import POOLINGS, pull_mode
from .._errors import FailedPreconditionError
from ._features import Feature
from ._pull import Gradient, Pull, on_host


class Stream:
    """PyTorch's current stream on a device, for any thread to use later."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device)
        self.address: int = self._stream.cuda_stream
        self.device_index: int = self._stream.device_index

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with torch.cuda.device(self.device_index), torch.cuda.stream(self._stream):
            # PyTorch defers setting a device that has no context yet. This makes it do so.
            torch.cuda.set_device(self.device_index)
            yield


class KernelPull(Pull):
    def __init__(self, features: Sequence[Feature], training: bool) -> None:
        self._lookup: _native.Lookup | None = None
        if not hasattr(_native, "Lookup"):
            raise FailedPreconditionError(
                "this sherwood was built without nvcc, so it has no CUDA kernels: install it "
                "again with nvcc on the PATH, or give it keys on the CPU"
            )
        super().__init__(features, training)
        self._device = features[0].keys.device
        self._stream = Stream(self._device)
        self._pool = self.client._connection.idle_lookups[self._device]

    def same_as(self, other: Pull) -> bool:
        return (
            isinstance(other, KernelPull)
            and self._stream.address == other._stream.address
            and super().same_as(other)
        )

    def rows(self) -> Callable[[], list[Tensor]]:
        def call() -> list[Tensor]:
            with self._stream.entered():
                return self._fetch()

        return call

    def gradients(self, of_rows: Sequence[Tensor | None]) -> Callable[[], list[Gradient]]:
        stream = Stream(self._device)
        used = [values for values in of_rows if values is not None]

        def call() -> list[Gradient]:
            with stream.entered():
                # The kernels reduce every feature, and zeros would give an unused one's keys rows.
                if self._lookup is None or len(used) < len(of_rows):
                    return on_host(self.features, of_rows)
                return self._reduce([values.contiguous() for values in used], stream)

        return call

    def release(self) -> None:
        if self._lookup is not None:
            self._pool.append(self._lookup)
            self._lookup = None

    def __del__(self) -> None:
        self.release()

    def _fetch(self) -> list[Tensor]:
        self._lookup = self._take_lookup()
        rows = [
            torch.empty(f.shape, dtype=torch.float32, device=self._device) for f in self.features
        ]
        self._lookup.pull(
            [_described(f) for f in self.features],
            _matrices(rows),
            self._stream.address,
            pull_mode(self.training),
        )
        return rows

    def _take_lookup(self) -> _native.Lookup:
        client = self.client._native
        try:
            return self._pool.pop()
        except IndexError:
            return _native.Lookup(client)

    def _reduce(self, of_rows: list[Tensor], stream: Stream) -> list[Gradient]:
        assert self._lookup is not None
        tables = {feature.table.name: feature.table for feature in self.features}
        gradients = []
        for name, *views in self._lookup.reduce(
            _matrices(of_rows), stream.address, stream.device_index
        ):
            on_device = [from_dlpack(view) for view in views]
            # The lookup adds its next reduction to this one. The last copy waits for the zeroing,
            # so nothing of ours is in flight when another stream gets the lookup.
            values = on_device[2].to("cpu", copy=True)
            on_device[2].zero_()
            keys, counts = (tensor.to("cpu", copy=True) for tensor in on_device[:2])
            gradients.append(Gradient(Feature(tables[name], keys), values, counts))
        return gradients


def _described(feature: Feature) -> tuple[_native.Table, int, int, _native.Pooling, int, int, int]:
    table, keys, mode, offsets, weights = feature
    return (
        table._native,
        keys.data_ptr(),
        len(keys),
        _native.Pooling.NONE if mode is None else POOLINGS[mode],
        0 if offsets is None else offsets.data_ptr(),
        0 if offsets is None else len(offsets) - 1,
        0 if weights is None else weights.data_ptr(),
    )


def _matrices(tensors: list[Tensor]) -> list[tuple[int, int]]:
    return [(tensor.data_ptr(), tensor.shape[1]) for tensor in tensors]
