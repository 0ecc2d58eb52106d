"""The namesakes of `torch.nn.Embedding` and `torch.nn.EmbeddingBag`."""

from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .._arrays import as_keys
from .._client import Table
from .._errors import InvalidArgumentError
from ._features import Mode, Plan, check_mode, each_key, pooled, ragged, signed_key
from ._module import Request, TableModule, uncompiled

_Self = TypeVar("_Self", bound="_OneTable")

_FILL_FLOATS = 1 << 22


class _OneTable(TableModule):
    def __init__(
        self,
        table: Table,
        *,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__([table], device, dtype)
        self.table = table
        self.embedding_dim = table.dim
        self.padding_idx = signed_key(padding_idx)
        self._padding_row: Tensor | None = None

    @classmethod
    def from_pretrained(
        cls: type[_Self],
        table: Table,
        embeddings: Tensor | ArrayLike,
        *,
        keys: Tensor | ArrayLike | None = None,
        freeze: bool = True,
        **options: Any,
    ) -> _Self:
        """Gives the table those of the rows that it lacks, so a restarted job keeps its training.

        Row i belongs to `keys[i]`, by default i. The options are those of the constructor. Nothing
        may push to these keys meanwhile.
        """
        module = cls(table, **options)
        rows = embeddings.detach() if isinstance(embeddings, Tensor) else np.asarray(embeddings)
        if rows.ndim != 2 or rows.shape[1] != table.dim:
            raise InvalidArgumentError(
                f"embeddings must have shape (rows, {table.dim}), not {tuple(rows.shape)}"
            )
        keys = keys.cpu() if isinstance(keys, Tensor) else keys
        all_keys = as_keys(np.arange(len(rows)) if keys is None else keys).view(np.int64)
        if all_keys.shape != (len(rows),):
            raise InvalidArgumentError(f"keys must have shape ({len(rows)},), not {all_keys.shape}")
        step = _FILL_FLOATS // table.dim
        for start in range(0, len(rows), step):
            module._fill(all_keys[start : start + step], rows[start : start + step])
        return module.requires_grad_(not freeze)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table.name!r}, {self.embedding_dim}{padding}"

    def _fill(self, keys: NDArray[np.int64], rows: Tensor | NDArray[Any]) -> None:
        values = rows.float().cpu().numpy() if isinstance(rows, Tensor) else rows
        missing = ~self.table.pull(keys, training=False, return_found=True)[1]
        for position in np.flatnonzero(keys == self.padding_idx):
            self._padding_row = torch.tensor(values[position])
            missing[position] = False
        self.table.assign(keys[missing], values[missing])


class Embedding(_OneTable):
    """`torch.nn.Embedding`, for any 64-bit keys.

    `padding_idx` is a key like any other, even if negative. It never gets a row, and reads as zeros
    or as its row in `from_pretrained`.
    """

    @uncompiled
    def forward(self, input: Tensor) -> Tensor:
        return self._look_up([self._plan(input)])[0]

    def request(self, input: Tensor) -> Request:
        """What `forward` will look up, for `prefetch`."""
        return self._request([self._plan(input)])

    def _plan(self, input: Tensor) -> Plan:
        return each_key(self.table, input, self.padding_idx, self._padding_row)


class EmbeddingBag(_OneTable):
    """`torch.nn.EmbeddingBag`, for any 64-bit keys. The key `padding_idx` is left out of bags."""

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
        return self._look_up([self._plan(input, offsets, per_sample_weights)])[0]

    def request(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Request:
        """What `forward` will look up, for `prefetch`."""
        return self._request([self._plan(input, offsets, per_sample_weights)])

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _plan(self, input: Tensor, offsets: Tensor | None, weights: Tensor | None) -> Plan:
        bags = ragged(input, offsets, weights, include_last_offset=self.include_last_offset)
        return pooled(self.table, bags, self.mode, self.padding_idx)
