"""One step's gradients, on their way from the modules to the servers."""

import contextlib
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from .. import _native
from .._calls import write
from .._client import Client
from .._errors import Error, InvalidArgumentError
from .._group import Group
from ._gradients import Round, RowGradients, any_not_finite
from ._lookup import Sum
from ._norms import ByTable, by_table, stored_values
from ._streams import download
from ._team import Team


class Push:
    """One step's push. The trainer's thread makes it without waiting, and any thread can `send`."""

    def __init__(
        self,
        members: Sequence[RowGradients],
        dense_gradients: Iterable[Tensor],
        grad_scale: Tensor | None,
    ) -> None:
        """The last two are for a step under a GradScaler. `dense_gradients` is read only then."""
        taken = [member.take() for member in members]
        rounds = [each for of_member in taken for each in of_member]
        if grad_scale is not None:
            for each in rounds:
                each.unscale(grad_scale.reciprocal())
        overflow = _overflow(rounds, dense_gradients)
        for member in members:
            if member.exist():
                member.current = Round(overflows=overflow, pushed=True)

        self._rounds = [each for each in rounds if each.sums]
        # Another rank may still ask for the norm of these.
        self._last = {id(own[-1]) for own in taken if own}
        self._scales = [each.scale for each in self._rounds]
        self._download = download(
            [total.data for each in self._rounds for total in each.sums]
            + [scale for scale in self._scales if isinstance(scale, Tensor)]
            + overflow
        )

    def __bool__(self) -> bool:
        return bool(self._rounds)

    def send(
        self,
        target: Client | Group,
        team: Team | None,
        rates: dict[str, float],
        event_time_us: int | None,
    ) -> None:
        """With a team, the ranks first agree on whether the step has overflowed."""
        on_host = iter(self._download())
        sums = [[Sum(total.keys, next(on_host)) for total in each.sums] for each in self._rounds]
        scales = [float(next(on_host)) if isinstance(s, Tensor) else s for s in self._scales]
        overflowed, boost = any(map(bool, on_host)), 1.0

        def own_rows() -> ByTable:
            pairs = zip(self._rounds, sums, strict=True)
            return by_table(total for each, own in pairs if id(each) in self._last for total in own)

        if team is not None:
            overflowed, boost = team.step(overflowed, own_rows)
        addresses = []
        for own, scale in () if overflowed else zip(sums, scales, strict=True):
            for total in own:
                if scale * boost != 1:
                    total.values.mul_(scale * boost)
                addresses.append((total.keys, total.data.data_ptr()))
        try:
            _send(target, addresses, rates, event_time_us)
        except InvalidArgumentError as error:
            # The other ranks are in this step, and cannot be asked to wait for another try.
            if team is not None and error.receipt and error.receipt.outcome == "not_applied":
                with contextlib.suppress(Error):  # The group may be broken.
                    _send(target, [], rates, None)
            raise


def _send(
    target: Client | Group,
    sums: list[tuple[_native.UniqueKeys, int]],
    rates: dict[str, float],
    event_time_us: int | None,
) -> None:
    native = target._native

    def push(receipt: _native.Receipt) -> None:
        _native.push_sums(native, sums, rates, event_time_us, receipt)

    if isinstance(target, Group):
        target._step(lambda: write(push))
    else:
        write(push)


def _overflow(rounds: Sequence[Round], dense_gradients: Iterable[Tensor]) -> list[Tensor]:
    """One flag, or none if no GradScaler has seen the rounds."""
    flags = list({id(flag): flag for each in rounds for flag in each.overflows}.values())
    if not flags:
        return []
    # The dense optimizer skips a step that overflowed only there, so this one does too.
    dense = stored_values(dense_gradients)
    largest = [torch.nn.utils.get_total_norm(dense, torch.inf)] if dense else []
    device = flags[0].device
    found = torch.stack([flag.reshape(()).to(device) for flag in flags]).any()
    return [found | any_not_finite(largest, device)]
