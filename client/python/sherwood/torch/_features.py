"""From the arguments of a module's `forward` to what the client and the kernels look up."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from .._arrays import as_keys
from .._calls import Bags
from .._client import Table
from .._errors import InvalidArgumentError

Mode = Literal["sum", "mean", "max"]


class Feature(NamedTuple):
    """Its tensors are flat, contiguous and its own, so the caller may reuse theirs."""

    table: Table
    keys: Tensor  # int64
    mode: Literal["sum", "mean"] | None = None
    offsets: Tensor | None = None  # int64, with the last
    weights: Tensor | None = None  # float32

    @property
    def shape(self) -> tuple[int, int]:
        """Of its output."""
        return len(self.keys) if self.offsets is None else len(self.offsets) - 1, self.table.dim

    def bags(self) -> Bags | None:
        """For a feature on the CPU."""
        if self.mode is None or self.offsets is None:
            return None
        weights = None if self.weights is None else self.weights.numpy()
        return Bags(self.offsets.numpy(), self.mode, weights)

    def same_as(self, other: "Feature") -> bool:
        return all(map(_same, self, other))


class Plan(NamedTuple):
    """A feature, and what turns its rows into the module's output."""

    feature: Feature
    finish: Callable[[Tensor], Tensor]


class Ragged(NamedTuple):
    """Bags as a user gave them, but flat and with the last offset."""

    keys: Tensor
    offsets: Tensor
    weights: Tensor | None


def check_mode(mode: object) -> None:
    if mode not in ("sum", "mean", "max"):
        raise InvalidArgumentError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")


def signed_key(key: int | None) -> int | None:
    return None if key is None else int(as_keys(key).view("int64").item())


def each_key(table: Table, input: Tensor, padding: int | None, padding_row: Tensor | None) -> Plan:
    """For `torch.nn.Embedding`."""
    if isinstance(input, Tensor) and is_jagged(input):
        flat, offsets = each_key(table, input.values(), padding, padding_row), offsets_in(input)
        return Plan(
            flat.feature,
            lambda rows: torch.nested.nested_tensor_from_jagged(flat.finish(rows), offsets),
        )
    keys = _integers(input, "keys")
    shape = (*input.shape, table.dim)
    if padding is None:
        return Plan(Feature(table, keys), lambda rows: rows.view(shape))
    kept = keys != padding

    def finish(rows: Tensor) -> Tensor:
        if padding_row is not None:
            rows = torch.where(kept[:, None], rows, padding_row.to(rows))
        return rows.view(shape)

    # Each key is a bag, which padding leaves empty.
    return Plan(Feature(table, keys[kept], "sum", _offsets_of(kept)), finish)


def pooled(table: Table, bags: Ragged, mode: Mode, padding: int | None) -> Plan:
    """For `torch.nn.EmbeddingBag`."""
    keys, offsets, weights = bags
    if weights is not None and mode != "sum":
        raise InvalidArgumentError(f"per_sample_weights need mode 'sum', not {mode!r}")
    if padding is not None:
        _check_offsets(bags)
        kept = keys != padding
        keys, offsets = keys[kept], _offsets_of(kept)[offsets]
        weights = None if weights is None else weights[kept]
    if mode != "max" and not (weights is not None and weights.requires_grad):
        own = None if weights is None else weights.to(torch.float32, copy=True).contiguous()
        return Plan(Feature(table, keys, mode, offsets, own), lambda rows: rows)

    # The client has no maximum, and no gradient for weights, so PyTorch pools these.
    def finish(rows: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            torch.arange(len(rows), device=rows.device),
            rows,
            offsets,
            mode=mode,
            per_sample_weights=None if weights is None else weights.to(rows.dtype),
            include_last_offset=True,
        )

    _check_offsets(Ragged(keys, offsets, None))
    return Plan(Feature(table, keys), finish)


def ragged(
    input: Any, offsets: Tensor | None, weights: Any, *, include_last_offset: bool
) -> Ragged:
    """Takes what `torch.nn.EmbeddingBag` does, and anything jagged: it has values and offsets."""
    if is_jagged(input):
        if offsets is not None:
            raise InvalidArgumentError("a jagged input has its own offsets")
        if weights is None:
            weights = weights_of(input)
        elif is_jagged(weights):
            weights = weights.values()
        return ragged(input.values(), offsets_in(input), weights, include_last_offset=True)

    keys = _integers(input, "keys")
    if input.dim() == 2 and offsets is None:
        offsets = torch.arange(len(input) + 1, device=keys.device) * input.shape[1]
    elif input.dim() == 1 and isinstance(offsets, Tensor) and offsets.dim() == 1:
        offsets = _integers(offsets, "offsets").to(keys.device)
        if not include_last_offset:
            offsets = torch.nn.functional.pad(offsets, (0, 1), value=len(keys))
        elif len(offsets) == 0:
            raise InvalidArgumentError("offsets cannot be empty with include_last_offset")
    else:
        raise InvalidArgumentError(
            "bags are 2-D keys with no offsets, or 1-D keys with a 1-D tensor of offsets, not keys "
            f"of shape {tuple(input.shape)} with {'no ' if offsets is None else 'these '}offsets"
        )
    if weights is None:
        return Ragged(keys, offsets, None)
    if not (isinstance(weights, Tensor) and weights.shape == input.shape):
        raise InvalidArgumentError(
            f"per_sample_weights must be a tensor of the keys' shape, {tuple(input.shape)}"
        )
    return Ragged(keys, offsets, weights.reshape(-1).to(keys.device))


def is_jagged(value: object) -> bool:
    if isinstance(value, Tensor):
        return value.is_nested and hasattr(value, "offsets") and value.is_contiguous()
    return hasattr(value, "values") and (hasattr(value, "offsets") or hasattr(value, "lengths"))


def offsets_in(jagged: Any) -> Tensor:
    offsets: Tensor = (
        jagged.offsets() if hasattr(jagged, "offsets") else _offsets_of(jagged.lengths())
    )
    return offsets


def weights_of(jagged: Any) -> Tensor | None:
    return jagged.weights_or_none() if hasattr(jagged, "weights_or_none") else None


def _same(a: object, b: object) -> bool:
    if isinstance(a, Tensor):
        return isinstance(b, Tensor) and a.device == b.device and torch.equal(a, b)
    return not isinstance(b, Tensor) and a == b


def _integers(tensor: object, name: str) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise InvalidArgumentError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        raise InvalidArgumentError(f"{name} must be integers, not {tensor.dtype}")
    if tensor.is_nested:
        raise InvalidArgumentError(f"{name} cannot be this kind of nested tensor")
    if tensor.dtype == torch.uint64:
        tensor = tensor.view(torch.int64)
    return tensor.to(torch.int64, copy=True, memory_format=torch.contiguous_format).view(-1)


def _offsets_of(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def _check_offsets(bags: Ragged) -> None:
    """The client and the kernels check them too. This is for when PyTorch sees them first."""
    keys, offsets, _ = bags
    if (offsets[0] != 0) | (offsets[-1] != len(keys)) | (offsets.diff() < 0).any():
        raise InvalidArgumentError(
            f"offsets must start at 0, never decrease and end at the number of keys, {len(keys)}"
        )
