"""The gradient of a module's marker: one number that stands for all the rows' gradients.

What is done to it is done to them, so code that walks `model.parameters()` treats the rows as it
would `torch.nn.Embedding`'s. It computes nothing until it is read, and then reads as their norm.
A change that cannot be carried over raises.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils import _foreach_utils
from torch.utils._pytree import tree_leaves, tree_map_only

from .._errors import FailedPreconditionError, InvalidArgumentError
from . import _wrappers
from ._compiling import keep_out_of_graphs, uncompiled
from ._gradients import RowGradients, any_not_finite, times
from ._scope import Scope

_Handler = Callable[..., Any]
_HANDLERS: dict[str, _Handler] = {}

# These need none of the gradient's values.
_OF_FORM = frozenset(
    {"__get__", "__len__", "all_reduce", "requires_grad_", "record_stream", "data_ptr", "dim"}
    | {"size", "stride", "numel", "nelement", "element_size", "get_device", "is_contiguous"}
    | {"is_complex", "is_floating_point", "empty_like", "zeros_like", "ones_like", "randn_like"}
)
# These give the same values, as a view or as a copy.
_OF_SAME_VALUES = frozenset(
    {"detach", "contiguous", "flatten", "ravel", "view", "view_as", "reshape", "reshape_as", "t"}
    | {"squeeze", "unsqueeze", "transpose", "permute", "narrow", "select", "__getitem__"}
    | {"expand", "expand_as", "to", "type", "float", "double", "cpu", "cuda", "clone"}
)
_SCALING = frozenset({"mul_", "div_", "true_divide_", "neg_", "detach_"})
_ASSIGNING = frozenset({"__setitem__", "__iadd__", "__isub__", "__ipow__", "__set__"})


class Proxy(Tensor):
    """A marker's gradient or, if it has a `_factor`, a scaled copy of that gradient."""

    _gradients: RowGradients
    _scope: Scope
    _round: int  # How many had ended when it was made.
    _factor: Tensor | float | None
    _version_copied: int | None  # Or None, once the copy is more than a multiple of the gradient.
    _is_absolute: bool

    @staticmethod
    def of(like: Tensor, gradients: RowGradients, scope: Scope) -> Proxy:
        proxy: Proxy = Tensor._make_wrapper_subclass(
            Proxy, like.shape, dtype=like.dtype, device=like.device
        )
        proxy._gradients, proxy._scope, proxy._round = gradients, scope, gradients.rounds_ended
        proxy._factor, proxy._version_copied, proxy._is_absolute = None, None, False
        return proxy

    def assign(self, value: Tensor | None) -> None:
        """Does `marker.grad = value`."""
        gradients = self._gradients
        if not isinstance(value, Proxy):
            if value is not None and value.any():
                self._refuse("assigning it a new value")
            gradients.clear()
            self._round = gradients.rounds_ended
        elif value._gradients is not gradients or value._round != gradients.rounds_ended:
            self._refuse("assigning it another gradient, or an earlier one")
        elif value._factor is not None:
            if value._version_copied != gradients.version:
                self._refuse("assigning it a copy that is more than scaled, or is out of date")
            gradients.round().factor = value._factor

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"<the gradient of the rows of {', '.join(sorted(self._gradients.tables))}>"

    @classmethod
    @uncompiled
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        if name in ("__get__", "__set__") and func.__self__.__name__ == "data":
            return args[0] if name == "__get__" else args[0].copy_(args[1])
        if name == "__get__" and func.__self__.__name__ in ("T", "mT", "real"):
            return args[0]
        if name in _OF_FORM:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if isinstance(kwargs.get("out"), Proxy):
            kwargs["out"]._refuse(name)
        if name.startswith(("_foreach_", "_amp_foreach_")) and _has_proxy(args[0]):
            return _for_each(func, name.partition("foreach_")[2], args, kwargs)
        if args and isinstance(args[0], Proxy):
            return args[0]._apply(func, name, args[1:], kwargs)
        if name in ("mul", "__mul__") and isinstance(args[1], Proxy) and args[0].numel() == 1:
            return args[1] * args[0]
        args, kwargs = tree_map_only(Proxy, Proxy._value, (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    @uncompiled
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """What comes this far is a collective, or asks only for the gradient's form."""
        proxies = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Proxy)]
        if func.name() == "c10d::allreduce_" and len(args[0]) == 1:
            return proxies[0]._all_reduce(func, args[1:], kwargs or {})
        if func.namespace != "aten" or func._schema.is_mutable:
            proxies[0]._refuse(func.name())
        args, kwargs = tree_map_only(Proxy, Proxy._zero, (args, kwargs or {}))
        return func(*args, **kwargs)

    def _apply(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        if name in _OF_SAME_VALUES:
            result = func(zero := self._zero(), *args, **kwargs)
            if not isinstance(result, Tensor):
                return result
            if result.numel() == 1:
                return self._shaped(result, is_view=result.data_ptr() == zero.data_ptr())
        changes_it = name in _ASSIGNING or (name.endswith("_") and not name.endswith("__"))
        is_copy = self._factor is not None
        if name in _HANDLERS and not (changes_it and is_copy and name not in _SCALING):
            result = _HANDLERS[name](self, *args, **kwargs)
            if result is not NotImplemented:
                return result
        if changes_it and is_copy:
            self._version_copied = None
            return self
        if changes_it:
            self._refuse(name)
        args, kwargs = tree_map_only(Proxy, Proxy._value, (args, kwargs))
        return func(self._value(), *args, **kwargs)

    def _scaled(self, factor: Tensor | float) -> Proxy:
        copy = Proxy.of(self, self._gradients, self._scope)
        vars(copy).update(vars(self))
        if self._factor is None:
            copy._factor = times(self._gradients.round().factor, factor)
            copy._version_copied = self._gradients.version
        else:
            copy._factor = times(self._factor, factor)
        return copy

    def _shaped(self, like: Tensor, is_view: bool) -> Proxy:
        """It stays a proxy, since it may yet be changed, or have any type of norm taken."""
        result = Proxy.of(like, self._gradients, self._scope)
        # A view of a copy shares the copy's state.
        result.__dict__ = self.__dict__ if is_view else vars(self._scaled(1.0))
        return result

    def _norm(self, norm_type: float) -> Tensor:
        if not norm_type > 0:
            raise InvalidArgumentError(f"the norm's type must be positive, not {norm_type}")
        current = self._gradients.round()
        factor = current.factor if self._factor is None else self._factor
        scale = times(factor, 1.0 if current.inverse_scale is None else current.inverse_scale)
        norm = self._scope.norm(self._gradients, norm_type).to(self.device)
        return torch.as_tensor(times(norm, scale), device=self.device).abs()

    def _value(self) -> Tensor:
        return self._norm(2).to(self.dtype).reshape(self.shape)

    def _zero(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)

    def _overflowed(self) -> Tensor:
        """Returns whether the gradient has overflowed on this rank or, under DDP, on any."""
        overflowed = self._gradients.round().overflowed(self.device)
        if (own := self._gradients.own_gradient) is not None:
            overflowed |= any_not_finite([own], self.device)
        return overflowed

    def _all_reduce(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """This is data parallelism by hand.

        The servers will take the ranks' mean, and reducing a 1 shows how that must be scaled.
        """
        if self._factor is not None:
            self._refuse("reducing a copy of it")
        self._scope.reduces_by_hand |= not self._scope.ranks and self._scope.team() is None
        self._scope.note_ranks(_wrappers.members_in(dist.ProcessGroup.unbox(args[0])))
        self._gradients.fold()  # Each rank may have scaled its own differently.
        self._gradients.round().is_reduced = True
        factor = torch.ones(1, device=self.device)
        _, work = func([factor], *args, **kwargs)
        if (unboxed := dist.Work.unbox(work)) is not None:
            unboxed.wait()
        self.assign(self._scaled(factor.reshape(())))
        return [self], work

    def _refuse(self, what: str) -> NoReturn:
        raise FailedPreconditionError(
            f"this gradient stands for those of the rows of table {min(self._gradients.tables)!r}, "
            f"and {what} cannot be carried over to them. It can be scaled, clipped, clamped in "
            "place or cleared. Leave out the parameters whose names end in 'rows.marker' and, for "
            "weight decay, give that to the table's optimizer"
        )


# Or clipping would take its slow way for all of a model's parameters.
_foreach_utils._foreach_supported_types.append(Proxy)
keep_out_of_graphs(Proxy)


def _has_proxy(value: object) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, Proxy) for each in value)


def _for_each(func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Splits an operation on lists into one on the other tensors, and one for each proxy."""
    tensors = args[0]
    others = [i for i, each in enumerate(tensors) if not isinstance(each, Proxy)]
    rest = [[a[i] for i in others] if isinstance(a, list | tuple) else a for a in args]
    results = dict(zip(others, (others and func(*rest, **kwargs)) or (), strict=False))
    single = getattr(Tensor, name, None) or (lambda *_, **__: None)
    for i, proxy in enumerate(tensors):
        if isinstance(proxy, Proxy):
            own = [a[i] if isinstance(a, list | tuple) else a for a in args[1:]]
            results[i] = proxy._apply(single, name, own, kwargs)
    return None if name.endswith("_") else tuple(results[i] for i in range(len(tensors)))


def _handles(*names: str) -> Callable[[_Handler], _Handler]:
    """The handler may return NotImplemented, for arguments that it cannot carry over."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _scalar(value: object) -> Tensor | float | None:
    if isinstance(value, Proxy):
        return None
    if isinstance(value, Tensor):
        one = value.numel() == 1
        return _wrappers.whole(value).detach().reshape(()).float() if one else None
    return float(value)  # type: ignore[arg-type]


@_handles("detach_")
def _itself(proxy: Proxy) -> Proxy:
    return proxy


@_handles("numpy")
def _as_array(proxy: Proxy, **options: Any) -> Any:
    array = proxy._value().numpy(**options)
    array.flags.writeable = proxy._factor is not None
    return array


@_handles("mul", "__mul__", "__rmul__")
def _multiplied(proxy: Proxy, other: object) -> Any:
    return NotImplemented if (factor := _scalar(other)) is None else proxy._scaled(factor)


@_handles("div", "true_divide", "__truediv__")
def _divided(proxy: Proxy, other: object, rounding_mode: str | None = None) -> Any:
    divisor = _scalar(other)
    return NotImplemented if divisor is None or rounding_mode else proxy._scaled(1 / divisor)


@_handles("neg", "__neg__")
def _negated(proxy: Proxy) -> Proxy:
    return proxy._scaled(-1.0)


@_handles("abs", "__abs__")
def _absolute(proxy: Proxy) -> Proxy:
    copy = proxy._scaled(1.0)
    copy._version_copied, copy._is_absolute = None, True
    return copy


def _in_place(handler: _Handler) -> _Handler:
    def change(proxy: Proxy, *args: object, **kwargs: object) -> Any:
        if (result := handler(proxy, *args, **kwargs)) is NotImplemented:
            return NotImplemented
        if proxy._factor is None:
            proxy.assign(result)
        else:
            proxy._factor = result._factor
        return proxy

    return change


_handles("mul_", "__imul__")(_in_place(_multiplied))
_handles("div_", "true_divide_", "__idiv__", "__itruediv__")(_in_place(_divided))
_handles("neg_")(_in_place(_negated))
_handles("copy_")(_in_place(lambda proxy, value, non_blocking=False: value))
_handles("zero_")(_in_place(lambda proxy: None))
_handles("fill_")(_in_place(lambda proxy, value: None if value == 0 else NotImplemented))


@_handles("norm", "linalg_vector_norm", "linalg_norm")
def _norm(
    proxy: Proxy, ord: Any = None, dim: Any = None, keepdim: bool = False, **options: Any
) -> Tensor:
    given = options.get("p", ord)
    norm = proxy._norm(2 if given in (None, "fro") else float(given))
    return norm.to(options.get("dtype") or proxy.dtype).reshape((1,) if keepdim else ())


@_handles("max", "amax")
def _largest(proxy: Proxy, *args: object, **kwargs: object) -> Any:
    return _norm(proxy, math.inf) if proxy._is_absolute and not (args or kwargs) else NotImplemented


@_handles("sum")
def _summed(proxy: Proxy, *args: object, **kwargs: object) -> Any:
    return _norm(proxy, 1) if proxy._is_absolute and not (args or kwargs) else NotImplemented


@_handles("isnan", "isinf")
def _is_not_finite(proxy: Proxy) -> Tensor:
    return proxy._overflowed().reshape(proxy.shape)


@_handles("isfinite")
def _is_finite(proxy: Proxy) -> Tensor:
    return ~proxy._overflowed().reshape(proxy.shape)


@_handles("clamp_", "clip_", "clamp_min_")
def _clamp(proxy: Proxy, min: Any = None, max: Any = None) -> Any:
    low, high = -math.inf if min is None else float(min), math.inf if max is None else float(max)
    if not low <= 0 <= high:  # Or the rows that were not looked up would have gradients too.
        return NotImplemented
    proxy._scope.transform(proxy._gradients, lambda values: values.clamp_(low, high))
    return proxy


@_handles("clamp_max_")
def _clamp_max(proxy: Proxy, max: Any) -> Any:
    return _clamp(proxy, max=max)


@_handles("nan_to_num_")
def _nan_to_num(proxy: Proxy, *args: Any, **kwargs: Any) -> Proxy:
    proxy._scope.transform(proxy._gradients, lambda values: values.nan_to_num_(*args, **kwargs))
    if (own := proxy._gradients.own_gradient) is not None:
        own.zero_()
    return proxy


@_handles("non_finite_check_and_unscale_")
def _unscale(proxy: Proxy, found_inf: Tensor, inverse_scale: Tensor) -> Proxy:
    """`GradScaler` does this to each optimizer's gradients."""
    current = proxy._gradients.round()
    found_inf.masked_fill_(proxy._overflowed().to(found_inf.device), 1)
    if not current.pushed:
        current.overflows.append(found_inf)
        current.unscale(inverse_scale)
    return proxy
