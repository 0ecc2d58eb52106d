"""The namesakes of `torch.nn.Embedding` and `torch.nn.EmbeddingBag`."""

from typing import Any, TypeVar

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._client import Table
from ._compiling import uncompiled
from ._inputs import bags_of, is_jagged, offsets_in, own_weights_of, signed_key, single_keys
from ._module import Request, TableModule
from ._plan import UNPOOLED, Feature, inputs_of
from ._pooling import Mode, check_mode, is_padding, pool, pooled
from ._pretrained import Pretrained

_Self = TypeVar("_Self", bound="_OneTable")


class _OneTable(TableModule):
    def __init__(
        self,
        table: Table,
        *,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__([table], signed_key(padding_idx), device, dtype)
        self.table = table
        self.embedding_dim = table.dim
        if padding_idx is not None:
            self.rows.padding_width = table.dim

    @classmethod
    def from_pretrained(
        cls: type[_Self],
        table: Table,
        embeddings: Tensor | ArrayLike,
        *,
        keys: Tensor | ArrayLike | None = None,
        freeze: bool = True,
        overwrite: bool = False,
        **options: Any,
    ) -> _Self:
        """Writes pretrained rows to a table, and returns a module on that table.

        By default it writes only the rows that the table lacks, so a restarted job keeps its
        training. Nothing may push to these keys meanwhile. Other options go to the constructor.

        Args:
            embeddings: A row for each key.
            keys: The key of each row. By default row i has the key i.
            freeze: Keeps the module from being trained. Frozen rows are always the ones given, so
                if the table has other rows for these keys, this raises and changes nothing.
            overwrite: Replaces the rows that the table already has for these keys.
        """
        module = cls(table, **options)
        given = Pretrained(table, embeddings, keys, module.padding_idx)
        if freeze:
            given.check_can_be_frozen(overwrite)
        given.write(overwrite)
        module.rows.padding_row = given.padding_row()
        return module.requires_grad_(not freeze)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.embedding_dim}{padding}"


class Embedding(_OneTable):
    """A `torch.nn.Embedding` whose rows are in a table, and which takes any 64-bit keys.

    `padding_idx` is a key like any other, even if it is negative. It never gets a row in the table.
    It reads as zeros, or as its row in `from_pretrained`, which `state_dict` keeps.
    """

    @uncompiled
    def forward(self, input: Tensor) -> Tensor:
        feature = self._feature(input)
        [rows] = self._look_up(inputs_of([feature]))
        if self.rows.padding_row is not None and self.padding_idx is not None:
            row = self.rows.padding_row = self.rows.padding_row.to(rows.device)
            padded = is_padding(feature.bags.keys, self.padding_idx, rows)
            rows = torch.where(padded[..., None], row.to(rows.dtype), rows)
        if input.is_nested:
            return torch.nested.nested_tensor_from_jagged(rows, offsets_in(input))
        return rows

    def request(self, input: Tensor) -> Request:
        """Describes what `forward` will look up for the same argument, for `prefetch`."""
        return self._request(inputs_of([self._feature(input)]))

    def _feature(self, input: Tensor) -> Feature:
        keys = input.values() if isinstance(input, Tensor) and is_jagged(input) else input
        return Feature(self.table, single_keys(keys), UNPOOLED)


class EmbeddingBag(_OneTable):
    """A `torch.nn.EmbeddingBag` whose rows are in a table, and which takes any 64-bit keys.

    The key `padding_idx` is left out of bags.
    """

    def __init__(
        self,
        table: Table,
        mode: Mode = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_mode(mode)
        super().__init__(table, padding_idx=padding_idx, device=device, dtype=dtype)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @uncompiled
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        feature = self._feature(input, offsets, per_sample_weights)
        return pool(feature, self._look_up(inputs_of([feature]))[0], self.mode, self.padding_idx)

    def request(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Request:
        """Describes what `forward` will look up for the same arguments, for `prefetch`."""
        return self._request(inputs_of([self._feature(input, offsets, per_sample_weights)]))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _feature(self, input: Tensor, offsets: Tensor | None, weights: Tensor | None) -> Feature:
        weights = own_weights_of(input) if weights is None else weights
        bags = bags_of(input, offsets, weights, bool(self.include_last_offset))
        return pooled(self.table, bags, self.mode)
