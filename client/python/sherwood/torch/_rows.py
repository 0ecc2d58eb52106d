"""What stands for a module's rows in `parameters()` and in `state_dict()`."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import _foreach_supported_types

from .._client import Table
from ._compiling import keep_out_of_graphs, uncompiled
from ._gradients import RowGradients
from ._lookup import CPU
from ._norms import change_totals
from ._progress import Progress
from ._proxy import Proxy
from ._scope import Scope
from ._wrappers import keep_from_sharding


class Marker(nn.Parameter):
    """The parameter that stands for a module's rows.

    Python sees a `Proxy` as its gradient. Autograd and DDP see a plain tensor beneath that.
    """

    _holder: Callable[[], RowsModule | None]

    @property
    @uncompiled
    def grad(self) -> Tensor | None:
        if (holder := self._holder()) is None:
            return None
        if holder.gradients.hidden:
            return holder.zero
        return Proxy.of(self, holder.gradients, holder.scope) if holder.gradients.exist() else None

    @grad.setter
    @uncompiled
    def grad(self, value: Tensor | None) -> None:
        if (holder := self._holder()) is None:
            return
        if value is None:
            holder.gradients.clear()
        elif not holder.gradients.hidden:
            Proxy.of(self, holder.gradients, holder.scope).assign(value)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Any:
        """The hook gets the rows' gradients of one backward pass, as one flat tensor."""
        reference = self._holder

        def change(values: Tensor) -> None:
            if (changed := hook(values)) is not None:
                values.copy_(changed)

        @uncompiled
        def on_rows(_: Tensor) -> None:
            if (holder := reference()) is not None:
                change_totals(holder.gradients.of_this_pass(), change)

        return super().register_hook(on_rows)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, object]) -> nn.Parameter:
        return nn.Parameter(self.detach().clone(), self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return nn.Parameter(self.detach(), self.requires_grad).__reduce_ex__(protocol)


# Or an optimizer would take its slow way for all of a model's parameters.
_foreach_supported_types.append(Marker)
keep_out_of_graphs(Marker)


class RowsModule(nn.Module):
    """A module's `rows`. FSDP takes or leaves whole modules, and must leave all this alone."""

    def __init__(self, tables: Sequence[Table], like: Tensor) -> None:
        super().__init__()
        self.gradients = RowGradients(table.name for table in tables)
        self.scope = Scope(tables[0].client, [self.gradients])
        self.progress = Progress(tables)
        self.padding_width = 0  # Of the padding key's row, if the module can have one.
        self.padding_row: Tensor | None = None  # Or it is zeros.
        # FSDP would leave it on the meta device.
        self.marker = nn.Parameter(torch.zeros_like(like, device=CPU if like.is_meta else None))
        self.zero: Tensor | None = None  # What the marker shows while the gradients are hidden.
        self.adopt()
        keep_from_sharding(self)

    def adopt(self) -> Tensor:
        """Returns the marker, and first makes it a `Marker` again if a move or load replaced it."""
        marker: Any = self._parameters["marker"]
        if type(marker) is nn.Parameter:
            marker.__class__ = Marker
            vars(marker)["_holder"] = weakref.ref(self)
            self.gradients.bind(marker)
        return self.marker

    def follow(self, anchor: Tensor) -> None:
        """Moves the marker to the anchor's device, since FSDP moves only what it shards."""
        if self.marker.is_cpu and not (anchor.is_cpu or anchor.is_meta):
            self.gradients.forget_own_gradient()
            self.marker.data = self.marker.data.to(anchor.device)

    def hide_gradients(self, hidden: bool) -> None:
        """Shows a zero as the gradient, since PyTorch expects optimizer state for what trains."""
        self.gradients.hidden = hidden
        self.zero = torch.zeros_like(self.marker) if hidden and self.marker.requires_grad else None

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.marker)

    def get_extra_state(self) -> Tensor:
        """The count of steps, and then the padding key's row."""
        state = torch.zeros(1 + self.padding_width, dtype=torch.float64, device=CPU)
        state[0] = self.progress.dense_at
        if self.padding_row is not None:
            state[1:] = self.padding_row.cpu()
        return state

    def set_extra_state(self, state: Tensor) -> None:
        if state.is_meta:
            return
        self.progress.load(round(float(state[0])))
        if len(row := state[1:].to(CPU, torch.float32)) == self.padding_width:
            self.padding_row = row if row.any() else None

    def _apply(self, fn: Any, recurse: bool = True) -> RowsModule:
        # The gradients stay as they are, wherever the marker goes.
        self.gradients.hidden, self.zero = True, None
        self.gradients.forget_own_gradient()
        try:
            super()._apply(lambda t: t if (new := fn(t)).is_meta else new)  # type: ignore[no-untyped-call]
        finally:
            self.gradients.hidden = False
        self.adopt()
        return self

    def _load_from_state_dict(
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *rest: Any
    ) -> None:
        """A state_dict may lack all this, as one that holds only the dense layers does."""
        super()._load_from_state_dict(state, prefix, metadata, strict, [], *rest)
        self.adopt()
