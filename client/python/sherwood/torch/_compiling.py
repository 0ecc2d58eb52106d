"""Keeps `torch.compile` out of what it cannot trace."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch._dynamo

_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncompiled(function: _Function) -> _Function:
    """Makes a function run eagerly, between two graphs."""
    return cast(_Function, torch.compiler.disable(function))


def keep_out_of_graphs(tensor_class: type) -> None:
    """Stops a tensor subclass from being traced. PyTorch 2.6 traces none, and has no such list."""
    classes: set[type] = getattr(torch._dynamo.config, "nontraceable_tensor_subclasses", set())
    classes.add(tensor_class)
