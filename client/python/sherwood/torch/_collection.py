"""Many features in one round trip."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._client import Table
from .._errors import InvalidArgumentError
from ._features import (
    Mode,
    Plan,
    Ragged,
    check_mode,
    is_jagged,
    offsets_in,
    pooled,
    ragged,
    signed_key,
    weights_of,
)
from ._module import Request, TableModule, uncompiled


class EmbeddingBagCollection(TableModule):
    """An `EmbeddingBag` for each feature. Features may share a table.

    Args:
        tables: Each feature's table, by the feature's name.
        mode: For all features, or for each by name.
    """

    def __init__(
        self,
        tables: Mapping[str, Table],
        mode: Mode | Mapping[str, Mode] = "sum",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if not isinstance(tables, Mapping):
            raise InvalidArgumentError(
                "tables must be a dict from each feature's name to its table"
            )
        super().__init__(tables.values(), device, dtype)
        self.tables = dict(tables)
        self.modes = dict(mode) if isinstance(mode, Mapping) else dict.fromkeys(tables, mode)
        if self.modes.keys() != self.tables.keys():
            raise InvalidArgumentError(f"mode must name the features {list(tables)}, and no others")
        for each in self.modes.values():
            check_mode(each)
        self.include_last_offset = include_last_offset
        self.padding_idx = signed_key(padding_idx)

    @uncompiled
    def forward(self, features: Any) -> dict[str, Tensor]:
        """Returns each feature's pooled rows, in the order of `tables`.

        `features` is shaped like TorchRec's `KeyedJaggedTensor`, or is a dict whose values are:
        1-D keys, each a bag; 2-D keys; `(keys, offsets)` or `(keys, offsets, weights)`; or jagged.
        Features that the collection does not have are passed over.
        """
        return dict(zip(self.tables, self._look_up(self._plans(features)), strict=True))

    def request(self, features: Any) -> Request:
        """What `forward` will look up, for `prefetch`."""
        return self._request(self._plans(features))

    def extra_repr(self) -> str:
        return "\n".join(
            f"{name}: {table.name!r}, {table.dim}, mode={self.modes[name]!r}"
            for name, table in self.tables.items()
        )

    def _plans(self, features: Any) -> list[Plan]:
        keyed = is_jagged(features) and hasattr(features, "keys")
        if not (keyed or isinstance(features, Mapping)):
            raise InvalidArgumentError(
                f"features must be a dict or a KeyedJaggedTensor, not {type(features).__name__}"
            )
        given = _split(features) if keyed else features
        plans = []
        for name, table in self.tables.items():
            if name not in given:
                raise InvalidArgumentError(f"feature {name!r} is missing from {list(given)}")
            try:
                bags = self._bags(given[name], self.include_last_offset or keyed)
                plans.append(pooled(table, bags, self.modes[name], self.padding_idx))
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"feature {name!r}: {error}") from None
        return plans

    @staticmethod
    def _bags(value: Any, include_last_offset: bool) -> Ragged:
        if isinstance(value, Tensor) and value.dim() == 1:
            value = value[:, None]
        # A DataLoader makes lists of tuples.
        several = isinstance(value, tuple | list) and len(value) in (2, 3)
        parts = value if several and isinstance(value[0], Tensor) else (value, None)
        keys, offsets, weights = (*parts, None)[:3]
        return ragged(keys, offsets, weights, include_last_offset=include_last_offset)


def _split(keyed: Any) -> dict[str, tuple[Tensor, Tensor, Tensor | None]]:
    """The features lie end to end, as do their bags."""
    names, keys, offsets, weights = (
        keyed.keys(),
        keyed.values(),
        offsets_in(keyed),
        weights_of(keyed),
    )
    bags = len(offsets) - 1
    if hasattr(keyed, "stride_per_key"):
        strides = keyed.stride_per_key()
    else:
        strides = [bags // max(len(names), 1)] * len(names)
    if sum(strides) != bags:
        raise InvalidArgumentError(f"{bags} bags do not divide among {len(names)} features")
    if getattr(keyed, "inverse_indices_or_none", lambda: None)() is not None:
        raise InvalidArgumentError("a KeyedJaggedTensor with inverse_indices is not supported")
    first_bags = [0, *itertools.accumulate(strides)]
    first_keys = offsets[first_bags].tolist()
    if first_keys[0] != 0 or first_keys[-1] != len(keys):
        raise InvalidArgumentError(
            f"offsets must start at 0 and end at the number of keys, {len(keys)}"
        )
    return {
        name: (
            keys[start:end],
            offsets[first : last + 1] - start,
            None if weights is None else weights[start:end],
        )
        for name, (first, last), (start, end) in zip(
            names, itertools.pairwise(first_bags), itertools.pairwise(first_keys), strict=True
        )
    }
