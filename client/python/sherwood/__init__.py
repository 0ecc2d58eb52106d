"""The client of Sherwood, a sparse parameter server.

    with sherwood.local(shards=2) as client:  # Or sherwood.connect("a:7440,b:7440").
        table = client.create_table("items", dim=16, optimizer=sherwood.Adagrad(lr=0.05))
        rows = table.pull(keys)
        table.push(keys, gradients)

`sherwood.torch` has PyTorch modules. This module does not import PyTorch.
"""

from . import _native
from ._admin import Admin
from ._arrays import keys_of
from ._background import Pending
from ._batches import PullBatch, PushBatch
from ._calls import Bags
from ._checkpoint import Checkpoint, SavedRows
from ._client import Client, PendingSave, Table, connect, describe_servers
from ._errors import (
    AbortedError,
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
)
from ._frozen import FrozenBatch, FrozenTable
from ._group import Group
from ._infos import (
    CheckpointInfo,
    FollowerInfo,
    GroupInfo,
    Hits,
    Redundancy,
    SavedTable,
    ServerInfo,
    Shrunk,
    SpillInfo,
    TableInfo,
)
from ._inspect import Bin, DeadRows, HotRow, Inspection, Spectrum, Spread, inspect_checkpoint
from ._local import local
from ._receipt import Receipt
from ._settings import (
    SGD,
    Adagrad,
    Adam,
    Constant,
    Credentials,
    Ftrl,
    Normal,
    RowwiseAdagrad,
    TableConfig,
    TruncatedNormal,
    Uniform,
)
from ._table import ScanBatch

__version__ = _native.VERSION

__all__ = [
    "AbortedError",
    "Adagrad",
    "Adam",
    "Admin",
    "AlreadyExistsError",
    "Bags",
    "Bin",
    "Checkpoint",
    "CheckpointInfo",
    "Client",
    "Constant",
    "Credentials",
    "DataLossError",
    "DeadRows",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "FrozenBatch",
    "FrozenTable",
    "Ftrl",
    "FollowerInfo",
    "Group",
    "GroupInfo",
    "Hits",
    "HotRow",
    "Inspection",
    "InvalidArgumentError",
    "Normal",
    "NotFoundError",
    "OutOfRangeError",
    "Pending",
    "PendingSave",
    "PermissionDeniedError",
    "PullBatch",
    "PushBatch",
    "Receipt",
    "Redundancy",
    "ResourceExhaustedError",
    "RowwiseAdagrad",
    "SGD",
    "SavedRows",
    "SavedTable",
    "ScanBatch",
    "ServerInfo",
    "Shrunk",
    "Spectrum",
    "SpillInfo",
    "Spread",
    "Table",
    "TableConfig",
    "TableInfo",
    "TruncatedNormal",
    "UnauthenticatedError",
    "Uniform",
    "connect",
    "describe_servers",
    "inspect_checkpoint",
    "keys_of",
    "local",
]
