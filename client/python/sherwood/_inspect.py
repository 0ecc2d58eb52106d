"""Looking inside a table. The bundled `sherwood inspect` computes the report."""

import dataclasses
import html
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ._errors import error_of
from ._programs import environment, program
from ._settings import ClientOptions, Credentials, Dtype

Sample = int | Literal["all"] | None

_CODE_BY_EXIT = {
    2: "INVALID_ARGUMENT",
    3: "DEADLINE_EXCEEDED",
    4: "NOT_FOUND",
    5: "UNAUTHENTICATED",
}
_LONGEST_TIMEOUT = 86400


class Bin(NamedTuple):
    """The rows with a value from `low` up to, but not including, `high`."""

    low: float
    high: float
    rows: int


@dataclass(frozen=True)
class Spread:
    """How one number is distributed over the rows: its quantiles, and a histogram."""

    min: float
    p10: float
    median: float
    p90: float
    p99: float
    max: float
    bins: list[Bin]


@dataclass(frozen=True)
class HotRow:
    """One of the rows whose keys have occurred most often."""

    key: int
    count: int
    age: float
    norm: float


@dataclass(frozen=True)
class DeadRows:
    """Counts the rows that show no sign of training.

    A row may be dead in several ways, and counts once in the `total`.
    """

    never_pushed: int
    initial: int
    zero: int
    not_finite: int
    total: int


@dataclass(frozen=True)
class Spectrum:
    """The singular values of a matrix of `rows` of the table's rows."""

    rows: int
    effective_rank: float
    directions_90: int
    """How few directions hold 90% of the sum of squares."""
    directions_99: int
    singular_values: list[float]


@dataclass(frozen=True, repr=False)
class Inspection:
    """A report on a table. It prints as `sherwood inspect` does, and a notebook shows its plots."""

    table: str
    checkpoint: str | None
    dim: int
    dtype: Dtype
    rows: int
    waiting_keys: int
    bytes: int
    sampled_rows: int
    estimates: list[str]
    """The names of the fields that come from a sample."""
    findings: list[str]
    """What looks wrong, in sentences."""
    counts: Spread | None
    """The spreads are None for a table with no rows."""
    ages: Spread | None
    """In seconds on the table's clock."""
    norms: Spread | None
    hottest: list[HotRow]
    dead: DeadRows
    spectrum: Spectrum
    text: str = field(compare=False)
    html: str = field(compare=False)
    """One self-contained page."""

    def __repr__(self) -> str:
        return self.text.rstrip()

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 900px; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def inspect_checkpoint(
    path: str | os.PathLike[str], table: str, *, sample: Sample = None, top: int = 10
) -> Inspection:
    """Reports on a table in a checkpoint, as `Table.inspect` does, with no server.

    `path` is the checkpoint's folder, or its s3:// address. Unless every row is read, the hottest
    keys are only those of the sample.
    """
    if not os.fspath(path):
        raise error_of("INVALID_ARGUMENT", "the checkpoint's path is empty")
    return _run([f"--from-checkpoint={os.fspath(path)}"], table, sample, top)


def inspect_table(
    servers: str, options: ClientOptions, table: str, sample: Sample, top: int
) -> Inspection:
    flags = [f"--servers={servers}", f"--timeout={min(options.timeout, _LONGEST_TIMEOUT)}"]
    for name in (each.name for each in dataclasses.fields(Credentials)):
        if options.credentials is None:
            value = os.environ.get(f"SHERWOOD_{name.upper()}")
        else:
            value = getattr(options.credentials, name)
        if value:
            flags.append(f"--{name.replace('_', '-')}={os.fspath(value)}")
    return _run(flags, table, sample, top)


def _run(flags: list[str], table: str, sample: Sample, top: int) -> Inspection:
    if sample is not None:
        flags = [*flags, "--all" if sample == "all" else f"--sample={sample}"]
    with tempfile.TemporaryDirectory() as folder:
        files = {form: Path(folder, form) for form in ("text", "html")}
        flags = [*flags, *(f"--{form}={path}" for form, path in files.items())]
        result = subprocess.run(
            [program("sherwood"), "inspect", "--json", f"--top={top}", *flags, "--", table],
            env=environment(),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if result.returncode != 0:
            message = result.stderr.removeprefix("sherwood: ").partition("\nRun with --help")[0]
            raise error_of(
                _CODE_BY_EXIT.get(result.returncode, "UNKNOWN"),
                message.strip() or f"sherwood inspect ended with status {result.returncode}",
            )
        forms = {form: path.read_text("utf-8", "replace") for form, path in files.items()}
    return _inspection_of(json.loads(result.stdout) | forms)


def _inspection_of(report: dict[str, Any]) -> Inspection:
    for name in ("counts", "ages", "norms"):
        if spread := report[name]:
            report[name] = Spread(**spread | {"bins": [Bin(**each) for each in spread["bins"]]})
    report["hottest"] = [HotRow(**row | {"key": int(row["key"])}) for row in report["hottest"]]
    report["dead"] = DeadRows(**report["dead"])
    report["spectrum"] = Spectrum(**report["spectrum"])
    return Inspection(**report)
