"""Sequences of rows that differ in length."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._inputs import Bags


@dataclass(frozen=True)
class Jagged:
    """One feature's rows from an `EmbeddingCollection`. The methods are those of TorchRec's."""

    _values: Tensor
    _bags: Bags

    def values(self) -> Tensor:
        """A row for each key, with the sequences end to end."""
        return self._values

    def offsets(self) -> Tensor:
        """Where each sequence starts, and where the last one ends."""
        return self._bags.own_offsets().to(self._values.device)

    def lengths(self) -> Tensor:
        return self.offsets().diff()

    def to_dense(self) -> list[Tensor]:
        return list(self._values.split(self.lengths().tolist()))

    def to_padded_dense(
        self, desired_length: int | None = None, padding_value: float = 0.0
    ) -> Tensor:
        """Cuts or pads each sequence to one length, by default that of the longest."""
        offsets = self.offsets()
        if desired_length is None:
            desired_length = max(offsets.diff().tolist(), default=0)
        rows = offsets[:-1, None] + torch.arange(desired_length, device=offsets.device)
        padded = torch.nn.functional.pad(self._values, (0, 0, 0, 1), value=padding_value)
        return padded[rows.where(rows < offsets[1:, None], len(self._values))]
