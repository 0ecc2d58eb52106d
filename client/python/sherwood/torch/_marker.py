"""How a module tells the model's `zero_grad` from a dense optimizer's.

Both only visit parameters. But an optimizer keeps those that it was made with, and the model asks
for them each time. So the module swaps one of them for a new one whenever gradients begin to wait.
There is always one, since DDP needs every rank to have as many.
"""

import torch
from torch import Tensor, nn


class Marker(nn.Parameter):
    """It stays frozen, or DDP would wait for its gradient."""

    requires_grad = property(lambda self: False, lambda self, value: None)

    @staticmethod
    def like(tensor: Tensor) -> "Marker":
        return Marker(torch.zeros_like(tensor), requires_grad=False)

    def requires_grad_(self, mode: bool = True) -> "Marker":
        return self

    def mark(self) -> None:
        self.grad = torch.zeros_like(self).as_subclass(_Mark)

    def was_cleared(self) -> bool:
        return self.grad is None or getattr(self.grad, "zeroed", False)


class _Mark(Tensor):
    """Its value cannot say that it has been zeroed, since users scale and add to gradients."""

    __torch_function__ = nn.Parameter.__torch_function__

    def zero_(self) -> Tensor:
        self.zeroed = True
        return super().zero_()
