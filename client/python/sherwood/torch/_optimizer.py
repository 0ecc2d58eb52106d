"""The optimizer that pushes."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, cast, overload

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.join import Join, Joinable, JoinHook
from torch.nn.parallel import DistributedDataParallel

from .._calls import microseconds
from .._errors import FailedPreconditionError, InvalidArgumentError
from .._group import Group
from . import _wrappers
from ._compiling import uncompiled
from ._dense_optimizers import OwnOptimizer
from ._module import one_client, table_modules, tables_of
from ._push import Push
from ._scope import Scope
from ._team import BothHooks, Team


class SparseOptimizer(OwnOptimizer, Joinable):
    """Pushes the gradients of a model's Sherwood modules, for each table's optimizer to apply.

    It has a parameter group for each table, with the table's name as "table" and its learning rate
    as "lr". Under DDP or FSDP the ranks form a group at their first step, and the rows take one
    step for the mean of the ranks' gradients.

    Args:
        model: The model itself, and not its parameters.
        lr: One learning rate for all tables, in place of their own.
        asynchronous: Makes each rank's push a step of its own, with no waiting for the others.
        group: A group from `Client.join_group`. Each `step` is then this worker's part of the
            group's next step.
    """

    # GradScaler then calls `step` even on an overflow, which keeps a group's workers in step.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        model: nn.Module,
        *,
        lr: float | None = None,
        asynchronous: bool = False,
        group: Group | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise InvalidArgumentError("SparseOptimizer takes the model, not its parameters")
        self._model = model
        self._modules = table_modules(model)
        tables = tables_of(self._modules)
        self._client = one_client(tables)
        if group is not None and not (
            isinstance(group, Group) and group._connection is self._client._connection
        ):
            raise InvalidArgumentError("group must come from join_group of the tables' client")
        if group is not None and asynchronous:
            raise InvalidArgumentError("a group's steps are synchronous: give only one of the two")
        self._group = group
        self._scope = self._new_scope()
        self._scope.forms_group = group is None and not asynchronous
        self._join_hooks: weakref.WeakSet[JoinHook] = weakref.WeakSet()  # Of Joins that list it.
        self._follows_ddp = self._follow_ddps_joins()
        self._has_followed = False

        rates = {table.name: table.config.optimizer.lr if lr is None else lr for table in tables}
        self._groups: list[dict[str, Any]] = [
            {"params": [], "table": name, "lr": rate} for name, rate in rates.items()
        ]
        OwnOptimizer.__init__(self, self._groups, {"lr": self._groups[0]["lr"]})
        Joinable.__init__(self)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """A module's marker is in the "params" of its first table."""
        params: dict[str, list[Tensor]] = {group["table"]: [] for group in self._groups}
        for module in self._modules:
            params[next(iter(module._tables))].append(module.rows.marker)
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
    @uncompiled
    def step(
        self,
        closure: Callable[[], float] | None = None,
        *,
        event_time: datetime | float | None = None,
    ) -> float | None:
        """Pushes the gradients that have accumulated, and clears them.

        It returns once the servers have applied them. In a `prefetch` loop it returns at once, and
        anything that it raises is an earlier step's failure, while this step is on its way.
        `event_time` is as for `Table.push`.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        try:
            self._step(microseconds(event_time))
        except BaseException:
            # GradScaler removes them only if this returns, and would apply the scale again.
            for name in "grad_scale", "found_inf":
                vars(self).pop(name, None)
            raise
        return loss

    @uncompiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        for gradients in self._scope.members:
            gradients.clear()

    def state_dict(self) -> dict[str, Any]:
        """Returns only the learning rates. The rows' optimizer state is on the servers."""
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

    def join_hook(self, **options: Any) -> JoinHook:
        """Lets a rank with no more data take part in the others' steps, under `Join`."""
        self._join_hooks.add(hook := JoinHook() if self._follows_ddp else self._follower(options))
        return hook

    @property
    def join_device(self) -> torch.device:
        return self._modules[0].anchor.device

    @property
    def join_process_group(self) -> Any:
        return getattr(self._model, "process_group", dist.group.WORLD)

    def _new_scope(self) -> Scope:
        holders = [module.rows for module in self._modules]
        scope = Scope(self._client, [holder.gradients for holder in holders], self._model)
        for ddp in [*self._model.modules(), *(holder.scope.ddp for holder in holders)]:
            if isinstance(ddp, DistributedDataParallel):
                scope.note_ddp(ddp)
        if self._group is not None:
            scope.sums_ranks = self._group.reduction == "sum"
            scope.note_ranks(_wrappers.members_of(self._model))
            if self._group.size == len(_wrappers.world()):
                scope.note_ranks(_wrappers.world())
        scope.has_pushed = True  # An earlier optimizer may have.
        for holder in holders:
            holder.scope = scope
        return scope

    def _follow_ddps_joins(self) -> bool:
        """Has `ddp.join()`, which knows only of DDP, keep this rank in the others' steps too."""
        if (ddp := self._scope.ddp) is None:
            return False
        earlier = vars(ddp).get("join_hook") or functools.partial(
            type(ddp).join_hook, cast(DistributedDataParallel, weakref.proxy(ddp))
        )
        reference = weakref.ref(self)

        def join_hook(**options: Any) -> JoinHook:
            hook: JoinHook = earlier(**options)
            own = reference()
            is_current = own is not None and own._modules[0].rows.scope is own._scope
            return BothHooks(hook, own._follower(options)) if own and is_current else hook

        vars(ddp)["join_hook"] = join_hook
        return True

    def _follower(self, options: Mapping[str, Any]) -> JoinHook:
        self._has_followed = True
        self._scope.note_ranks(_wrappers.members_in(self.join_process_group))
        if (team := self._team()) is None:
            return JoinHook()
        team.counts_idle_ranks = options.get("divide_by_initial_world_size", True)

        def take_step() -> None:
            assert self._group is not None
            self._client.flush()
            self._group.push()
            self._count_step()

        return team.follower(take_step)

    def _team(self) -> Team | None:
        team = self._scope.team()
        if team is not None and team.group is not None:
            self._group = team.group
        return team

    def _stepping_team(self) -> Team | None:
        """The team, if its ranks announce their steps. In a group of your own, a rank may leave."""
        if self._join_hooks:
            if isinstance(self._model, Joinable) and self._join_config.is_first_joinable:
                raise InvalidArgumentError("the model must come first, as in Join([ddp, sparse])")
            Join.notify_join_context(self)
        if not (self._scope.forms_group or (self._join_hooks and self._group is not None)):
            return None
        ddp = self._scope.ddp
        if ddp is not None and ddp._join_config.enable and not self._has_followed:
            raise FailedPreconditionError(
                "a rank that runs out of data would leave the others waiting: make the "
                "SparseOptimizer from the DDP model, or list it as in Join([ddp, sparse])"
            )
        return self._team()

    def _step(self, event_time_us: int | None) -> None:
        for gradients in self._scope.members:
            gradients.check_unscaled("grad_scale" in vars(self))
        team = self._stepping_team()
        background = self._client._connection.background
        waits = not any(module._prefetchers for module in self._modules)
        if waits:
            background.drain()
        push = Push(self._scope.members, self._dense_gradients(), vars(self).get("grad_scale"))
        self._scope.has_pushed = True
        if push or self._group is not None:
            self._count_step()
            rates = {group["table"]: float(group["lr"]) for group in self._groups}
            send = functools.partial(
                push.send, self._group or self._client, team, rates, event_time_us
            )
            if waits:
                send()
            else:
                background.queue(send, write=True)
        # Last, so that whoever resumes an earlier push and goes on has lost nothing.
        background.report()

    def _count_step(self) -> None:
        for module in self._modules:
            module._graphless.clear()
            if module.rows.marker.requires_grad:
                module.rows.progress.step()

    def _dense_gradients(self) -> Iterator[Tensor]:
        own = {id(p) for module in self._modules for p in module.parameters()}
        for parameter in self._model.parameters():
            if id(parameter) not in own and parameter.grad is not None:
                yield _wrappers.local(parameter.grad)
