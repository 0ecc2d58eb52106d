"""What a lookup does with its inputs, apart from their values. Equal shapes can share a plan."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _native
from .._client import Client, Table
from .._errors import InvalidArgumentError
from ._buffers import Join, Outputs
from ._inputs import Bags

UNPOOLED = _native.Pooling.NONE


class Feature(NamedTuple):
    table: Table
    bags: Bags
    pooling: _native.Pooling


@dataclass
class Plan:
    client: Client
    device: torch.device
    joins: list[Join]  # For the keys, the offsets and the weights.
    features: "_native._Features"
    shapes: list[tuple[int, ...]]
    outputs: Outputs = field(compare=False)


class Inputs(NamedTuple):
    """Each list has the caller's own tensors, once each."""

    plan: Plan
    keys: Sequence[Tensor]
    offsets: Sequence[Tensor] = ()
    weights: Sequence[Tensor] = ()

    def copy(self) -> list[Tensor | None]:
        """One flat tensor for each list."""
        dtypes = torch.int64, torch.int64, torch.float32
        return [
            join.copy(tensors, dtype, self.plan.device) if tensors else None
            for join, tensors, dtype in zip(self.plan.joins, self[1:], dtypes, strict=True)
        ]


def inputs_of(features: Sequence[Feature]) -> Inputs:
    pooled = [bags for _, bags, pooling in features if pooling is not UNPOOLED]
    lists = [
        _distinct(feature.bags.keys for feature in features),
        _distinct(bags.offsets for bags in pooled),
        _distinct(bags.weights for bags in pooled),
    ]
    device, *others = {keys.device for keys in lists[0]}
    if others:
        raise InvalidArgumentError(f"the keys are on both {device} and {others[0]}")
    joins = [Join.of(tensors) for tensors in lists]
    keys, offsets, weights = (
        dict(zip(map(id, tensors), join.starts, strict=True))
        for tensors, join in zip(lists, joins, strict=True)
    )
    described: _native._Features = []
    shapes = []
    for table, bags, pooling in features:
        first, count = keys[id(bags.keys)] + bags.first_key, bags.key_count
        if pooling is UNPOOLED:
            described.append((table._handle, first, count, pooling, None, 0, None, 0, False))
            shapes.append((*bags.shape, table.dim))
            continue
        described.append(
            (
                table._handle,
                first,
                count,
                pooling,
                None if bags.offsets is None else offsets[id(bags.offsets)] + bags.first_bag,
                bags.bag_count,
                None if bags.weights is None else weights[id(bags.weights)] + bags.first_key,
                bags.first_key,
                not bags.has_last_offset,
            )
        )
        shapes.append((bags.bag_count, table.dim))
    plan = Plan(features[0].table.client, device, joins, described, shapes, Outputs(shapes))
    return Inputs(plan, *lists)


def _distinct(tensors: Iterable[Tensor | None]) -> list[Tensor]:
    return list({id(tensor): tensor for tensor in tensors if tensor is not None}.values())
