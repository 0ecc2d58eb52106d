"""Reads the arguments of a module's `forward`.

A step may have hundreds of features, so nothing here does a tensor operation for each: a feature
only says where its keys are, in the caller's own tensors.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays import as_keys
from .._errors import InvalidArgumentError

_INTEGERS = frozenset(
    [torch.int8, torch.int16, torch.int32, torch.int64]
    + [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
)

BAD_OFFSETS = "offsets must start at 0, never decrease and end at the number of keys"


class Bags(NamedTuple):
    """One feature's keys. Indices count the elements of a tensor of any shape, row by row."""

    keys: Tensor
    shape: tuple[int, ...]  # Of the feature's own keys. With no offsets, each row is a bag.
    key_count: int
    bag_count: int
    weights: Tensor | None = None  # Shaped like `keys`.
    offsets: Tensor | None = None
    has_last_offset: bool = True
    first_key: int = 0
    first_bag: int = 0

    def own(self, tensor: Tensor) -> Tensor:
        """The feature's part of `keys` or `weights`, flat."""
        return tensor.reshape(-1).narrow(0, self.first_key, self.key_count)

    def own_offsets(self) -> Tensor:
        """Returns the feature's offsets. They start at 0, and include the end of the last bag."""
        device, count = self.keys.device, self.bag_count
        if self.offsets is None:
            width = self.shape[1] if len(self.shape) > 1 else 1
            return torch.arange(count + 1, device=device) * width
        offsets = self.offsets.narrow(0, self.first_bag, count + int(self.has_last_offset))
        offsets = offsets.to(device, torch.int64)
        if self.has_last_offset:
            return offsets - self.first_key
        return torch.cat([offsets, offsets.new_full((1,), self.key_count)])


def signed(keys: Tensor) -> Tensor:
    return keys.view(torch.int64) if keys.dtype == torch.uint64 else keys.long()


def signed_key(key: int | None) -> int | None:
    return None if key is None else int(as_keys(key).view("int64").item())


def single_keys(keys: Tensor) -> Bags:
    """Reads the input of `torch.nn.Embedding`."""
    _check_integers(keys, "keys")
    count = keys.numel()
    return Bags(keys, keys.shape, count, count)


def bags_of(keys: Any, offsets: Tensor | None, weights: Any, has_last_offset: bool) -> Bags:
    """Reads the input of `torch.nn.EmbeddingBag`, or anything jagged with values and offsets."""
    if is_jagged(keys):
        if offsets is not None:
            raise InvalidArgumentError("a jagged input has its own offsets")
        weights = weights.values() if is_jagged(weights) else weights
        return bags_of(keys.values(), offsets_in(keys), weights, True)
    _check_integers(keys, "keys")
    shape = keys.shape
    if weights is not None and not (isinstance(weights, Tensor) and weights.shape == shape):
        raise InvalidArgumentError(
            f"per_sample_weights must be a tensor of the keys' shape, {tuple(shape)}"
        )
    if len(shape) == 2 and offsets is None:
        return Bags(keys, shape, shape[0] * shape[1], shape[0], weights)
    if not (len(shape) == 1 and isinstance(offsets, Tensor) and offsets.dim() == 1):
        raise InvalidArgumentError(
            "bags are 2-D keys with no offsets, or 1-D keys with a 1-D tensor of offsets, not keys "
            f"of shape {tuple(shape)} with {'no ' if offsets is None else 'these '}offsets"
        )
    _check_integers(offsets, "offsets")
    if (bag_count := offsets.shape[0] - int(has_last_offset)) < 0:
        raise InvalidArgumentError("offsets cannot be empty with include_last_offset")
    return Bags(keys, shape, shape[0], bag_count, weights, offsets, has_last_offset)


def features_of(
    given: Any, names: Sequence[str], *, pooled: bool, has_last_offset: bool, is_weighted: bool
) -> list[Bags]:
    """Reads the input of a collection, and returns its features in the order of `names`."""
    if isinstance(given, Tensor):
        return _columns_of(given, names, pooled)
    if is_jagged(given) and hasattr(given, "keys"):
        return _chosen(_split(given, _weights_in(given) if is_weighted else None), names)
    if not isinstance(given, Mapping):
        raise InvalidArgumentError(
            f"features must be a dict, a tensor or a KeyedJaggedTensor, not {type(given).__name__}"
        )
    features = []
    for name, value in zip(names, _chosen(given, names), strict=True):
        try:
            features.append(_feature_of(value, pooled, has_last_offset, is_weighted))
        except InvalidArgumentError as error:
            raise in_feature(name, error) from None
    return features


def plain_keys(given: Any, names: Iterable[str]) -> list[Tensor] | None:
    """The tensors in which `features_of` would find the keys, if it would find nothing else."""
    if type(given) is Tensor:
        return [given.transpose(0, 1)] if given.dim() > 1 else None
    if not isinstance(given, dict):
        return None
    values: list[Any] = [given.get(name) for name in names]
    return values if all(type(each) is Tensor and not each.is_nested for each in values) else None


def is_jagged(value: object) -> bool:
    if isinstance(value, Tensor):
        return value.is_nested and value.layout == torch.jagged and value.is_contiguous()
    return hasattr(value, "values") and (hasattr(value, "offsets") or hasattr(value, "lengths"))


def offsets_in(jagged: Any) -> Tensor:
    if isinstance(jagged, Tensor) or hasattr(jagged, "offsets"):
        offsets: Tensor = jagged.offsets()
        return offsets
    return torch.nn.functional.pad(jagged.lengths().cumsum(0), (1, 0))


def own_weights_of(jagged: Any) -> Tensor | None:
    return jagged.weights_or_none() if hasattr(jagged, "weights_or_none") else None


def _weights_in(jagged: Any) -> Tensor:
    if (weights := own_weights_of(jagged)) is None:
        raise InvalidArgumentError("the collection is_weighted, and this input has no weights")
    return weights


def _feature_of(value: Any, pooled: bool, has_last_offset: bool, is_weighted: bool) -> Bags:
    if isinstance(value, Tensor) and not value.is_nested:
        if pooled and value.dim() != 1:
            return bags_of(value, None, None, True)
        return single_keys(value)
    if is_jagged(value):
        weighted = is_weighted and not isinstance(value, Tensor)
        return bags_of(value, None, _weights_in(value) if weighted else None, True)
    # A DataLoader makes lists of tuples.
    several = isinstance(value, (tuple, list)) and len(value) in (2, 3)
    parts = value if several and isinstance(value[0], Tensor) else (value, None)
    keys, offsets, weights = (*parts, None)[:3]
    if weights is not None and not pooled:
        raise InvalidArgumentError("rows that are not pooled take no weights")
    return bags_of(keys, offsets, weights, has_last_offset)


def _chosen(given: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    for name in names:
        if name not in given:
            raise InvalidArgumentError(f"feature {name!r} is missing from {list(given)}")
    return [given[name] for name in names]


def check_columns(keys: Tensor, names: Sequence[str], pooled: bool) -> None:
    _check_integers(keys, "keys")
    if keys.dim() < 2 or keys.shape[1] != len(names) or (pooled and keys.dim() > 3):
        raise InvalidArgumentError(
            f"one tensor of keys has a column for each feature: its shape must be (batch, "
            f"{len(names)}) or (batch, {len(names)}, keys in a bag), not {tuple(keys.shape)}"
        )


def _columns_of(keys: Tensor, names: Sequence[str], pooled: bool) -> list[Bags]:
    check_columns(keys, names, pooled)
    by_feature = keys.transpose(0, 1)
    shape = by_feature.shape[1:]
    count = shape.numel()
    return [
        Bags(by_feature, shape, count, shape[0], first_key=i * count) for i in range(len(names))
    ]


def _split(keyed: Any, weights: Tensor | None) -> dict[str, Bags]:
    """The features lie end to end, as do their bags."""
    names, offsets = keyed.keys(), offsets_in(keyed)
    whole = bags_of(keyed.values(), offsets, weights, True)
    if hasattr(keyed, "stride_per_key"):
        strides = keyed.stride_per_key()
    else:
        strides = [whole.bag_count // max(len(names), 1)] * len(names)
    if sum(strides) != whole.bag_count:
        raise InvalidArgumentError(
            f"{whole.bag_count} bags do not divide among {len(names)} features"
        )
    if getattr(keyed, "inverse_indices_or_none", lambda: None)() is not None:
        raise InvalidArgumentError("a KeyedJaggedTensor with inverse_indices is not supported")
    first_bags = [0, *itertools.accumulate(strides)]
    if torch.compiler.is_compiling():
        return dict(zip(names, _split_in_graph(whole, offsets, first_bags), strict=True))
    # TorchRec keeps these on the host, which spares a wait for the device.
    known = hasattr(keyed, "offset_per_key")
    first_keys = list(keyed.offset_per_key()) if known else offsets[first_bags].tolist()
    if first_keys[0] != 0 or first_keys[-1] != whole.key_count or first_keys != sorted(first_keys):
        raise bad_offsets(whole.key_count)
    return {
        name: Bags(
            whole.keys, (end - start,), end - start, bags, weights, offsets, True, start, bag
        )
        for name, bags, bag, (start, end) in zip(
            names, strides, first_bags[:-1], itertools.pairwise(first_keys), strict=True
        )
    }


def _split_in_graph(whole: Bags, offsets: Tensor, first_bags: list[int]) -> list[Bags]:
    """Features' sizes are unknown until the graph runs. Slices would put constraints on them."""
    firsts = torch.stack([offsets[bag] for bag in first_bags])
    torch._assert_async((firsts[0] == 0) & (firsts[-1] == whole.key_count), BAD_OFFSETS)
    features = []
    for i, count in enumerate((firsts[1:] - firsts[:-1]).tolist()):
        places = arange_of_unknown(count, offsets.device) + firsts[i]
        keys = signed(whole.keys).index_select(0, places)
        weights = None if whole.weights is None else whole.weights.index_select(0, places)
        bags = first_bags[i + 1] - first_bags[i]
        own_offsets = offsets.narrow(0, first_bags[i], bags + 1) - firsts[i]
        features.append(Bags(keys, (count,), count, bags, weights, own_offsets))
    return features


def arange_of_unknown(count: int, device: torch.device) -> Tensor:
    """Does `arange` for a count that was read from a tensor.

    Making a tensor of that size tells a tracer that the count is a size.
    """
    return torch.ones(count, dtype=torch.int64, device=device).cumsum(0) - 1


def in_feature(name: str, problem: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"feature {name!r}: {problem}")


def bad_offsets(key_count: int) -> InvalidArgumentError:
    return InvalidArgumentError(f"{BAD_OFFSETS}, {key_count}")


def _check_integers(tensor: object, name: str) -> None:
    if not isinstance(tensor, Tensor):
        raise InvalidArgumentError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in _INTEGERS:
        raise InvalidArgumentError(f"{name} must be integers, not {tensor.dtype}")
    if tensor.is_nested:
        raise InvalidArgumentError(f"{name} cannot be this kind of nested tensor")
