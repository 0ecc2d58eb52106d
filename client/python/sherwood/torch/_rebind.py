"""Points functions at a model's copy. `deepcopy` shares them, so they would call the original."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from ._frozen_modules import FROZEN


class Rebinder:
    """Replaces the modules and tensors that a value holds with their copies.

    It looks inside containers, closures, partials, methods and callable objects. A value that holds
    none comes back as itself, so a hook still appends to the list that it closed over.
    """

    def __init__(self, copies: dict[int, Any]) -> None:
        self._copies = copies
        self._rebound: dict[int, Any] = {}
        self._seen: list[object] = []  # So that no id is used again.

    def __call__(self, value: Any) -> Any:
        leaves, structure = tree_flatten(value)
        rebound = [self._leaf(leaf) for leaf in leaves]
        if all(new is old for new, old in zip(rebound, leaves, strict=True)):
            return value
        return tree_unflatten(rebound, structure)

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, nn.Module | Tensor):
            return self._copies.get(id(value), value)
        if not callable(value) or isinstance(value, type):
            return value
        if id(value) not in self._rebound:
            self._seen.append(value)
            self._rebound[id(value)] = value  # For one that holds itself.
            self._rebound[id(value)] = self._callable(value)
        return self._rebound[id(value)]

    def _callable(self, value: Any) -> Any:
        if isinstance(value, MethodType):
            return self._method(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, partial):
            parts = (value.func, value.args, value.keywords)
            return self._remade(value, parts, lambda func, a, k: partial(func, *a, **k))
        return self._remade(value, (getattr(value, "__dict__", {}),), partial(_with_state, value))

    def _remade(self, value: Any, parts: tuple[Any, ...], make: Callable[..., Any]) -> Any:
        rebound = [self(part) for part in parts]
        same = all(new is old for new, old in zip(rebound, parts, strict=True))
        return value if same else make(*rebound)

    def _method(self, method: MethodType) -> Any:
        if any(method.__func__ is kind.forward for kind in FROZEN):
            return self(method.__self__).forward  # A frozen module is of another class.
        return self._remade(method, (method.__func__, method.__self__), MethodType)

    def _function(self, old: FunctionType) -> Any:
        def make(names: dict[str, Any], defaults: Any, keywords: Any, *held: Any) -> FunctionType:
            cells = tuple(
                cell if value is _contents(cell) else CellType(value)
                for cell, value in zip(old.__closure__ or (), held, strict=True)
            )
            scope = old.__globals__ if names is named else old.__globals__ | names
            new = FunctionType(old.__code__, scope, old.__name__, defaults, cells)
            new.__kwdefaults__ = keywords
            vars(new).update(self(vars(old)))
            return new

        found = {name: old.__globals__.get(name) for name in old.__code__.co_names}
        named = {name: each for name, each in found.items() if isinstance(each, nn.Module | Tensor)}
        held = map(_contents, old.__closure__ or ())
        return self._remade(old, (named, old.__defaults__, old.__kwdefaults__, *held), make)


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):  # It is empty.
        return cell.cell_contents
    return None


def _with_state(old: object, state: dict[str, Any]) -> object:
    new = object.__new__(type(old))
    vars(new).update(state)
    return new
