"""Clipping, over dense and sparse gradients together."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from .._errors import InvalidArgumentError
from ._module import TableModule
from ._norms import KeyedRows, norm_of, summed
from ._pull import Gradient
from ._ranks import rank_count, ranks


@torch.no_grad()
def clip_grad_norm_(
    parameters: nn.Module | Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """`torch.nn.utils.clip_grad_norm_`, with the rows' gradients. Returns the norm before clipping.

    `parameters` may be a whole model. Under `torch.distributed` every rank must call it. The
    norm is then that of the ranks' mean gradient, as one process with all their data would find.
    If it is not finite, what is finite in the gradients becomes zero.
    """
    norm_type = float(norm_type)
    if not (max_norm >= 0 and norm_type > 0):
        raise InvalidArgumentError("max_norm must not be negative, and norm_type must be positive")
    if isinstance(parameters, nn.Module):
        parameters = parameters.parameters()
    parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    modules = TableModule.owners_of(parameters)
    rows = _rows_of(modules)
    if rank_count() > 1:
        sparse = ranks().norm(rows, norm_type)
    else:
        sparse = norm_of([table.values for table in rows.values()], norm_type)
    dense = [p.grad for p in parameters if p.grad is not None]
    norm = norm_of([sparse, *dense], norm_type)

    factor = (max_norm / (norm + 1e-6)).clamp(max=1).nan_to_num(0)
    for gradient in dense:
        gradient.mul_(factor.to(gradient.device))
    for module in modules:
        module._scale_gradients(factor)
        module._note_overflow(norm * 0)
    return norm


def _rows_of(modules: list[TableModule]) -> dict[str, KeyedRows]:
    """By table, this rank's term in each key's gradient."""
    terms = defaultdict(list)
    for module in modules:
        share = 1 if module._ranks_are_summed else 1 / rank_count()
        for pull, leaves in module._gradients().items():
            for gradient in pull.gradients([leaf.grad for leaf in leaves])():
                feature = gradient.feature
                terms[feature.table.name].append(
                    KeyedRows(feature.keys, _for_each_key(gradient) * share)
                )
    return {name: summed(rows) for name, rows in terms.items()}


def _for_each_key(gradient: Gradient) -> Tensor:
    (_, _, mode, offsets, weights), values, _ = gradient
    if offsets is None:
        return values
    lengths = offsets.diff()
    if mode == "mean":
        values = values / lengths[:, None]
    values = values.repeat_interleave(lengths, dim=0)
    return values if weights is None else values * weights[:, None]
