"""Builds the wheel with scikit-build-core, and puts the libraries that it needs in it."""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from private_libraries import bundle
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
            _explain_failure()
            raise
        _wheel("unpack", f"--dest={scratch}/unpacked", bare)
        [root] = Path(scratch, "unpacked").iterdir()
        binaries = [*root.glob("sherwood/_native*.so"), *root.glob("sherwood/bin/*")]
        platform = bundle(binaries, root / "sherwood.libs")
        [metadata] = root.glob("*.dist-info/WHEEL")
        bare_platform = bare.stem.rpartition("-")[2]
        metadata.write_text(metadata.read_text().replace(bare_platform, platform))
        _wheel("pack", f"--dest-dir={wheel_directory}", root)
        return bare.name.replace(bare_platform, platform)


def _wheel(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "wheel", *arguments], check=True)


def _explain_failure() -> None:
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    script = "source scripts/lib/dependencies.sh; explain_failed_build"
    subprocess.run(["bash", "-c", script if has_headers else f"{script} python3-dev"], check=False)
