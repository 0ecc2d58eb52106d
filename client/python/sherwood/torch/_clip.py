"""Clipping, over dense and sparse gradients together."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .._errors import InvalidArgumentError
from ._norms import norm_of


@torch.no_grad()
def clip_grad_norm_(
    parameters: nn.Module | Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Clips gradients as `torch.nn.utils.clip_grad_norm_` does, and returns their norm.

    It also takes a whole model, and sparse gradients. If the norm is not finite, every finite value
    in the gradients becomes zero.
    """
    norm_type = float(norm_type)
    if not (max_norm >= 0 and norm_type > 0):
        raise InvalidArgumentError("max_norm must not be negative, and norm_type must be positive")
    if isinstance(parameters, nn.Module):
        parameters = parameters.parameters()
    parameters = [parameters] if isinstance(parameters, Tensor) else parameters
    gradients = [gradient for p in parameters if (gradient := p.grad) is not None]
    norm = norm_of(gradients, norm_type)
    factor = (max_norm / (norm + 1e-6)).clamp(max=1).nan_to_num(0)
    for gradient in gradients:
        gradient.mul_(factor.to(gradient.device))
    return norm
