"""The optimizer that pushes."""

import math
import weakref
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, overload

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.join import Join, Joinable, JoinHook

from .._batches import PushBatch
from .._calls import microseconds
from .._errors import InvalidArgumentError
from .._group import Group
from ._module import TableModule, one_client
from ._norms import norm_of
from ._pull import Gradient
from ._ranks import ranks


class SparseOptimizer(torch.optim.Optimizer, Joinable):
    """Pushes the gradients of a model's Sherwood modules. Each table's own optimizer applies them.

    It has a parameter group for each table, with its name as "table" and its rate as "lr".

    Args:
        lr: For all tables, in place of their own.
        group: Makes each `step` this worker's part in the group's next step.
    """

    # GradScaler then calls `step` even on an overflow, which keeps a group's workers in step.
    _step_supports_amp_scaling = True

    def __init__(
        self, model: nn.Module, *, lr: float | None = None, group: Group | None = None
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InvalidArgumentError("SparseOptimizer takes the model, not its parameters")
        self._model = model
        self._modules = [module for module in model.modules() if isinstance(module, TableModule)]
        if not self._modules:
            raise InvalidArgumentError("the model has no module from sherwood.torch")
        tables = [table for module in self._modules for table in module._tables]
        self._client = one_client(tables)
        if group is not None and not (
            isinstance(group, Group) and group._connection is self._client._connection
        ):
            raise InvalidArgumentError("group must come from join_group of the tables' client")
        self._group = group
        self._join_hooks: weakref.WeakSet[JoinHook] = weakref.WeakSet()  # Of Joins that exist.
        for module in self._modules:
            module._ranks_are_summed = group is not None and group.reduction == "sum"
        rates = {table.name: table.config.optimizer.lr if lr is None else lr for table in tables}
        self._groups: list[dict[str, Any]] = [
            {"params": [], "table": name, "lr": rate} for name, rate in rates.items()
        ]
        torch.optim.Optimizer.__init__(self, self._groups, {"lr": self._groups[0]["lr"]})
        Joinable.__init__(self)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """Their "params" are the rows that have been pulled and have gradients."""
        params: dict[str, list[Tensor]] = {group["table"]: [] for group in self._groups}
        for module in self._modules:
            for pull, leaves in module._gradients().items():
                for feature, leaf in zip(pull.features, leaves, strict=True):
                    params[feature.table.name].append(leaf)
            params[module._tables[0].name] += [module.anchor, module.pending]
        for group in self._groups:
            group["params"] = params[group["table"]]
        return self._groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        """The base class starts by setting none, and then adds those that it was given."""
        if groups:
            self._groups = groups

    @overload
    def step(self, closure: None = None, *, event_time: datetime | float | None = None) -> None: ...
    @overload
    def step(
        self, closure: Callable[[], float], *, event_time: datetime | float | None = None
    ) -> float: ...
    def step(
        self,
        closure: Callable[[], float] | None = None,
        *,
        event_time: datetime | float | None = None,
    ) -> float | None:
        """Pushes the gradients that have accumulated, and clears them.

        It returns once the servers have them or, in a `prefetch` loop, at once. There, what it
        raises is an earlier step's failure, and this step is on its way.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        try:
            self._step(event_time)
        except BaseException:
            # GradScaler removes them only if this returns, and would apply the scale again.
            for name in "grad_scale", "found_inf":
                vars(self).pop(name, None)
            raise
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for module in self._modules:
            module._drop_gradients()
            module.anchor.grad = None

    def state_dict(self) -> dict[str, Any]:
        """Only the rates. The rows' optimizer state is in the servers' checkpoints."""
        return {"state": {}, "param_groups": [group | {"params": []} for group in self._groups]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved = {group.get("table"): group for group in state_dict["param_groups"]}
        if saved.keys() != (names := {group["table"] for group in self._groups}):
            raise InvalidArgumentError(
                f"the state is for tables {list(saved)}, not {sorted(names)}"
            )
        for group in self._groups:
            group.update(saved[group["table"]])

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if not any(param_group is group for group in self._groups):
            raise InvalidArgumentError("a SparseOptimizer has only its model's tables")

    def join_hook(self, **kwargs: Any) -> JoinHook:
        """For `Join([ddp, sparse])`: a rank with no more data takes part in the others' steps."""
        self._join_hooks.add(hook := ranks().join_hook(self._group))
        return hook

    @property
    def join_device(self) -> torch.device:
        return self._modules[0].anchor.device

    @property
    def join_process_group(self) -> Any:
        return getattr(self._model, "process_group", dist.group.WORLD)

    def _step(self, event_time: datetime | float | None) -> None:
        microseconds(event_time)  # A bad one must not cost the gradients.
        if self._join_hooks:
            self._announce()
        background = self._client._connection.background
        if any(module._prefetchers for module in self._modules):
            background.queue(self._take_push(event_time), write=True)
        else:
            background.drain()
            self._take_push(event_time)()
        # Last, so that whoever resumes an earlier push and goes on has lost nothing.
        background.report()

    def _announce(self) -> None:
        if isinstance(self._model, Joinable) and self._join_config.is_first_joinable:
            raise InvalidArgumentError("the model must come first, as in Join([ddp, sparse])")
        Join.notify_join_context(self)
        if self._group is not None:
            ranks().announce_step(self._group)

    def _take_push(self, event_time: datetime | float | None) -> Callable[[], None]:
        if hasattr(self, "found_inf"):
            self._unscale()
        taken = [item for module in self._modules for item in module._take_gradients().items()]
        anchors: list[Tensor] = [module.anchor for module in self._modules]
        for module in self._modules:
            module._spent_anchors = anchors
        calls = [pull.gradients(of_rows) for pull, of_rows in taken]
        rates = {group["table"]: float(group["lr"]) for group in self._groups}

        def batch_of(gradient: Gradient) -> PushBatch:
            feature, values, counts = gradient
            return PushBatch(
                feature.table,
                feature.keys.numpy(),
                values.detach().numpy(),
                bags=feature.bags(),
                counts=None if counts is None else counts.numpy(),
                lr=rates[feature.table.name],
                event_time=event_time,
            )

        def push() -> None:
            batches = [batch_of(gradient) for call in calls for gradient in call()]
            for pull, _ in taken:
                pull.release()
            (self._group or self._client).push(batches)

        return push

    def _unscale(self) -> None:
        """Does what GradScaler leaves to us, through the two attributes that it has set."""
        found_inf, scale = vars(self)["found_inf"], vars(self)["grad_scale"]
        # The dense optimizer skips a step that overflowed only there, so this one does too.
        dense = [p.grad for p in self._model.parameters() if p.grad is not None]
        overflowed = bool(found_inf) or not norm_of(dense, math.inf).isfinite()
        for module in self._modules:
            if overflowed:
                module._drop_gradients()
            elif scale is not None:
                module._scale_gradients(scale.reciprocal())
