"""What the modules share: looking rows up, and keeping their gradients until a step.

Pulled rows are leaf tensors, so autograd accumulates their gradients and `GradScaler` unscales
them. PyTorch reaches a module only through its parameters, so it has two, of one number each,
whose values mean nothing:

- `anchor` has the dtype of the output, and says whether it requires a gradient. Its own gradient
  is zero, or NaN if the rows' is not finite. `DistributedDataParallel` averages that like any
  other, which tells every rank's `GradScaler` of an overflow with no further collective.
- `pending` is a `Marker`, whose gradient stands for those that wait. It keeps the anchor's NaN.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import torch
from torch import Tensor, nn

from .._background import Pending
from .._client import Client, Table
from .._errors import FailedPreconditionError, InvalidArgumentError
from ._features import Feature, Plan
from ._kernels import KernelPull
from ._marker import Marker
from ._pull import HostPull, Pull

PULLS: dict[str, type[HostPull | KernelPull]] = {"cpu": HostPull, "cuda": KernelPull}

_OWN_PARAMETERS = ("anchor", "pending")

_SUSPICIOUS_LOOKUPS = 500

_Method = TypeVar("_Method", bound=Callable[..., Any])


def uncompiled(method: _Method) -> _Method:
    """`torch.compile` runs it as it is, between two graphs."""
    return cast(_Method, torch.compiler.disable(method))


@dataclass(frozen=True)
class Request:
    """A lookup that a module's `forward` is going to make, from its `request`, for `prefetch`."""

    _module: TableModule
    _pull: Pull


class Prefetched(NamedTuple):
    pull: Pull
    rows: Pending[list[Tensor]]


class TableModule(nn.Module):
    _all: weakref.WeakSet[TableModule] = weakref.WeakSet()

    def __init__(
        self, tables: Iterable[Table], device: torch.device | str | None, dtype: torch.dtype | None
    ) -> None:
        super().__init__()
        self._tables = list(tables)
        for table in self._tables:
            if not isinstance(table, Table):
                raise InvalidArgumentError(
                    f"expected a sherwood.Table, as from client.create_table, not {table!r}"
                )
        self._client = one_client(self._tables)
        self.anchor = nn.Parameter(torch.zeros(1, device=device, dtype=dtype))
        self.pending = Marker.like(self.anchor)
        self._leaves: dict[Pull, Sequence[Tensor]] = {}
        self._lookups_since_step = 0
        # Those of the last step's modules, which share this list. A dense optimizer may step later,
        # so their gradients stay until the next lookup.
        self._spent_anchors: list[Tensor] = []
        self._ranks_are_summed = False
        self._prefetchers = 0
        self._prefetched: list[Prefetched] = []  # For the batch at hand.
        self._missed_prefetch = False
        TableModule._all.add(self)

    @staticmethod
    def owners_of(parameters: Iterable[Tensor]) -> list[TableModule]:
        by_anchor = {id(module.anchor): module for module in TableModule._all}
        return [by_anchor[id(p)] for p in parameters if id(p) in by_anchor]

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise FailedPreconditionError(
            f"{type(self).__name__} cannot be copied or pickled, since its rows are on the servers "
            "and a copy would share them: use state_dict() and client.save()"
        )

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in _OWN_PARAMETERS:
            destination.pop(prefix + name, None)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        *rest: Any,
    ) -> None:
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, *rest
        )
        own = [prefix + name for name in _OWN_PARAMETERS]
        missing_keys[:] = [key for key in missing_keys if key not in own]

    def _request(self, plans: Sequence[Plan]) -> Request:
        return Request(self, _pull_for([plan.feature for plan in plans], self.training))

    def _look_up(self, plans: Sequence[Plan]) -> list[Tensor]:
        if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            raise FailedPreconditionError("a lookup cannot be traced: it would become a constant")
        pull, rows = self._fetch(self._request(plans)._pull)
        while self._spent_anchors:
            self._spent_anchors.pop().grad = None
        if torch.is_grad_enabled() and self.anchor.requires_grad:
            attach: Callable[..., list[Tensor]] = _Attach.apply
            rows = attach(self, pull, self.anchor, *(r.requires_grad_() for r in rows))
        else:
            pull.release()
            rows = [r.to(self.anchor.dtype) for r in rows]
        outputs = [plan.finish(r) for plan, r in zip(plans, rows, strict=True)]
        return [each.to(self.anchor.device) if each.is_cpu else each for each in outputs]

    def _fetch(self, pull: Pull) -> tuple[Pull, list[Tensor]]:
        for i, ahead in enumerate(self._prefetched):
            if ahead.pull.same_as(pull):
                del self._prefetched[i]
                return ahead.pull, ahead.rows.wait()
        self._missed_prefetch = True
        self._client._connection.background.drain()  # So that it sees every step.
        return pull, pull.rows()()

    def _gradients(self) -> dict[Pull, Sequence[Tensor]]:
        """The leaves whose gradients wait for a step."""
        if self._leaves and self.pending.was_cleared():
            self._drop_gradients()
        return self._leaves

    def _scale_gradients(self, factor: Tensor) -> None:
        for leaves in self._gradients().values():
            for leaf in leaves:
                if leaf.grad is not None:
                    leaf.grad.detach().mul_(factor.to(leaf.device))

    def _take_gradients(self) -> dict[Pull, list[Tensor | None]]:
        taken = {pull: [leaf.grad for leaf in leaves] for pull, leaves in self._gradients().items()}
        self._forget_leaves()
        if taken:
            self._lookups_since_step = 0
        return taken

    def _drop_gradients(self) -> None:
        for pull in self._leaves:
            pull.release()
        self._forget_leaves()

    def _forget_leaves(self) -> None:
        for leaves in self._leaves.values():
            for leaf in leaves:
                leaf.grad = None
        self._leaves = {}
        self.pending.grad = None

    def _expect_gradients(self, pull: Pull, leaves: Sequence[Tensor]) -> None:
        if not self._gradients():
            self.anchor.grad = None  # An overflow that it tells of is an earlier step's.
            self.pending = Marker.like(self.anchor)
            self.pending.mark()
        self._leaves[pull] = leaves
        self._lookups_since_step += 1
        if self._lookups_since_step == _SUSPICIOUS_LOOKUPS:
            warnings.warn(
                f"no SparseOptimizer.step() has followed {_SUSPICIOUS_LOOKUPS} backward passes "
                f"through table {self._tables[0].name!r}, so it is not being trained",
                stacklevel=1,
            )
        # By then the ranks have averaged the anchor's gradient, which another optimizer's
        # zero_grad may clear before our step.
        _after_backward(lambda: self._note_overflow(self.anchor.grad))

    def _note_overflow(self, zero_or_nan: Tensor | None) -> None:
        if zero_or_nan is not None and self.pending.grad is not None:
            self.pending.grad.add_(zero_or_nan.detach().to(self.pending))


class _Attach(torch.autograd.Function):
    """Gives a copy of each leaf, in the anchor's dtype."""

    @staticmethod
    def forward(
        ctx: Any, module: TableModule, pull: Pull, anchor: Tensor, *leaves: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.source = module, pull, leaves
        return tuple(leaf.to(anchor.dtype, copy=True) for leaf in leaves)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        module, pull, leaves = ctx.source
        module._expect_gradients(pull, leaves)
        wide = [None if g is None else g.to(torch.float32) for g in gradients]
        total = sum((g.detach().sum() for g in wide if g is not None), leaves[0].new_zeros(1))
        return None, None, (total * 0).to(module.anchor), *wide


def one_client(tables: Sequence[Table]) -> Client:
    if len({table.client for table in tables}) != 1:
        raise InvalidArgumentError("there must be one or more tables, all opened by one client")
    return tables[0].client


def _pull_for(features: Sequence[Feature], training: bool) -> Pull:
    device, *others = {feature.keys.device for feature in features}
    if others:
        raise InvalidArgumentError(f"the keys are on both {device} and {others[0]}")
    if device.type not in PULLS:
        raise InvalidArgumentError(f"keys must be on the CPU or a CUDA device, not on {device}")
    return PULLS[device.type](features, training)


def _after_backward(call: Callable[[], None]) -> None:
    """Queued twice over, it follows the callback in which DDP finishes its all-reduce."""
    engine = torch.autograd.Variable._execution_engine
    engine.queue_callback(lambda: engine.queue_callback(call))
