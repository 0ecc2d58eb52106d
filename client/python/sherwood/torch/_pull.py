"""One round trip for rows, and the way back for their gradients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._batches import PullBatch
from ._features import Feature


class Gradient(NamedTuple):
    """On the CPU: a row of `values` for each of the feature's bags or keys."""

    feature: Feature
    values: Tensor
    counts: Tensor | None = None


class Pull(ABC):
    """Its methods are called on the trainer's thread. What they return may run on another."""

    def __init__(self, features: Sequence[Feature], training: bool) -> None:
        self.features = features
        self.training = training
        self.client = features[0].table.client

    def same_as(self, other: "Pull") -> bool:
        return self.training == other.training and all(
            map(Feature.same_as, self.features, other.features)
        )

    @abstractmethod
    def rows(self) -> Callable[[], list[Tensor]]:
        """The call that fetches each feature's rows, in float32."""

    @abstractmethod
    def gradients(self, of_rows: Sequence[Tensor | None]) -> Callable[[], list[Gradient]]:
        """The call that readies the rows' gradients for a push. An unused feature has none."""

    @abstractmethod
    def release(self) -> None:
        """Gives back what it holds for `gradients`, which works even so."""


class HostPull(Pull):
    def rows(self) -> Callable[[], list[Tensor]]:
        batches = [PullBatch(f.table, f.keys.numpy(), bags=f.bags()) for f in self.features]
        call = self.client._pull(batches, self.training, found=False)
        return lambda: [torch.from_numpy(rows) for rows in call()]

    def gradients(self, of_rows: Sequence[Tensor | None]) -> Callable[[], list[Gradient]]:
        return lambda: on_host(self.features, of_rows)

    def release(self) -> None:
        """It holds nothing."""


def on_host(features: Sequence[Feature], of_rows: Sequence[Tensor | None]) -> list[Gradient]:
    """As they are, for the client to reduce."""
    return [
        Gradient(
            Feature._make(each.cpu() if isinstance(each, Tensor) else each for each in feature),
            values.cpu(),
        )
        for feature, values in zip(features, of_rows, strict=True)
        if values is not None
    ]
