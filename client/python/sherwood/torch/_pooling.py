"""Who pools a feature's bags: the lookup if it can, and otherwise PyTorch."""

from typing import Literal

import torch
from torch import Tensor

from .._calls import POOLINGS
from .._client import Table
from .._errors import InvalidArgumentError
from ._inputs import Bags, bad_offsets, signed
from ._plan import UNPOOLED, Feature

Mode = Literal["sum", "mean", "max"]


def check_mode(mode: object) -> None:
    if mode not in ("sum", "mean", "max"):
        raise InvalidArgumentError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")


def check_weights(bags: Bags, mode: Mode) -> None:
    if bags.weights is not None and mode != "sum":
        raise InvalidArgumentError(f"per_sample_weights need mode 'sum', not {mode!r}")


def pooled(table: Table, bags: Bags, mode: Mode) -> Feature:
    """A lookup has no maximum, and no gradient for weights, so it leaves those to `pool`."""
    check_weights(bags, mode)
    if bags.bag_count == 0 and bags.key_count > 0:
        raise bad_offsets(bags.key_count)
    if bags.weights is None:
        return Feature(table, bags, POOLINGS.get(mode, UNPOOLED))
    return Feature(table, bags, UNPOOLED if bags.weights.requires_grad else POOLINGS[mode])


def pool(feature: Feature, rows: Tensor, mode: Mode, padding: int | None) -> Tensor:
    if feature.pooling is not UNPOOLED:
        return rows
    bags = feature.bags
    offsets = bags.own_offsets()
    # PyTorch's kernel would read past the rows.
    if bags.offsets is not None and (
        (offsets[0] != 0) | (offsets[-1] != bags.key_count) | (offsets.diff() < 0).any()
    ):
        raise bad_offsets(bags.key_count)
    rows = rows.view(bags.key_count, feature.table.dim)
    indices = torch.arange(bags.key_count, device=rows.device)
    if padding is not None:
        rows = torch.nn.functional.pad(rows, (0, 0, 0, 1))
        indices.masked_fill_(is_padding(bags.own(bags.keys), padding, rows), bags.key_count)
    return torch.nn.functional.embedding_bag(
        indices,
        rows,
        offsets.to(rows.device),
        mode=mode,
        per_sample_weights=None if bags.weights is None else bags.own(bags.weights).to(rows),
        include_last_offset=True,
        padding_idx=None if padding is None else bags.key_count,
    )


def is_padding(keys: Tensor, padding: int, rows: Tensor) -> Tensor:
    return (signed(keys) == padding).to(rows.device)
