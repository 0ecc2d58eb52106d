"""The programs that the wheel carries, and their entry points."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from . import _native


def program(name: str) -> Path:
    return Path(_native.__file__).with_name("bin") / name


def command() -> NoReturn:
    _become("sherwood")


def server() -> NoReturn:
    _become("sherwood-server")


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program(name), [name, *sys.argv[1:]])
