"""Copies a model, with its tables' weights in the place of its Sherwood modules."""

import copy
from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves

from .._client import Client, Table
from .._errors import InvalidArgumentError
from .._group import Group
from .._infos import OnProgress
from ._frozen_modules import FROZEN, FreezeTable, FrozenModule
from ._frozen_table import FrozenTable, read_table
from ._module import TableModule, table_modules
from ._rebind import Rebinder
from ._wrappers import compiled_method, is_rewritten, wrapped_by

_DTYPES = {name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "int8")}

_Memo = dict[int, Any]
"""For `deepcopy`: what stands in the copy for the object with each id."""


@torch.inference_mode(False)
def freeze(
    model: nn.Module,
    dtype: torch.dtype | Literal["float32", "float16", "bfloat16", "int8"] | None = None,
    *,
    on_progress: OnProgress | None = None,
) -> nn.Module:
    """Returns a copy in `eval()` mode that holds its tables' rows and needs no server.

    It passes `torch.export` and `torch.compile(fullgraph=True)`. The copy has no DDP or
    `torch.compile` wrappers, and has None where the model kept a client or an optimizer.

    Args:
        dtype: How the rows are stored, by default as each table does. Int8 has a scale and a bias
            for each row. Outputs keep their dtype.
        on_progress: Called now and then with the rows that have been read, and about how many
            there are.
    """
    if dtype is not None and dtype not in (*_DTYPES, *_DTYPES.values()):
        raise InvalidArgumentError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    modules = table_modules(model)
    if any(map(is_rewritten, model.modules())):
        raise InvalidArgumentError(
            "a model under FSDP or replicate() cannot be copied: save it with sherwood.torch.save, "
            "load that into a model with no wrapper, and freeze that one"
        )
    kinds = [_kind_of(module) for module in modules]
    for module in modules:
        module.rows.progress.check()
        module._client._connection.background.drain()  # So that the copy has every step.
    memo = _read_tables(modules, _DTYPES[dtype] if isinstance(dtype, str) else dtype, on_progress)
    freeze_table: FreezeTable = lambda table: memo[id(table)]  # noqa: E731
    for module, kind in zip(modules, kinds, strict=True):
        memo[id(module)] = FROZEN[kind](module, freeze_table)
    return _copy(model, memo).eval()


def _kind_of(module: TableModule) -> type[TableModule]:
    for kind in FROZEN:
        if getattr(module.forward, "__func__", None) is kind.forward:
            return kind
    raise InvalidArgumentError(
        f"{type(module).__name__} has a forward of its own, which freezing would lose: make it a "
        "torch.nn.Module that has the Sherwood module as an attribute"
    )


def _read_tables(
    modules: list[TableModule], dtype: torch.dtype | None, on_progress: OnProgress | None
) -> _Memo:
    """Reads a table once, however many handles it has, onto the device of its first module."""
    handles: dict[tuple[str, str], list[tuple[Table, torch.device]]] = {}
    for module in modules:
        for table in module._tables.values():
            handles.setdefault(table._native.locate(), []).append((table, module.anchor.device))
    done = 0
    total = sum(each[0][0].size() for each in handles.values()) if on_progress else 0

    def on_rows(count: int) -> None:
        nonlocal done
        done += count
        if on_progress:
            on_progress(done, max(done, total))

    memo: dict[int, FrozenTable] = {}
    for same in handles.values():
        table, device = same[0]
        frozen = read_table(table, dtype or _DTYPES[table.config.dtype], on_rows).to(device)
        memo |= {id(handle): frozen for handle, _ in same}
    return memo


def _copy(model: nn.Module, memo: _Memo) -> nn.Module:
    originals = list(_inner_first(model, set()))
    for module in originals:
        for value in tree_leaves(list(_attributes(module).values())):
            if isinstance(value, Client | Table | Group | Optimizer):
                memo.setdefault(id(value), None)
            elif isinstance(value, Tensor) and not value.is_leaf:  # Which deepcopy refuses.
                memo[id(value)] = value.detach().clone()
    for module in originals:
        if (inner := wrapped_by(module)) is not None:
            memo[id(module)] = copy.deepcopy(inner, memo)
    result = copy.deepcopy(model, memo)
    for module in originals:
        twin = copy.deepcopy(module, memo)
        if isinstance(module, TableModule) or wrapped_by(module) is not None:
            _copy_hooks(module, twin, memo)
        for name, value in _attributes(module).items():
            if (method := compiled_method(value)) is not None:  # It would call the original.
                vars(twin)[name] = copy.deepcopy(method, memo)
            elif isinstance(twin, FrozenModule) and not hasattr(twin, name):
                setattr(twin, name, copy.deepcopy(value, memo))
    rebind = Rebinder(memo)
    for twin in result.modules():
        vars(twin).update({name: rebind(value) for name, value in vars(twin).items()})
    return result


def _inner_first(module: nn.Module, seen: set[nn.Module]) -> Iterable[nn.Module]:
    seen.add(module)
    for child in module.children():
        if child not in seen and not (isinstance(module, TableModule) and child is module.rows):
            yield from _inner_first(child, seen)
    yield module


def _attributes(module: nn.Module) -> dict[str, Any]:
    """Returns those that the user may have set."""
    if wrapped_by(module) is not None:
        return {}
    if not isinstance(module, TableModule):
        return vars(module)
    every = vars(module) | module._modules | module._parameters | module._buffers
    return {name: every[name] for name in every if name != "rows" and not name.startswith("_")}


def _copy_hooks(module: nn.Module, twin: nn.Module, memo: _Memo) -> None:
    """Forward hooks may change the output."""
    for key, hook in reversed(module._forward_pre_hooks.items()):
        with_kwargs = key in module._forward_pre_hooks_with_kwargs
        twin.register_forward_pre_hook(
            copy.deepcopy(hook, memo), prepend=True, with_kwargs=with_kwargs
        )
    for key, hook in module._forward_hooks.items():
        with_kwargs = key in module._forward_hooks_with_kwargs
        twin.register_forward_hook(copy.deepcopy(hook, memo), with_kwargs=with_kwargs)
