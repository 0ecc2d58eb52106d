"""Hooks on every optimizer that has a marker among its parameters. Others pass untouched."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._errors import FailedPreconditionError
from ._compiling import uncompiled
from ._rows import Marker, RowsModule


class OwnOptimizer(Optimizer):
    """An optimizer of Sherwood's own, which the hooks below leave alone."""


@functools.cache
def watch_optimizers() -> None:
    register_optimizer_step_pre_hook(uncompiled(_before_step))
    register_optimizer_step_post_hook(uncompiled(_after_step))


def _holders_in(optimizer: Optimizer) -> list[RowsModule]:
    if isinstance(optimizer, OwnOptimizer):
        return []
    markers = (p for group in optimizer.param_groups for p in group["params"] if type(p) is Marker)
    return [holder for marker in markers if (holder := marker._holder()) is not None]


def _hide(holders: Sequence[RowsModule], hidden: bool) -> None:
    for holder in holders:
        holder.hide_gradients(hidden)


def _before_step(optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
    """A dense optimizer sees a marker's gradient as zero, and leaves the rows' alone."""
    if not (holders := _holders_in(optimizer)):
        return None
    for holder in holders:
        if (
            holder.scope.dense_steps > 0
            and not holder.scope.has_optimizer
            and holder.gradients.current
        ):
            raise FailedPreconditionError(
                f"{type(optimizer).__name__} cannot train the rows of table "
                f"{min(holder.gradients.tables)!r}: also make and step a "
                "sherwood.torch.SparseOptimizer(model), or freeze the module with "
                "requires_grad_(False)"
            )
    _hide(holders, True)
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if not callable(closure):
        return None

    def in_sight() -> Any:
        _hide(holders, False)
        loss = closure()
        _hide(holders, True)
        return loss

    if len(args) > 1:
        return (args[0], in_sight, *args[2:]), kwargs
    return args, kwargs | {"closure": in_sight}


def _after_step(optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> None:
    holders = _holders_in(optimizer)
    _hide(holders, False)
    for holder in holders:
        if (current := holder.gradients.current) is None:
            continue
        current.stepped = True
        holder.scope.dense_steps += 1
        # A GradScaler leaves it to a fused optimizer to unscale.
        if (scale := getattr(optimizer, "grad_scale", None)) is not None:
            current.unscale(scale.reciprocal())
    if holders and "zero_grad" not in vars(optimizer):
        vars(optimizer)["zero_grad"] = functools.partial(_zero_grad, weakref.ref(optimizer))


@uncompiled
def _zero_grad(reference: Any, *args: Any, **kwargs: Any) -> None:
    """After `dense.step()` and `dense.zero_grad()`, the rows are still owed their step."""
    optimizer = reference()
    holders = _holders_in(optimizer)
    for holder in holders:
        holder.gradients.dense_is_clearing = True
    try:
        type(optimizer).zero_grad(optimizer, *args, **kwargs)
    finally:
        for holder in holders:
            holder.gradients.dense_is_clearing = False
