"""Gives a wheel its own copies of shared libraries, which nothing else in a process can meet.

auditwheel renames only the files, and that is not enough. The loader merges C++'s unique symbols
by name, so a second gRPC crashes beside grpcio's. And PyTorch makes the system's libstdc++ global,
where it would take the place of a newer one. So every symbol of these copies is renamed too.
"""

import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path

# glibc, and the unwinder, of which a process must have only one.
_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|gcc_s))\.so")
# A file that needs arithmetic which RHEL 8's lacks gets a copy of this too. The copy's symbols keep
# their names, so the system's, which is loaded first, still does the unwinding.
_LIBGCC = "libgcc_s.so.1"


def bundle(binaries: list[Path], folder: Path) -> str:
    """Copies all that they load into `folder`, and returns the platform tag that they then suit."""
    needed = {name: path for binary in binaries for name, path in _libraries_of(binary)}
    system = [path for name, path in needed.items() if _SYSTEM.match(name)]
    folder.mkdir()
    copies = {
        name: _copy(name, path, folder) for name, path in needed.items() if path not in system
    }

    files = [*binaries, *copies.values()]
    private = _symbols("--defined-only", *copies.values()) - _symbols("--defined-only", *system)
    for file in files:
        _rename(private & _symbols(file), file)
        _point_at(copies, file)
        if re.search(r"Name: GCC_(8|9|\d\d)\.", _output("readelf", "--version-info", file)):
            _point_at({_LIBGCC: _copy(_LIBGCC, needed[_LIBGCC], folder)}, file)
        _output("patchelf", "--set-rpath", f"$ORIGIN/{os.path.relpath(folder, file.parent)}", file)

    versions = re.findall(r"Name: GLIBC_2\.(\d+)", _output("readelf", "--version-info", *files))
    return f"manylinux_2_{max(map(int, versions))}_{platform.machine()}"


def _copy(name: str, path: Path, folder: Path) -> Path:
    copy = folder / name.replace(".so", "-sherwood.so", 1)
    _output("strip", "--strip-unneeded", "-o", copy, path)
    _output("patchelf", "--set-soname", copy.name, copy)
    return copy


def _rename(symbols: set[str], file: Path) -> None:
    with tempfile.NamedTemporaryFile("w") as renames:
        renames.writelines(f"{symbol} {symbol}.sherwood\n" for symbol in symbols)
        renames.flush()
        _output("patchelf", "--rename-dynamic-symbols", renames.name, file)


def _point_at(copies: dict[str, Path], file: Path) -> None:
    arguments = [
        argument
        for name in _output("patchelf", "--print-needed", file).split()
        if name in copies
        for argument in ("--replace-needed", name, copies[name].name)
    ]
    if arguments:
        _output("patchelf", *arguments, file)


def _libraries_of(binary: Path) -> list[tuple[str, Path]]:
    found = re.findall(r"(\S+) => (.+?)(?: \(0x\w+\))?$", _output("ldd", binary), re.MULTILINE)
    if lost := [name for name, path in found if path == "not found"]:
        raise FileNotFoundError(f"{binary.name} needs {', '.join(lost)}, which ldd cannot find")
    return [(Path(name).name, Path(path)) for name, path in found]


def _symbols(*arguments: str | Path) -> set[str]:
    """Leaves out those of type A, which are only the names of versions."""
    table = _output("nm", "--dynamic", "--no-sort", *arguments)
    return set(re.findall(r"^[\w ]+ [^A ] ([^@\s]+)", table, re.MULTILINE))


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, env=os.environ | {"LC_ALL": "C"})
