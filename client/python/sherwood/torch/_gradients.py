"""A module's gradients, from a backward pass until a step pushes them."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .._errors import FailedPreconditionError
from ._lookup import Sum

_SUSPICIOUS_LOOKUPS = 500
_MOST_KEPT_ROUNDS = 1000

_TENSOR_GRAD: Any = vars(torch._C.TensorBase)["grad"]


@dataclass
class Round:
    """One accumulation of a module's gradients.

    `scale` times the total of `sums` is what `torch.nn.Embedding` would have in `weight.grad`.

    Scaling changes only a number, so it costs nothing and leaves norms that are known valid.
    """

    sums: list[Sum] = field(default_factory=list)
    factor: Tensor | float = 1.0
    # From a GradScaler. One may come by way of each optimizer, and only the first counts.
    inverse_scale: Tensor | None = None
    overflows: list[Tensor] = field(default_factory=list)  # A scaler's `found_inf` flags.
    is_scaled: bool = False  # Its loss was, by a scaler.
    is_unscaled: bool = False  # The sums themselves have been multiplied by an inverse scale.
    is_reduced: bool = False  # Over the ranks, by hand.
    stepped: bool = False  # By a dense optimizer.
    # It has been pushed. If it overflowed, a scaler that comes later must still hear of that.
    pushed: bool = False

    @property
    def scale(self) -> Tensor | float:
        return self.factor if self.inverse_scale is None else times(self.factor, self.inverse_scale)

    def unscale(self, inverse_scale: Tensor) -> None:
        """Records a GradScaler's inverse scale. A scaler that only looks for overflows gives 1."""
        if self.is_unscaled:
            return
        known, given = self.inverse_scale, inverse_scale.detach().reshape(()).float()
        self.inverse_scale = given if known is None else known.where(known != 1, given.to(known))

    def fold(self) -> None:
        """Multiplies the sums by the scale, which becomes 1."""
        if self.inverse_scale is not None:
            self.is_scaled, self.is_unscaled = False, True
        scale, self.factor, self.inverse_scale = self.scale, 1.0, None
        if isinstance(scale, Tensor) or scale != 1:
            for each in self.sums:
                each.values.mul_(scale.to(each.data.device) if isinstance(scale, Tensor) else scale)

    def overflowed(self, device: torch.device) -> Tensor:
        terms = [each.values.sum() for each in self.sums]
        terms += [1 / (flag.reshape(()) == 0) for flag in self.overflows if self.pushed]
        terms += [self.factor] if isinstance(self.factor, Tensor) else []
        return any_not_finite(terms, device)


class RowGradients:
    """One module's gradients. `current` is what the module's marker shows as its gradient."""

    def __init__(self, tables: Iterable[str]) -> None:
        self.tables = frozenset(tables)
        self.current: Round | None = None
        # Rounds that a dense optimizer has stepped and cleared, which still wait for ours.
        self.kept: list[Round] = []
        self.hidden = False  # From a dense optimizer, while it steps.
        self.dense_is_clearing = False
        self.version = 0  # Grows with any change to the current round's sums.
        self.marker: Any = lambda: None  # A weak reference.
        self.rounds_ended = 0
        self._lookups_since_push = 0
        self._last_pass = self._first_of_pass = -1

    @property
    def own_gradient(self) -> Tensor | None:
        """What autograd and DDP have given the marker: zero, or NaN after any rank's overflow."""
        marker = self.marker()
        return None if marker is None else _TENSOR_GRAD.__get__(marker)

    def exist(self) -> bool:
        return self.current is not None or bool(self.kept) or self.own_gradient is not None

    def round(self) -> Round:
        """Returns the current round. Under DDP there is one even if only other ranks used it."""
        if self.current is None:
            self.current = Round()
        return self.current

    def bind(self, marker: Tensor) -> None:
        self.marker = weakref.ref(marker)

    def add(self, total: Sum, is_scaled: bool) -> None:
        if (this_pass := torch._C._current_graph_task_id()) != self._last_pass:
            self._last_pass, self._first_of_pass = this_pass, len(self.round().sums)
        self.round().sums.append(total)
        self.round().is_scaled |= is_scaled
        self.version += 1
        self._lookups_since_push += 1
        if self._lookups_since_push == _SUSPICIOUS_LOOKUPS:
            warnings.warn(
                f"no SparseOptimizer.step() has followed {_SUSPICIOUS_LOOKUPS} backward passes "
                f"through table {min(self.tables)!r}, so it is not being trained",
                stacklevel=1,
            )

    def before_backward(self) -> None:
        """Ends or folds the round, so that earlier scaling does not apply to new gradients."""
        self.hidden = False
        if self.current is None:
            return
        if self.current.stepped or self.current.pushed:
            self._end_round(keep=True)
            return
        if isinstance(self.current.scale, Tensor) or self.current.scale != 1:
            self.fold()
        self.current.is_unscaled = self.current.is_reduced = False

    def fold(self) -> None:
        self.round().fold()
        self.version += 1

    def of_this_pass(self) -> list[Sum]:
        """What the backward pass that is running has added."""
        sums = self.round().sums
        is_same = self._last_pass == torch._C._current_graph_task_id()
        return sums[self._first_of_pass :] if is_same else []

    def clear(self) -> None:
        """Does `zero_grad`. A dense optimizer's keeps the rounds that it has already stepped."""
        self.hidden = False
        if not self.dense_is_clearing:
            self.kept = []
        self._end_round(keep=self.dense_is_clearing)
        self.forget_own_gradient()

    def forget_own_gradient(self) -> None:
        if (marker := self.marker()) is not None:
            _TENSOR_GRAD.__set__(marker, None)

    def check_unscaled(self, in_scalers_step: bool) -> None:
        rounds = [] if in_scalers_step else [*self.kept, self.current]
        if any(each and each.is_scaled and each.inverse_scale is None for each in rounds):
            raise FailedPreconditionError(
                f"the gradient of table {min(self.tables)!r} is still multiplied by a GradScaler's "
                "scale, so nothing was pushed: call scaler.step(sparse) in place of sparse.step()"
            )

    def take(self) -> list[Round]:
        """Hands over what is to be pushed, oldest first."""
        taken, self.kept = self.kept, []
        if self.current is not None and not self.current.pushed:
            taken.append(self.current)
        self.version += 1
        if any(each.sums for each in taken):
            self._lookups_since_push = 0
        return taken

    def _end_round(self, keep: bool) -> None:
        ended, self.current = self.current, None
        self.rounds_ended += 1
        self.version += 1
        if keep and ended is not None and ended.stepped and not ended.pushed:
            self.kept.append(ended)
        if len(self.kept) > _MOST_KEPT_ROUNDS:
            raise FailedPreconditionError(
                f"the dense optimizer has taken {_MOST_KEPT_ROUNDS} steps, and table "
                f"{min(self.tables)!r} none: call SparseOptimizer.step(), or freeze the module"
            )


def times(a: Tensor | float, b: Tensor | float) -> Tensor | float:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        b = b.to(a.device)
    return a * b


def any_not_finite(scalars: Iterable[Tensor], device: torch.device) -> Tensor:
    terms = [each.reshape(()).to(device, torch.float32) for each in scalars]
    if not terms:
        return torch.zeros((), dtype=torch.bool, device=device)
    return ~torch.stack(terms).isfinite().all()
