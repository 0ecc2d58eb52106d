"""A model's dense state and its tables, as one checkpoint. The first is its attachment."""

import functools
import io
import uuid
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import nn

from .. import _native
from .._errors import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from .._infos import CheckpointInfo
from . import _wrappers
from ._module import one_client, table_modules, tables_of
from ._ranks import shared_ranks

_Result = TypeVar("_Result")

# In the checkpoint's metadata. Its value is random, and is in the attachment too.
_SAVE_ID = "sherwood.torch"


def save(
    name: str,
    model: nn.Module,
    state: Mapping[str, Any] | None = None,
    *,
    incremental: bool = False,
    overwrite: bool = False,
) -> None:
    """Saves the model's dense weights and its tables, on the servers. Every rank must call it.

        save("last", model, {"dense": dense, "sparse": sparse, "epoch": epoch})

    If this function has already saved the same tables under this name, the new checkpoint replaces
    the old one atomically.

    Args:
        state: Optimizers, schedulers and anything else that has a `state_dict`, and plain values
            such as numbers, strings, tensors and lists of them. The first rank's are kept.
        incremental: Saves only the rows that have changed, as `Client.save` does.
        overwrite: Also replaces a checkpoint of that name that is not of this model.
    """
    from . import _dense_state  # It takes a second to import.

    job = _Job(model, "save")
    job.each(job.finish_steps)
    saved: dict[str, Any] = {
        "model": _dense_state.state_of_model(model),
        "states": {},
        "values": {},
    }
    for key, value in _checked(state).items():
        if _has_state(value):
            saved["states"][key] = _dense_state.state_of(value, model)
        else:
            saved["values"][key] = value

    def write() -> None:
        existing = {info.name: info for info in job.client.admin.list_checkpoints()}.get(name)
        if not (overwrite or existing is None or _is_replaceable(existing, job)):
            raise AlreadyExistsError(
                f"checkpoint {name!r} exists, and is not of this model: give another name, or "
                "pass overwrite=True"
            )
        saved.update({_SAVE_ID: uuid.uuid4().hex, "tables": job.tables})
        job.client.save(
            name,
            tables=job.tables,
            incremental=incremental,
            metadata={_SAVE_ID: saved[_SAVE_ID]},
            overwrite=overwrite or (existing is not None and existing.error is None),
            attachment=_encoded(saved),
        )

    job.first(write)


def load(
    name: str,
    model: nn.Module,
    state: Mapping[str, Any] | None = None,
    *,
    missing_ok: bool = False,
) -> dict[str, Any]:
    """Restores what `save` kept, and returns its plain values. Every rank must call it.

        epoch = load("last", model, {"dense": dense}, missing_ok=True).get("epoch", 0)

    Args:
        state: What to load besides the model, by the names that it was saved under.
        missing_ok: If there is no such checkpoint, changes nothing and returns an empty dict.
    """
    from . import _dense_state

    job = _Job(model, "load")
    things = {key: value for key, value in _checked(state).items() if _has_state(value)}
    job.each(job.client._connection.background.drain)
    saved = job.each(lambda: _read(job, name, things, missing_ok))
    if saved is None:
        return {}
    # The dense state goes first, so a checkpoint that does not fit the model costs it no rows.
    _dense_state.load_model(model, saved["model"])
    for key, thing in things.items():
        _dense_state.load_into(thing, model, saved["states"][key])

    def restore() -> None:
        if job.client.restore(name, tables=job.tables).metadata.get(_SAVE_ID) != saved[_SAVE_ID]:
            raise AbortedError(f"checkpoint {name!r} was overwritten meanwhile: load it again")

    job.first(restore)
    for module in job.modules:
        module.rows.progress.note_restored()
        module._loads += 1
        module.rows.gradients.clear()
    values: dict[str, Any] = saved["values"]
    return values


def keep_rows(model: nn.Module) -> None:
    """After `load_state_dict`, lets the model go on with the rows that the servers have now."""
    for module in table_modules(model):
        module.rows.progress.keep_rows()


class _Job:
    """A model, and the ranks that share it."""

    def __init__(self, model: nn.Module, function: str) -> None:
        self.modules = table_modules(model)
        _wrappers.reshard(model)
        self.handles = tables_of(self.modules)
        self.client = one_client(self.handles)
        members = _wrappers.members_of(model) or self.modules[0].rows.scope.ranks
        self._ranks = None
        if len(members) > 1:
            must = f"call sherwood.torch.{function}"
            self._ranks = shared_ranks(members, self.client._connection.options.timeout, must)
            self._ranks.say([0], must)

    @functools.cached_property
    def tables(self) -> list[str]:
        """Their names now. After a rename, the name of a handle may be another table's."""
        return sorted({_native.current_name(table._native) for table in self.handles})

    def finish_steps(self) -> None:
        """Raises if the rows are then from another step than the dense weights."""
        self.client.flush()
        for module in self.modules:
            module.rows.progress.check()

    def each(self, work: Callable[[], _Result]) -> _Result:
        return work() if self._ranks is None else self._ranks.together(work)

    def first(self, work: Callable[[], None]) -> None:
        self.each(work if self._ranks is None or self._ranks.me == 0 else lambda: None)


def _checked(state: Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not (state is None or isinstance(state, Mapping)):
        raise InvalidArgumentError(
            f"state must be a dict, such as {{'dense': optimizer}}, not {type(state).__name__}"
        )
    return state or {}


def _has_state(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _is_replaceable(info: CheckpointInfo, job: _Job) -> bool:
    """Returns whether a save may overwrite it. The servers decide for a damaged checkpoint."""
    names = sorted(table.config.name for table in info.tables)
    opened_as = sorted({table.name for table in job.handles})
    is_ours = _SAVE_ID in info.metadata and names in (job.tables, opened_as)
    return info.error is not None or is_ours


def _encoded(saved: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(file):
        raise InvalidArgumentError(
            f"the state could not be loaded again, since it has {', '.join(sorted(unsafe))}: give "
            "Python's own numbers, strings, lists and dicts, or tensors"
        )
    return file.getvalue()


def _read(job: _Job, name: str, things: Mapping[str, Any], missing_ok: bool) -> Any:
    admin = job.client.admin
    try:
        attachment = admin.read_attachment(name)
    except NotFoundError:
        if missing_ok:
            return None
        raise
    except DataLossError as error:
        # A crash has cut the first save under this name short.
        if missing_ok and "is incomplete" in str(error):
            return None
        raise
    if _SAVE_ID.encode() not in attachment:
        raise FailedPreconditionError(
            f"checkpoint {name!r} is not from sherwood.torch.save, so it has no dense state: "
            "client.restore restores its tables alone"
        )
    saved = torch.load(io.BytesIO(attachment), map_location="cpu", weights_only=True)
    if missing := sorted(things.keys() - saved["states"].keys()):
        raise InvalidArgumentError(
            f"checkpoint {name!r} has no state for {missing}, only for {sorted(saved['states'])}"
        )
    if missing := sorted(set(job.tables) - set(saved["tables"])):
        raise NotFoundError(f"checkpoint {name!r} has no table {missing[0]!r}")
    return saved
