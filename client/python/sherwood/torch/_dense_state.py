"""A model's dense state and its optimizers', whole and by name, however the model is wrapped.

So what any number of ranks saved, under DDP, either FSDP or neither, loads under any other. All
ranks must make each call together.
"""

from typing import Any

from torch import Tensor, nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_optimizer_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.tensor import distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from .._errors import FailedPreconditionError
from ._dense_optimizers import OwnOptimizer
from ._wrappers import fsdp_in, is_distributed, whole

_WHOLE = StateDictOptions(full_state_dict=True)

# What wrappers add to names. DDP's own "module" is too common a name to strip by its text.
_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")


def state_of_model(model: nn.Module) -> dict[str, Any]:
    # Offloading gathers on the first rank alone. FSDP cannot offload from the CPU.
    offloads = not all(parameter.is_cpu for parameter in model.parameters())
    options = StateDictOptions(full_state_dict=True, cpu_offload=offloads)
    return get_model_state_dict(model, options=options if _is_sharded(model) else None)


def load_model(model: nn.Module, state: dict[str, Any]) -> None:
    set_model_state_dict(model, state, options=_WHOLE if _is_sharded(model) else None)


def state_of(thing: Any, model: nn.Module) -> Any:
    if not _is_dense_optimizer(thing):
        return thing.state_dict()
    if fsdp_in(model):
        # FSDP gives parameters one count of steps between them, which each would then add to.
        gathered = get_optimizer_state_dict(model, thing, options=_WHOLE)
        return tree_map_only(Tensor, lambda each: each.to("cpu", copy=True), gathered)
    names, state = _names_in(thing, model), thing.state_dict()
    return {
        "state": {
            names[index]: tree_map_only(Tensor, lambda each: whole(each).cpu(), own)
            for index, own in state["state"].items()
        },
        "param_groups": [
            group | {"params": [names[index] for index in group["params"]]}
            for group in state["param_groups"]
        ],
    }


def load_into(thing: Any, model: nn.Module, state: Any) -> None:
    if not _is_dense_optimizer(thing):
        thing.load_state_dict(state)
        return
    if fsdp_in(model):
        set_optimizer_state_dict(model, thing, state, options=_WHOLE)
        return
    names, parameters = _names_in(thing, model), _parameters_in(thing)
    saved = [name for group in state["param_groups"] for name in group["params"]]
    if sorted(saved) != sorted(names):
        raise FailedPreconditionError(
            f"the {type(thing).__name__} that was saved had other parameters: only one of the two "
            f"has {sorted(set(saved) ^ set(names))}"
        )
    own = {
        index: {key: _placed(value, parameter) for key, value in state["state"][name].items()}
        for index, (name, parameter) in enumerate(zip(names, parameters, strict=True))
        if name in state["state"]
    }
    indices = {name: index for index, name in enumerate(names)}
    groups = [
        group | {"params": sorted(indices[name] for name in group["params"])}
        for group in state["param_groups"]
    ]
    thing.load_state_dict({"state": own, "param_groups": groups})


def _is_sharded(model: nn.Module) -> bool:
    return fsdp_in(model) or any(map(is_distributed, model.parameters()))


def _is_dense_optimizer(thing: object) -> bool:
    return isinstance(thing, Optimizer) and not isinstance(thing, OwnOptimizer)


def _parameters_in(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _names_in(optimizer: Optimizer, model: nn.Module) -> list[str]:
    """A parameter that is not the model's, such as a loss's, goes by its place."""
    names: dict[int, str] = {}
    _add_names(model, "", names)
    return [names.get(id(p), f"#{i}") for i, p in enumerate(_parameters_in(optimizer))]


def _add_names(module: nn.Module, prefix: str, names: dict[int, str]) -> None:
    for name, parameter in module._parameters.items():
        names.setdefault(id(parameter), prefix + name)
    for name, child in module.named_children():
        is_wrapped = name in _WRAPPERS or isinstance(module, DistributedDataParallel)
        _add_names(child, prefix if is_wrapped else f"{prefix}{name}.", names)


def _placed(value: Any, parameter: Any) -> Any:
    if is_distributed(parameter) and isinstance(value, Tensor) and value.shape == parameter.shape:
        return distribute_tensor(value, parameter.device_mesh, parameter.placements)
    return value
