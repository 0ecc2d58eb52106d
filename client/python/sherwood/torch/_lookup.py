"""One batch's round trip for rows, and the sums of their gradients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, cast

import torch
from torch import Tensor

from .. import _native
from .._calls import pull_mode
from .._errors import InvalidArgumentError
from ._buffers import Join, new_floats, row_stride
from ._plan import Inputs

CPU = torch.device("cpu")


class Rows(NamedTuple):
    """One table's part of a `Sum`, as views."""

    table: str
    keys: Tensor
    values: Tensor
    counts: Tensor


class Sum(NamedTuple):
    """A lookup's gradient. `data` has a row for each unique key, and then a count for each."""

    keys: _native.UniqueKeys
    data: Tensor

    @property
    def values(self) -> Tensor:
        return self.data[: self.keys.value_count]

    def by_table(self) -> Iterator[Rows]:
        for name, dim, keys, first_count, first_value in self.keys.tables():
            yield Rows(
                name,
                torch.from_numpy(keys),
                self.data[first_value : first_value + len(keys) * dim].view(len(keys), dim),
                self.data[first_count : first_count + len(keys)].view(torch.int32),
            )


class Lookup(ABC):
    """One batch's lookup. Only the call that `start` returns may run off the trainer's thread."""

    def __init__(self, inputs: Inputs, padding: int | None, training: bool) -> None:
        self._inputs = inputs
        self._plan = inputs.plan
        self._padding = padding
        self._mode = pull_mode(training)

    @abstractmethod
    def start(self) -> Callable[[], None]:
        """Copies the keys, so the caller may reuse theirs. Returns the call that pulls."""

    @abstractmethod
    def expand(self, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
        """Makes each feature's output from the rows that were pulled."""

    @abstractmethod
    def reduce(self, gradients: Sequence[Tensor | None]) -> Sum:
        """Sums the outputs' gradients by key. An unused feature has none."""

    def same_as(self, other: "Lookup") -> bool:
        return self._is_like(other) and all(
            mine is None or (theirs is not None and torch.equal(mine, theirs))
            for mine, theirs in zip(self._copies, other._copies, strict=True)
        )

    def _is_like(self, other: "Lookup") -> bool:
        return (self._mode, self._padding, self._plan) == (other._mode, other._padding, other._plan)

    @cached_property
    def _copies(self) -> list[Tensor | None]:
        return self._inputs.copy()

    def _described(self) -> "_native._Inputs":
        for each in self._copies:
            if each is not None and not _has_memory(each):
                raise InvalidArgumentError(f"a lookup cannot read a {type(each).__name__}")
        keys, offsets, weights = (0 if each is None else each.data_ptr() for each in self._copies)
        return self._plan.features, keys, offsets, weights

    def _matrices(
        self, gradients: Sequence[Tensor | None], dtype: torch.dtype
    ) -> tuple["_native._Matrices", object]:
        """Where the gradients are, in that dtype on the keys' device, and what holds any copy."""
        used = [each for each in gradients if each is not None]
        if any(type(each) is not Tensor or each.is_sparse for each in used):
            # One may be sparse, or stand for a collective that has not finished.
            return self._copied([None if g is None else g.to_dense() for g in gradients], dtype)
        # Autograd has given them all their outputs' dtype and device.
        if not used or (used[0].dtype, used[0].device) == (dtype, self._plan.device):
            strides = [0 if each is None else row_stride(each) for each in gradients]
            if None not in strides:
                addresses = [0 if each is None else each.data_ptr() for each in gradients]
                return list(zip(addresses, cast(list[int], strides), strict=True)), None
        return self._copied(gradients, dtype)

    def _copied(
        self, gradients: Sequence[Tensor | None], dtype: torch.dtype
    ) -> tuple["_native._Matrices", Tensor]:
        used = [each for each in gradients if each is not None]
        join = Join.of(used)
        copy = cast(Tensor, join.copy(used, dtype, self._plan.device))
        if not _has_memory(copy):
            raise InvalidArgumentError(f"a lookup's gradient cannot be a {type(copy).__name__}")
        addresses = [copy.data_ptr() + start * dtype.itemsize for start in reversed(join.starts)]
        return [(0, 0) if g is None else (addresses.pop(), g.shape[-1]) for g in gradients], copy

    def _new_sum(self, keys: _native.UniqueKeys) -> Sum:
        return Sum(keys, new_floats(keys.value_count + keys.key_count, self._plan.device))


def _has_memory(tensor: Tensor) -> bool:
    """A subclass that wraps other tensors has none of its own."""
    return tensor.data_ptr() != 0 or tensor.numel() == 0


class HostLookup(Lookup):
    _native_lookup: _native.HostLookup

    def start(self) -> Callable[[], None]:
        client, inputs = self._plan.client._native, self._described()

        def pull() -> None:
            self._native_lookup = _native.pull_on_host(client, inputs, self._mode, self._padding)

        return pull

    def expand(self, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
        outputs = self._plan.outputs
        buffer = new_floats(outputs.size, CPU)
        self._native_lookup.expand(buffer.data_ptr(), outputs.matrices)
        return outputs.split(buffer.to(device, dtype))

    def reduce(self, gradients: Sequence[Tensor | None]) -> Sum:
        matrices, _copy = self._matrices(gradients, torch.float32)
        total = self._new_sum(self._native_lookup.unique_keys())
        self._native_lookup.reduce(matrices, total.data.data_ptr())
        return total
