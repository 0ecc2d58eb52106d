"""What Sherwood must know of PyTorch's wrappers and ranks. Their private names are all here."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch._dynamo import OptimizedModule
from torch.nn.parallel import DistributedDataParallel

if dist.is_available():
    from torch.distributed._composable.contract import REGISTRY_KEY
    from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
    from torch.distributed.tensor import DTensor

Members = tuple[int, ...]
"""The global ranks that average their gradients with this one's."""


def rank_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def default_store() -> "dist.Store":
    """Returns the store in which the ranks met, in `init_process_group`."""
    return dist.distributed_c10d._get_default_store()


def keep_from_sharding(module: nn.Module) -> None:
    """Marks a module as taken by `replicate`, which makes both FSDPs leave it alone."""
    if dist.is_available():
        vars(module)[REGISTRY_KEY] = {"replicate": None}


def running_ddp() -> DistributedDataParallel | None:
    """Returns the DDP wrapper whose `forward` this thread is in."""
    return DistributedDataParallel._active_ddp_module


def fsdp_in(model: nn.Module) -> bool:
    return dist.is_available() and any(
        isinstance(module, FullyShardedDataParallel) for module in model.modules()
    )


def wrapped_by(module: nn.Module) -> nn.Module | None:
    """Returns the module within, if this one only compiles or replicates it."""
    if isinstance(module, DistributedDataParallel | nn.DataParallel | OptimizedModule):
        return module._modules["_orig_mod" if isinstance(module, OptimizedModule) else "module"]
    return None


def compiled_method(value: object) -> object | None:
    """Returns `module.method`, given `torch.compile(module.method)`."""
    if not (inspect.isfunction(value) and hasattr(value, "_torchdynamo_orig_callable")):
        return None
    inner = inspect.unwrap(value, stop=inspect.ismethod)
    return inner if inspect.ismethod(inner) else None


def is_rewritten(module: nn.Module) -> bool:
    """Whether an FSDP or `replicate` has changed the module, in ways that cannot be undone."""
    return dist.is_available() and (
        isinstance(module, FullyShardedDataParallel | FSDPModule) or _is_replicated(module)
    )


def reshard(model: nn.Module) -> None:
    """After a forward pass with no backward pass, `fully_shard` leaves the root unsharded."""
    for module in model.modules():
        if dist.is_available() and isinstance(module, FSDPModule):
            module.reshard()


def is_distributed(tensor: object) -> bool:
    return dist.is_available() and isinstance(tensor, DTensor)


def whole(tensor: Tensor) -> Tensor:
    """Gathers a distributed tensor. All ranks must call this together."""
    return tensor.full_tensor() if is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if is_distributed(tensor) else tensor  # type: ignore[attr-defined]


def world() -> Members:
    return tuple(range(rank_count()))


def members_in(group: Any) -> Members:
    return tuple(sorted(dist.get_process_group_ranks(group)))


def members_of(model: nn.Module) -> Members:
    """Returns the ranks that share the model, going by its wrappers. There may be none."""
    return max(_members_of_each(model), key=len, default=()) if rank_count() > 1 else ()


def _members_of_each(model: nn.Module) -> Iterator[Members]:
    has_fsdp = fsdp_in(model)
    for module in model.modules():
        if isinstance(module, DistributedDataParallel):
            yield members_in(module.process_group)
        elif isinstance(module, FullyShardedDataParallel):
            is_hybrid = getattr(module, "_inter_node_pg", None) is not None
            yield world() if is_hybrid else members_in(module.process_group)
        elif _is_replicated(module):
            yield world()
        # A parameter that FSDP has flattened stays behind as an attribute.
        for tensor in *module._parameters.values(), *vars(module).values():
            if isinstance(tensor, DTensor):
                yield tuple(sorted(tensor.device_mesh.mesh.flatten().tolist()))
            elif not has_fsdp and isinstance(tensor, Tensor) and _is_flattened(tensor):
                yield world()


def _is_replicated(module: nn.Module) -> bool:
    return vars(module).get(REGISTRY_KEY, {}).get("replicate") is not None


def _is_flattened(tensor: Tensor) -> bool:
    return any(getattr(each, "_fsdp_flattened", False) for each in (tensor, tensor._base))
