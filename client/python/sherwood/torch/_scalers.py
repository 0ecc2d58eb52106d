"""Notices a backward pass whose loss a `GradScaler` has scaled.

Nothing in PyTorch says so, and a scaler that is never shown the rows' gradient would leave it
65,536 times too large. So `scale` is wrapped, to put a hook on the loss.
"""

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ._compiling import uncompiled

_scaled_pass: int | None = None  # While it runs.


def is_scaled_pass() -> bool:
    """A reentrant checkpoint runs passes of its own inside it, whose ids are higher."""
    return _scaled_pass is not None and torch._C._current_graph_task_id() >= _scaled_pass


def end_scaled_pass() -> None:
    global _scaled_pass
    _scaled_pass = None


@functools.cache
def watch_scalers() -> None:
    _watch(torch.amp.GradScaler)
    if dist.is_available():
        from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

        _watch(ShardedGradScaler)


def _watch(scaler_class: Any) -> None:
    scale = scaler_class.scale

    @functools.wraps(scale)
    def watched(self: torch.amp.GradScaler, outputs: Any) -> Any:
        scaled = scale(self, outputs)
        if self.is_enabled():
            _hook(scaled)
        return scaled

    scaler_class.scale = watched


@uncompiled
def _hook(losses: Any) -> None:
    for loss in tree_leaves(losses):
        if isinstance(loss, Tensor) and loss.requires_grad:
            loss.register_hook(_note_pass)


@uncompiled
def _note_pass(_: Tensor) -> None:
    global _scaled_pass
    _scaled_pass = torch._C._current_graph_task_id()
    torch.autograd.Variable._execution_engine.queue_callback(end_scaled_pass)
