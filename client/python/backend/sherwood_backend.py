"""Builds the wheel with scikit-build-core, and has auditwheel put its libraries in it.

auditwheel renames each library, so that none is mistaken for one that Python or PyTorch brings.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            bare = Path(scratch, build.build_wheel(scratch, config_settings, metadata_directory))
        except SystemExit:
            _name_missing_packages()
            raise
        whole = Path(scratch, "whole")
        command = [sys.executable, "-m", "auditwheel", "repair", f"--wheel-dir={whole}", str(bare)]
        subprocess.run(command, check=True)
        [wheel] = whole.iterdir()
        shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
        return wheel.name


def _name_missing_packages() -> None:
    script = 'source scripts/lib/dependencies.sh; missing_packages "${build_packages[@]}"'
    missing = subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.split()
    if missing:
        print(
            "Sherwood builds on these Debian packages, or your system's versions of them:",
            file=sys.stderr,
        )
        print("  apt-get install", *missing, file=sys.stderr)
