"""What `freeze` puts in the place of each module. They use PyTorch's operators and no others.

They take the same arguments, and sum in the same order. To be exported with dynamic shapes, they
never branch on a tensor's values, nor turn a size into a Python number.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._client import Table
from ._collection import EmbeddingBagCollection, EmbeddingCollection
from ._embeddings import Embedding, EmbeddingBag
from ._frozen_table import FrozenTable
from ._inputs import (
    BAD_OFFSETS,
    Bags,
    bags_of,
    check_columns,
    features_of,
    is_jagged,
    offsets_in,
    own_weights_of,
    signed,
    single_keys,
)
from ._jagged import Jagged
from ._module import TableModule
from ._pooling import Mode, check_weights

FreezeTable = Callable[[Table], FrozenTable]


class FrozenModule(nn.Module):
    anchor: Tensor  # The output has its dtype and device.

    def __init__(self, module: TableModule) -> None:
        super().__init__()
        self.padding_idx = module.padding_idx
        self.register_buffer("anchor", torch.zeros_like(module.anchor), persistent=False)

    def _expand(self, table: FrozenTable, bags: Bags, padding_row: Tensor | None = None) -> Tensor:
        keys = signed(bags.own(bags.keys))
        rows = table(keys)
        if self.padding_idx is not None:
            is_padding = (keys == self.padding_idx).to(rows.device).unsqueeze(1)
            rows = torch.where(is_padding, 0.0 if padding_row is None else padding_row, rows)
        return self._output(rows.view(*bags.shape, table.dim))

    def _pool(self, table: FrozenTable, bags: Bags, mode: Mode) -> Tensor:
        check_weights(bags, mode)
        if bags.offsets is None and len(bags.shape) == 1:
            return self._expand(table, bags)
        keys = signed(bags.own(bags.keys)).to(table.keys.device)
        offsets = _checked_offsets(bags).to(keys.device)
        rows = table(keys)
        if bags.weights is not None:  # PyTorch's kernel would fuse the product with the sum.
            rows = rows * bags.own(bags.weights).to(rows).unsqueeze(1)
        ends = offsets
        if self.padding_idx is not None:  # The kernel's own padding_idx would fix the shapes.
            is_kept = keys != self.padding_idx
            rows = rows.where(is_kept.unsqueeze(1), -math.inf if mode == "max" else 0.0)
            ends = functional.pad(is_kept.cumsum(0), (1, 0)).index_select(0, offsets)
        places = torch.arange(bags.key_count, device=keys.device)
        # The last offset starts one more bag, so there is one even in an empty batch.
        pooled = functional.embedding_bag(
            places, rows, offsets, mode="max" if mode == "max" else "sum"
        ).narrow(0, 0, bags.bag_count)
        if mode != "sum":
            sizes = ends.diff().float().unsqueeze(1)
            pooled = (pooled if mode == "max" else pooled * sizes.reciprocal()).where(
                sizes > 0, 0.0
            )
        return self._output(pooled)

    def _output(self, rows: Tensor) -> Tensor:
        return rows.to(self.anchor.device, self.anchor.dtype)


def _checked_offsets(bags: Bags) -> Tensor:
    offsets = bags.own_offsets()
    if bags.offsets is None:
        return offsets
    are_right = (offsets[0] == 0) & (offsets[-1] == bags.key_count) & (offsets.diff() >= 0).all()
    torch._assert_async(are_right, BAD_OFFSETS)
    # A compiler may put the check after the kernel, which would read past the rows.
    return offsets * are_right


class FrozenEmbedding(FrozenModule):
    padding_row: Tensor | None

    def __init__(self, module: Embedding, freeze_table: FreezeTable) -> None:
        super().__init__(module)
        self.table, self.embedding_dim = freeze_table(module.table), module.embedding_dim
        row = module.rows.get_extra_state()[1:].to(self.table.keys.device, torch.float32)
        self.register_buffer("padding_row", None if self.padding_idx is None else row)

    def forward(self, input: Tensor) -> Tensor:
        if not (isinstance(input, Tensor) and is_jagged(input)):
            return self._expand(self.table, single_keys(input), self.padding_row)
        rows = self._expand(self.table, single_keys(input.values()), self.padding_row)
        return torch.nested.nested_tensor_from_jagged(rows, offsets_in(input))


class FrozenEmbeddingBag(FrozenModule):
    def __init__(self, module: EmbeddingBag, freeze_table: FreezeTable) -> None:
        super().__init__(module)
        self.table, self.embedding_dim = freeze_table(module.table), module.embedding_dim
        self.mode: Mode = module.mode
        self.include_last_offset = bool(module.include_last_offset)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        weights = own_weights_of(input) if per_sample_weights is None else per_sample_weights
        bags = bags_of(input, offsets, weights, self.include_last_offset)
        return self._pool(self.table, bags, self.mode)


class _FrozenCollection(FrozenModule):
    def __init__(
        self, module: EmbeddingBagCollection | EmbeddingCollection, freeze_table: FreezeTable
    ) -> None:
        super().__init__(module)
        self.include_last_offset = bool(module.include_last_offset)
        tables = {name: freeze_table(table) for name, table in module.tables.items()}
        # A feature's name may have a dot, which a submodule's may not.
        distinct = list(dict.fromkeys(tables.values()))
        self.distinct = nn.ModuleList(distinct)
        self._places = {name: distinct.index(table) for name, table in tables.items()}

    @property
    def tables(self) -> dict[str, Any]:
        return {name: self.distinct[place] for name, place in self._places.items()}

    def _bags(self, features: Any, pooled: bool, is_weighted: bool) -> list[Bags]:
        names = list(self._places)
        if isinstance(features, Tensor):
            check_columns(features, names, pooled)
            features = {name: features.select(1, i) for i, name in enumerate(names)}
        return features_of(
            features,
            names,
            pooled=pooled,
            has_last_offset=self.include_last_offset,
            is_weighted=is_weighted,
        )


class FrozenEmbeddingBagCollection(_FrozenCollection):
    def __init__(self, module: EmbeddingBagCollection, freeze_table: FreezeTable) -> None:
        super().__init__(module, freeze_table)
        self.modes: dict[str, Mode] = dict(module.modes)
        self.is_weighted = module.is_weighted

    def forward(self, features: Any) -> dict[str, Tensor]:
        all_bags = self._bags(features, True, self.is_weighted)
        return {
            name: self._pool(table, bags, self.modes[name])
            for (name, table), bags in zip(self.tables.items(), all_bags, strict=True)
        }


class FrozenEmbeddingCollection(_FrozenCollection):
    def __init__(self, module: EmbeddingCollection, freeze_table: FreezeTable) -> None:
        super().__init__(module, freeze_table)

    def forward(self, features: Any) -> dict[str, Tensor | Jagged]:
        all_bags = self._bags(features, False, False)
        outputs: dict[str, Tensor | Jagged] = {}
        for (name, table), bags in zip(self.tables.items(), all_bags, strict=True):
            rows = self._expand(table, bags)
            outputs[name] = rows if bags.offsets is None else Jagged(rows, _checked_offsets(bags))
        return outputs


FROZEN: dict[type[TableModule], Callable[[Any, FreezeTable], FrozenModule]] = {
    Embedding: FrozenEmbedding,
    EmbeddingBag: FrozenEmbeddingBag,
    EmbeddingBagCollection: FrozenEmbeddingBagCollection,
    EmbeddingCollection: FrozenEmbeddingCollection,
}
