"""Settings of tables and clients. The C++ client checks them; docs/tables.md has the formulas."""

import os
from dataclasses import dataclass
from typing import Literal, get_args

Dtype = Literal["float32", "float16", "bfloat16"]
Eviction = Literal["none", "lru", "lfu"]
Layout = Literal["auto", "packed"]
Path = str | os.PathLike[str]
Transport = Literal["auto", "grpc"]


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent, which keeps no optimizer state."""

    _kind = "sgd"
    lr: float = 0.01
    weight_decay: float = 0


@dataclass(frozen=True)
class Adagrad:
    """Adagrad, which keeps one float of state for each weight."""

    _kind = "adagrad"
    lr: float = 0.01
    eps: float = 1e-10
    initial_accumulator: float = 0
    weight_decay: float = 0


@dataclass(frozen=True)
class RowwiseAdagrad:
    """Adagrad with one float of state for each row."""

    _kind = "rowwise_adagrad"
    lr: float = 0.01
    eps: float = 1e-10
    initial_accumulator: float = 0
    weight_decay: float = 0


@dataclass(frozen=True)
class Adam:
    """Adam, with weight decay as in AdamW.

    It keeps two floats of state for each weight, and counts steps for each row.
    """

    _kind = "adam"
    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0


@dataclass(frozen=True)
class Ftrl:
    """FTRL-Proximal, which keeps two floats of state for each weight."""

    _kind = "ftrl"
    lr: float = 0.05
    beta: float = 1
    l1: float = 0
    l2: float = 0


@dataclass(frozen=True)
class Uniform:
    """Draws a new row's weights evenly from `low` to `high`."""

    _kind = "uniform"
    low: float = -0.01
    high: float = 0.01


@dataclass(frozen=True)
class Constant:
    """Starts every weight of a new row at `value`."""

    _kind = "constant"
    value: float = 0


@dataclass(frozen=True)
class Normal:
    """Draws a new row's weights from a normal distribution."""

    _kind = "normal"
    mean: float = 0
    stddev: float = 0.01


@dataclass(frozen=True)
class TruncatedNormal:
    """Draws a new row's weights from a normal distribution, cut off at two `stddev`."""

    _kind = "truncated_normal"
    mean: float = 0
    stddev: float = 0.01


Optimizer = SGD | Adagrad | RowwiseAdagrad | Adam | Ftrl
Initializer = Uniform | Constant | Normal | TruncatedNormal

KINDS = {kind._kind: kind for kind in get_args(Optimizer) + get_args(Initializer)}


@dataclass(frozen=True)
class TableConfig:
    """A table's settings, as `Client.create_table` takes them."""

    name: str
    dim: int
    optimizer: Optimizer
    initializer: Initializer
    seed: int | None
    layout: Layout
    dtype: Dtype
    min_count: int
    admit_probability: float
    ttl_seconds: int
    max_rows: int
    eviction: Eviction
    half_life_seconds: int
    spill: bool = False


@dataclass(frozen=True)
class GroupOptions:
    name: str
    size: int
    worker: int
    reduction: Literal["mean", "sum"]


@dataclass(frozen=True, kw_only=True)
class Credentials:
    """How a client and its servers prove who they are. With nothing set, there is no TLS.

    The files are read once, on connecting. docs/security.md explains them.
    """

    tls_ca: Path | None = None
    tls_server_name: str | None = None
    client_cert: Path | None = None
    client_key: Path | None = None
    token_file: Path | None = None


@dataclass(frozen=True)
class ClientOptions:
    timeout: float = 60
    max_async_calls: int = 4
    accept_data_loss: bool = False
    credentials: Credentials | None = None
    wire_dtype: Dtype = "float32"
    gradient_dtype: Dtype = "float32"
    transport: Transport | None = None
    pool_on_servers: bool = False
