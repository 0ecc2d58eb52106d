"""Many features in one round trip."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._client import Table
from .._errors import InvalidArgumentError
from ._compiling import uncompiled
from ._inputs import Bags, features_of, in_feature, plain_keys, signed_key
from ._jagged import Jagged
from ._lookup import Lookup
from ._module import Request, TableModule
from ._plan import UNPOOLED, Feature, Inputs, Plan, inputs_of
from ._pooling import Mode, check_mode, pool, pooled

_MOST_PLANS = 8


class _Collection(TableModule):
    def __init__(
        self,
        tables: Mapping[str, Table],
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
        super().__init__(tables.values(), signed_key(padding_idx), device, dtype)
        # Features that share a table get one handle on it, and so share its unique keys.
        self.tables = {name: self._tables[table.name] for name, table in tables.items()}
        self.include_last_offset = include_last_offset
        self._plans: dict[object, Plan] = {}

    def request(self, features: Any) -> Request:
        """Describes what `forward` will look up for the same argument, for `prefetch`."""
        return self._request(self._inputs(features)[0])

    def _inputs(self, given: Any) -> tuple[Inputs, list[Feature] | None]:
        """Returns a lookup's inputs, and its features if some of their rows will need more work.

        Batches of plain tensors mostly have the shapes of the last, and then reuse its plan.
        """
        keys = plain_keys(given, self.tables) if self._is_plain() else None
        if keys is None:
            return inputs_of(features := self._features(given)), features
        shapes = (
            isinstance(given, Tensor),
            *[(each.shape, each.dtype, each.device) for each in keys],
        )
        if (plan := self._plans.get(shapes)) is not None:
            return Inputs(plan, keys), None
        inputs = inputs_of(self._features(given))
        if len(self._plans) >= _MOST_PLANS:
            self._plans = {}
        if len(inputs.keys) == len(keys):  # No tensor serves two features.
            self._plans[shapes] = inputs.plan
        return inputs, None

    def _pull(self, wanted: Lookup) -> Lookup:
        """The extension's errors give a feature's position, and the user knows its name."""
        try:
            return super()._pull(wanted)
        except InvalidArgumentError as error:
            if found := re.fullmatch(r"feature (\d+): (.*)", str(error)):
                raise in_feature(list(self.tables)[int(found[1])], found[2]) from None
            raise

    def _is_plain(self) -> bool:
        return True

    def _features(self, features: Any) -> list[Feature]:
        raise NotImplementedError

    def _bags(self, features: Any, pooled: bool, is_weighted: bool) -> list[Bags]:
        return features_of(
            features,
            list(self.tables),
            pooled=pooled,
            has_last_offset=bool(self.include_last_offset),
            is_weighted=is_weighted,
        )


class EmbeddingBagCollection(_Collection):
    """An `EmbeddingBag` for each feature, all looked up in one round trip.

    Args:
        tables: Each feature's table, by the feature's name. Features may share a table.
        mode: "sum", "mean" or "max", or a dict with one of those for each feature.
        is_weighted: Applies a `KeyedJaggedTensor`'s weights, which are otherwise ignored, as in
            TorchRec.
    """

    def __init__(
        self,
        tables: Mapping[str, Table],
        mode: Mode | Mapping[str, Mode] = "sum",
        *,
        is_weighted: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            tables,
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
            device=device,
            dtype=dtype,
        )
        modes = mode if isinstance(mode, Mapping) else dict.fromkeys(tables, mode)
        if modes.keys() != self.tables.keys():
            raise InvalidArgumentError(f"mode must name the features {list(tables)}, and no others")
        self.modes = {name: modes[name] for name in tables}
        for each in self.modes.values():
            check_mode(each)
        self.is_weighted = is_weighted

    @uncompiled
    def forward(self, features: Any) -> dict[str, Tensor]:
        """Returns each feature's pooled rows, in the order of `tables`. They share one buffer.

        `features` is one of these:

        - a tensor of shape (batch, features), or (batch, features, keys in a bag);
        - anything shaped like TorchRec's `KeyedJaggedTensor`;
        - a dict whose values are 1-D keys, each a bag; 2-D keys; `(keys, offsets)` or
          `(keys, offsets, weights)`; or jagged.

        Named features that the collection does not have are ignored.
        """
        inputs, unfinished = self._inputs(features)
        outputs = dict(zip(self.tables, self._look_up(inputs), strict=True))
        for (name, mode), feature in zip(self.modes.items(), unfinished or (), strict=False):
            try:
                outputs[name] = pool(feature, outputs[name], mode, self.padding_idx)
            except InvalidArgumentError as error:
                raise in_feature(name, error) from None
        return outputs

    def extra_repr(self) -> str:
        return "\n".join(
            f"{name}: {table.name!r}, {table.dim}, mode={self.modes[name]!r}"
            for name, table in self.tables.items()
        )

    def _is_plain(self) -> bool:
        return "max" not in self.modes.values()

    def _features(self, features: Any) -> list[Feature]:
        all_bags, wanted = self._bags(features, True, self.is_weighted), []
        for (name, table), bags in zip(self.tables.items(), all_bags, strict=True):
            try:
                wanted.append(pooled(table, bags, self.modes[name]))
            except InvalidArgumentError as error:
                raise in_feature(name, error) from None
        return wanted


class EmbeddingCollection(_Collection):
    """An `Embedding` for each feature, all looked up in one round trip. It suits sequences.

    Args:
        tables: Each feature's table, by the feature's name. Features may share a table.
    """

    @uncompiled
    def forward(self, features: Any) -> dict[str, Tensor | Jagged]:
        """Returns a row for each key, by feature, in the order of `tables`. They share one buffer.

        It takes what `EmbeddingBagCollection` does. A tensor of keys gives a tensor with one more
        dimension, and keys with offsets give a `Jagged`.
        """
        inputs, unfinished = self._inputs(features)
        rows = self._look_up(inputs)
        outputs: dict[str, Tensor | Jagged] = dict(zip(self.tables, rows, strict=True))
        for name, (_, bags, _), each in zip(self.tables, unfinished or (), rows, strict=False):
            if bags.offsets is not None:
                outputs[name] = Jagged(each, bags)
        return outputs

    def extra_repr(self) -> str:
        return "\n".join(f"{name}: {t.name!r}, {t.dim}" for name, t in self.tables.items())

    def _features(self, features: Any) -> list[Feature]:
        all_bags = self._bags(features, False, False)
        return [
            Feature(table, bags, UNPOOLED)
            for table, bags in zip(self.tables.values(), all_bags, strict=True)
        ]
