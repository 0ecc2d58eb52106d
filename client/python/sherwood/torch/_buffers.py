"""Many tensors as one buffer, in as many operations as there are shapes of row among them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import _native

# In elements. The kernels move 16 bytes at a time if rows start on such a boundary.
_ALIGNMENT = 8


def new_floats(size: int, device: torch.device) -> Tensor:
    """Returns an uninitialized buffer. On the CPU it is recycled, to spare page faults."""
    if device.type == "cpu":
        return torch.from_numpy(_native.pooled_floats(size))
    return torch.empty(size, dtype=torch.float32, device=device)


@dataclass
class Join:
    """How to copy tensors of some shapes into one flat buffer."""

    groups: list[list[int]]  # Of those that can be concatenated.
    starts: list[int]

    @staticmethod
    def of(tensors: Sequence[Tensor]) -> "Join":
        alike: defaultdict[object, list[int]] = defaultdict(list)
        for index, tensor in enumerate(tensors):
            shape = tensor.shape
            alike[tensor.dtype, tensor.device, len(shape), shape[1:]].append(index)
        starts, start = [0] * len(tensors), 0
        for index in itertools.chain(*alike.values()):
            starts[index] = start
            start += tensors[index].numel()
        return Join(list(alike.values()), starts)

    def copy(
        self, tensors: Sequence[Tensor], dtype: torch.dtype, device: torch.device
    ) -> Tensor | None:
        parts = [_flat([tensors[i] for i in group], dtype, device) for group in self.groups]
        return torch.cat(parts) if len(parts) > 1 else next(iter(parts), None)


def _flat(alike: list[Tensor], dtype: torch.dtype, device: torch.device) -> Tensor:
    one = len(alike) == 1
    whole = alike[0] if one else torch.cat(alike) if alike[0].dim() > 0 else torch.stack(alike)
    if whole.dtype == torch.uint64:
        whole = whole.view(torch.int64)
    return whole.to(device, dtype, copy=one, memory_format=torch.contiguous_format).reshape(-1)


class Outputs:
    """Places tensors of some shapes in one buffer. Each is contiguous."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        alike: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, shape in enumerate(shapes):
            alike[shape[1:]].append(index)
        self.size = 0
        self.matrices = [(0, 0)] * len(shapes)  # Where each starts, and its row stride.
        self._blocks = []
        for row_shape, indices in alike.items():
            start = self.size = self.size + -self.size % _ALIGNMENT
            for index in indices:
                self.matrices[index] = self.size, shapes[index][-1]
                self.size += math.prod(shapes[index])
            rows = [shapes[index][0] for index in indices]
            self._blocks.append((slice(start, self.size), (sum(rows), *row_shape), rows))
        order = list(itertools.chain(*alike.values()))
        self._places = sorted(range(len(order)), key=order.__getitem__)

    def split(self, buffer: Tensor) -> list[Tensor]:
        """Cuts a buffer into tensors that autograd lets the caller change in place."""
        parts: list[Tensor] = []
        for block, shape, rows in self._blocks:
            parts += buffer[block].view(shape).unsafe_split_with_sizes(rows)
        return [parts[place] for place in self._places]


def row_stride(tensor: Tensor) -> int | None:
    """How far apart the rows of the last dimension are, or None if they are not a matrix."""
    shape, strides = tensor.shape, tensor.stride()
    if len(shape) == 2 and strides[1] == 1 and strides[0] >= shape[1]:
        return strides[0]
    if tensor.is_contiguous():
        return shape[-1]
    if len(shape) == 1 or strides[-1] != 1 or 0 < strides[-2] < shape[-1]:
        return None
    if any(strides[i - 1] != strides[i] * shape[i] for i in range(1, len(shape) - 1)):
        return None
    return strides[-2]
