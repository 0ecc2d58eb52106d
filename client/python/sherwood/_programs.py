"""The programs that the wheel carries, and their entry points."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _native


def program(name: str) -> Path:
    return Path(_native.__file__).with_name("bin") / name


def environment() -> dict[str, str]:
    """This process's, without Sherwood's variables, which are meant for the user's own commands."""
    return {name: value for name, value in os.environ.items() if not name.startswith("SHERWOOD_")}


def command() -> NoReturn:
    os.environ["SHERWOOD_PYTHON"] = sys.executable  # It runs `_formats` there, if it needs them.
    _become("sherwood")


def server() -> NoReturn:
    _become("sherwood-server")


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program(name), [name, *sys.argv[1:]])
