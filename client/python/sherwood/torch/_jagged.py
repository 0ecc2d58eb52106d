"""Sequences of rows that differ in length."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree

from ._inputs import Bags, arange_of_unknown


@dataclass(frozen=True)
class Jagged:
    """One feature's rows from an `EmbeddingCollection`. The methods are those of TorchRec's."""

    _values: Tensor
    _offsets: Tensor | Bags  # Bags put off the work of finding them.

    def values(self) -> Tensor:
        """Returns a row for each key, with the sequences end to end."""
        return self._values

    def offsets(self) -> Tensor:
        """Returns where each sequence starts, and where the last one ends."""
        offsets = (
            self._offsets if isinstance(self._offsets, Tensor) else self._offsets.own_offsets()
        )
        return offsets.to(self._values.device)

    def lengths(self) -> Tensor:
        """Returns the number of rows in each sequence."""
        return self.offsets().diff()

    def to_dense(self) -> list[Tensor]:
        """Returns a tensor for each sequence."""
        return list(self._values.split(self.lengths().tolist()))

    def to_padded_dense(
        self, desired_length: int | None = None, padding_value: float = 0.0
    ) -> Tensor:
        """Cuts or pads each sequence to one length, by default that of the longest."""
        offsets = self.offsets()
        if desired_length is None:
            [desired_length] = functional.pad(offsets.diff(), (0, 1)).amax(0, True).tolist()
        starts, ends = (offsets.narrow(0, i, offsets.shape[0] - 1).unsqueeze(1) for i in (0, 1))
        rows = starts + arange_of_unknown(desired_length, offsets.device)
        padded = functional.pad(self._values, (0, 0, 0, 1), value=padding_value)
        return padded[rows.where(rows < ends, self._values.shape[0])]


# An exported model may return one. It is saved as a tuple, which loads without Sherwood.
_pytree.register_pytree_node(
    Jagged,
    lambda jagged: ([jagged.values(), jagged.offsets()], None),
    lambda tensors, _: Jagged(*tensors),
    flatten_with_keys_fn=lambda jagged: _pytree._tuple_flatten_with_keys(
        (jagged.values(), jagged.offsets())
    ),
)
_pytree.SUPPORTED_SERIALIZED_TYPES[Jagged] = _pytree.SUPPORTED_SERIALIZED_TYPES[tuple]
