"""How some ranks find an unused part of their store, in which to make a process group.

`dist.new_group` names a group by how many the rank has made. Ranks may disagree on that after one
has tried alone, and a restarted job would find the addresses of the dead one under the same name.
"""

import hashlib
import time
import uuid
from datetime import timedelta

import torch.distributed as dist

from ._wrappers import Members, default_store


def meet(members: Members, purpose: str, timeout: timedelta) -> "dist.Store":
    """Waits for all the members to come for that purpose, or raises RuntimeError."""
    place = hashlib.sha256(repr((members, purpose)).encode()).hexdigest()
    store = dist.PrefixStore(f"sherwood/{place}", default_store())
    me = members.index(dist.get_rank())
    name = _offer_name(store, len(members), timeout) if me == 0 else _take_name(store, me, timeout)
    return dist.PrefixStore(f"{name}/group", store)


def _offer_name(store: "dist.Store", size: int, timeout: timedelta) -> str:
    name = uuid.uuid4().hex
    store.set("offer", name)
    store.wait([f"{name}/{other}" for other in range(1, size)], timeout)
    store.set(f"{name}/agreed", "1")
    return name


def _take_name(store: "dist.Store", me: int, timeout: timedelta) -> str:
    """The offer in the store may be an old one, so this watches for another until one is agreed."""
    deadline, pause = time.monotonic() + timeout.total_seconds(), 0.001
    name, is_new = "", False
    while time.monotonic() < deadline:
        if store.check(["offer"]) and (offer := store.get("offer").decode()) != name:
            name, is_new = offer, store.add(f"{offer}/{me}", 1) == 1
        if is_new and store.check([f"{name}/agreed"]):
            return name
        time.sleep(pause)
        pause = min(2 * pause, 0.1)
    raise RuntimeError("the ranks did not all come")
