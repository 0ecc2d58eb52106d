"""A table's weights as tensors, and the lookup of keys in them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._client import Table
from .._errors import InvalidArgumentError
from .._table import ScanBatch

_BATCH_WEIGHTS = 2**18
_LARGEST_IN_INT8 = 2.0**126  # A row's range must be finite too.
_SORT_PASSES = 8


class FrozenTable(nn.Module):
    """Rows in order of signed key, and then a row of zeros under the largest key.

    So every search lands on a row, and unknown keys have one to read. In int8, `weight` has the
    codes and `scales` the bits of each row's float32 scale and bias. Those are kept as integers
    so that nothing which casts a model's floats can round them.
    """

    keys: Tensor
    weight: Tensor
    scales: Tensor | None

    def __init__(
        self, name: str, keys: Tensor, weight: Tensor, scales: Tensor | None = None
    ) -> None:
        super().__init__()
        self.name, self.dim = name, weight.shape[1]
        self.register_buffer("keys", keys)
        self.register_buffer("weight", weight)
        self.register_buffer("scales", scales)

    def forward(self, keys: Tensor) -> Tensor:
        """Returns a float32 row for each of the keys, which are 1-D and int64."""
        keys = keys.to(self.keys.device).contiguous()
        places = torch.searchsorted(self.keys, keys)
        places = places.where(self.keys.index_select(0, places) == keys, self.keys.shape[0] - 1)
        rows = self.weight.index_select(0, places).float()
        if self.scales is None:
            return rows
        scale, bias = self.scales.index_select(0, places).view(torch.float32).unbind(1)
        return rows * scale.unsqueeze(1) + bias.unsqueeze(1)

    def extra_repr(self) -> str:
        dtype = self.weight.dtype if self.scales is None else torch.int8
        return f"{self.name!r}, {len(self.keys) - 1} rows of {self.dim}, {dtype}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> FrozenTable:
        """`Module.type` would cast the integers too."""

        def keeping_integers(tensor: Tensor) -> Tensor:
            if (
                tensor.is_floating_point()
                or (like := fn(tensor.new_empty(0))).dtype == tensor.dtype
            ):
                return fn(tensor)
            return tensor.to(like.device)

        super()._apply(keeping_integers, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        """The state may have another number of rows. It is loaded whole or not at all."""
        given = {name: state[prefix + name] for name in self._buffers if prefix + name in state}
        own = dict(self.named_buffers())
        if given and (_form(given) != _form(own) or len(set(map(len, given.values()))) != 1):
            errors = rest[-1]
            errors.append(
                f"the state of table {self.name!r} must have {_form(own)}, in equal numbers of "
                f"rows, but has {_form(given)}"
            )
            return
        for name, tensor in given.items():
            if tensor.shape != own[name].shape:
                setattr(self, name, own[name].new_empty(tensor.shape))
        super()._load_from_state_dict(state, prefix, *rest)


def _form(tensors: dict[str, Tensor]) -> str:
    return ", ".join(
        f"{name} of {'floats' if each.is_floating_point() else each.dtype} {list(each.shape[1:])}"
        for name, each in tensors.items()
    )


def read_table(table: Table, dtype: torch.dtype, on_rows: Callable[[int], None]) -> FrozenTable:
    """Holds the rows only in their final type. A `bytearray` grows without a second copy."""
    zeros = [torch.tensor([2**63 - 1], device="cpu"), *_encode(np.zeros((1, table.dim)), dtype)]
    buffers = [bytearray() for _ in zeros]

    def append(parts: list[Tensor]) -> None:
        for buffer, part in zip(buffers, parts, strict=True):
            buffer += part.view(torch.uint8).numpy().tobytes()

    for batch in table.scan(max(_BATCH_WEIGHTS // table.dim, 1)):
        _check_fits(table, batch, dtype)
        append([torch.from_numpy(batch.keys.view(np.int64)), *_encode(batch.rows, dtype)])
        on_rows(len(batch.keys))
    append(zeros)
    keys, *matrices = (
        torch.frombuffer(buffer, dtype=like.dtype).view(-1, *like.shape[1:])
        for buffer, like in zip(buffers, zeros, strict=True)
    )
    _sort(keys, matrices)
    return FrozenTable(table.name, keys, *matrices)


def _encode(rows: Any, dtype: torch.dtype) -> list[Tensor]:
    weights = torch.from_numpy(rows).float()
    if dtype != torch.int8:
        return [weights.to(dtype)]
    codes, scales = torch.ops.quantized.embedding_bag_byte_prepack(weights).split(
        [weights.shape[1], 8], dim=1
    )
    return [codes, scales.clone(memory_format=torch.contiguous_format).view(torch.int32)]


def _check_fits(table: Table, batch: ScanBatch, dtype: torch.dtype) -> None:
    largest = torch.from_numpy(batch.rows).abs().amax(1)
    is_too_large = largest > _LARGEST_IN_INT8 if dtype == torch.int8 else largest.to(dtype).isinf()
    if is_too_large.any():
        row = int(is_too_large.nonzero()[0])
        raise InvalidArgumentError(
            f"table {table.name!r} cannot be frozen as {dtype}: the key {batch.keys[row]} has a "
            f"weight of magnitude {largest[row]:g}, which is too large for that type"
        )


def _sort(keys: Tensor, matrices: list[Tensor]) -> None:
    """Sorts in place, a few columns at a time. The last row stays last."""
    order = torch.from_numpy(keys.numpy()[:-1].argsort())
    keys.numpy()[:-1].sort()
    for matrix in matrices:
        for columns in matrix[:-1].chunk(_SORT_PASSES, dim=1):
            columns.copy_(columns[order])
