"""What the modules share: looking rows up, as one node of autograd's graph.

PyTorch reaches a module only through its parameters, so it has two, of one number each, whose
values mean nothing:

- `rows.marker` stands for the rows. It says whether they are trained, and its gradient is theirs.
- `anchor` is an ordinary parameter, which FSDP shards and casts like any other. The output has its
  dtype.

Autograd gives both a gradient of zero. Among several ranks one of them gets NaN if the rows' is not
finite, and the wrapper's all-reduce then tells every rank's `GradScaler` of the overflow.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn

from .._background import Pending
from .._client import Client, Table
from .._errors import FailedPreconditionError, InvalidArgumentError
from ._compiling import uncompiled
from ._dense_optimizers import watch_optimizers
from ._kernels import KernelLookup
from ._lookup import HostLookup, Lookup
from ._plan import Inputs
from ._rows import RowsModule
from ._scalers import end_scaled_pass, is_scaled_pass, watch_scalers
from ._wrappers import rank_count, running_ddp

LOOKUPS: dict[str, type[HostLookup | KernelLookup]] = {"cpu": HostLookup, "cuda": KernelLookup}

# Forward passes whose backward pass is still to come, as micro-batches' are.
_MOST_REMEMBERED = 256


@dataclass(frozen=True)
class Request:
    """A lookup that a module's `forward` is going to make, from its `request`, for `prefetch`."""

    _module: TableModule
    _lookup: Lookup


class Prefetched(NamedTuple):
    lookup: Lookup
    pulled: Pending[None]
    loads: int  # The module's count, when it started.


class TableModule(nn.Module):
    def __init__(
        self,
        tables: Iterable[Table],
        padding: int | None,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        tables = list(tables)
        for table in tables:
            if not isinstance(table, Table):
                raise InvalidArgumentError(
                    f"expected a sherwood.Table, as from client.create_table, not {table!r}"
                )
        self._client = one_client(tables)
        self._tables = {table.name: table for table in tables}
        self.padding_idx = padding
        self.anchor = nn.Parameter(torch.zeros(1, device=device, dtype=dtype))
        self.rows = RowsModule(list(self._tables.values()), self.anchor)
        # For activation checkpointing. A graph holds its lookups, but the reentrant kind makes no
        # graph at first, so those are held here.
        self._recent: deque[weakref.ref[Lookup]] = deque(maxlen=_MOST_REMEMBERED)
        self._graphless: deque[Lookup] = deque(maxlen=_MOST_REMEMBERED)
        self._prefetchers = 0
        self._prefetched: list[Prefetched] = []  # For the batch at hand.
        self._missed_prefetch = False
        self._loads = 0
        watch_optimizers()
        watch_scalers()

    def reset_parameters(self) -> None:
        """It leaves the rows alone: a table's initializer gives those their first values."""
        nn.init.zeros_(self.anchor)

    def named_modules(self, *arguments: Any, **options: Any) -> Any:
        """Whatever lists the parameters comes this way, so the marker has moved before it looks."""
        if not torch.compiler.is_compiling() and hasattr(self, "anchor"):
            self.rows.follow(self.anchor)
        return super().named_modules(*arguments, **options)

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise FailedPreconditionError(
            f"{type(self).__name__} cannot be copied or pickled, since its rows are on the servers "
            "and a copy would share them: use sherwood.torch.save, or state_dict()"
        )

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        """A state_dict may lack the anchor, as one that holds only the dense layers does."""
        super()._load_from_state_dict(state, prefix, metadata, strict, [], *rest)

    def _request(self, inputs: Inputs) -> Request:
        device = inputs.plan.device
        if device.type not in LOOKUPS:
            raise InvalidArgumentError(f"keys must be on the CPU or a CUDA device, not on {device}")
        return Request(self, LOOKUPS[device.type](inputs, self.padding_idx, self.training))

    def _look_up(self, inputs: Inputs) -> Sequence[Tensor]:
        if torch._C._is_tracing() or torch._guards.active_fake_mode():
            raise FailedPreconditionError(
                "a lookup cannot be traced or exported, since its rows are on the servers"
            )
        wanted, holder, anchor = self._request(inputs)._lookup, self.rows, self.anchor
        is_in_backward = torch._C._current_graph_task_id() != -1
        if not is_in_backward:
            end_scaled_pass()  # One that raised has not said that it has ended.
        lookup = (self._recall(wanted) if is_in_backward else None) or self._pull(wanted)
        if (ddp := running_ddp()) is not None:
            holder.scope.note_ddp(ddp)
        holder.follow(anchor)
        marker = holder.adopt()
        if torch.is_grad_enabled() and marker.requires_grad:
            self._recent.append(weakref.ref(lookup))
            expand: Callable[..., Sequence[Tensor]] = _Expand.apply
            return expand(holder, lookup, anchor, marker)
        # Only an autograd function's forward pass, and inference mode, turn this off.
        if self.training and not (
            torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
        ):
            self._recent.append(weakref.ref(lookup))
            self._graphless.append(lookup)
        return lookup.expand(anchor.dtype, anchor.device)

    def _recall(self, wanted: Lookup) -> Lookup | None:
        """A forward pass that is computed again gets the rows that it got the first time."""
        for reference in reversed(self._recent):
            if (lookup := reference()) is not None and lookup.same_as(wanted):
                if lookup in self._graphless:
                    self._graphless.remove(lookup)
                return lookup
        return None

    def _pull(self, wanted: Lookup) -> Lookup:
        self.rows.progress.check()
        self.rows.scope.before_lookup()
        for i, ahead in enumerate(self._prefetched):
            if ahead.lookup.same_as(wanted):
                del self._prefetched[i]
                if ahead.loads != self._loads:
                    break
                ahead.pulled.wait()
                return ahead.lookup
        else:
            self._missed_prefetch = True
        self._client._connection.background.drain()  # So that it sees every step.
        wanted.start()()
        return wanted


class _Expand(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, holder: RowsModule, lookup: Lookup, anchor: Tensor, marker: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.source = holder, lookup, [(each.dtype, each.device) for each in (anchor, marker)]
        return tuple(lookup.expand(anchor.dtype, anchor.device))

    @staticmethod
    @uncompiled
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        holder, lookup, kinds = ctx.source
        anchor, marker = (torch.zeros(1, dtype=dtype, device=device) for dtype, device in kinds)
        if _accumulates_into(ctx.next_functions[1][0]):
            holder.scope.before_backward()
            holder.gradients.add(total := lookup.reduce(gradients), is_scaled_pass())
            if rank_count() > 1:
                messenger = anchor if holder.scope.ddp is None else marker
                messenger += (total.values.sum() * 0).to(messenger.device)
        return None, None, anchor, marker


def _accumulates_into(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        raise FailedPreconditionError(
            "autograd.grad cannot return the gradient of a table's rows: call backward(), or leave "
            "the Sherwood modules' parameters out of its inputs"
        ) from None


def table_modules(model: nn.Module) -> list[TableModule]:
    if not isinstance(model, nn.Module):
        raise InvalidArgumentError(f"expected the model, not {type(model).__name__}")
    if modules := [module for module in model.modules() if isinstance(module, TableModule)]:
        return modules
    raise InvalidArgumentError("the model has no module from sherwood.torch")


def tables_of(modules: Iterable[TableModule]) -> list[Table]:
    return [table for module in modules for table in module._tables.values()]


def one_client(tables: Iterable[Table]) -> Client:
    if len(clients := {table.client for table in tables}) != 1:
        raise InvalidArgumentError("there must be one or more tables, all opened by one client")
    return clients.pop()
