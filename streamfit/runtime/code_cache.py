"""Machine code on disk: the files that a wheel ships, and the cache of what was compiled since.

A file's name has a digest of everything that determines its content, so code for another source,
numba, Python or CPU is never found. No file time is used, because installers change them.
"""

import contextlib
import functools
import hashlib
import importlib.machinery
import os
import pickle
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
lazy from importlib import metadata

import llvmlite
import numba
from llvmlite import binding as llvm
from numba.misc.appdirs import AppDirs

from streamfit.runtime.machine_code import MachineCode
from streamfit.runtime.targets import Target, get_compile_target, list_supported_baselines

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
PRECOMPILED_DIRECTORY = _PACKAGE_DIRECTORY / "precompiled"

_SHARED_LAYERS = ("runtime", "numerics", "robust")
_KERNELS_REFERENCE = re.compile(r"streamfit\.(\w+)\.kernels")
_QUALIFIED_NAME = re.compile(r"[\w.]+")
_ROCKET_FFT_IMPORT = re.compile(r"\nimport rocket_fft\b")
# The settings of numba that change the generated code.
_CODE_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")
_CHECKSUM_BYTES = 4


def compute_key(function: Callable[..., Any], variant: str, signature: str) -> str | None:
    """Return what identifies an entry point's code, apart from the CPU.

    Return `None` for a function or a layout from outside the package, whose source is not hashed.
    """
    names = [function.__module__, *_QUALIFIED_NAME.findall(variant)]
    if not all(name.startswith("streamfit.") for name in names):
        return None
    source = _collect_sources(function.__module__, variant)
    parts = [
        function.__name__.strip("_<>"),
        f"{function.__module__}.{function.__qualname__} {variant} {signature}",
        hashlib.sha256(source.encode()).hexdigest(),
        numba.__version__,
        llvmlite.__version__,
        # Kernels call this library's C functions directly.
        metadata.version("rocket-fft") if _ROCKET_FFT_IMPORT.search(source) else "",
        # Python's minor release and ABI, the architecture and the operating system.
        sys.implementation.cache_tag,
        importlib.machinery.EXTENSION_SUFFIXES[0],
        llvm.get_process_triple().rstrip("0123456789."),
        *(repr(getattr(numba.config, name)) for name in _CODE_SETTINGS),
    ]
    return "\n".join(parts)


def _collect_sources(module_name: str, variant: str) -> str:
    """Return the text of a module, the shared layers, and all kernels that it or `variant` uses."""
    module_path = module_name.removeprefix("streamfit.").replace(".", "/")
    sources = {path: _read_sources(path) for path in (*_SHARED_LAYERS, module_path)}
    pending = set(_KERNELS_REFERENCE.findall(f"{module_name} {variant} {sources[module_path]}"))
    while pending:
        feature = pending.pop()
        sources[feature] = _read_sources(f"{feature}/kernels")
        pending |= set(_KERNELS_REFERENCE.findall(sources[feature])) - sources.keys()
    return "".join(sources[name] for name in sorted(sources))


@functools.cache
def _read_sources(relative_path: str) -> str:
    """Return the text of a subpackage, or of the module with that path."""
    path = _PACKAGE_DIRECTORY / relative_path
    files = sorted(path.rglob("*.py")) if path.is_dir() else [path.with_suffix(".py")]
    return "".join(file.read_text(encoding="utf-8") for file in files)


def _compute_file_name(key: str, target: Target) -> str:
    function_name = key.partition("\n")[0]
    return f"{function_name}-{hashlib.sha256(f'{key} {target}'.encode()).hexdigest()[:32]}.bin"


def _list_cache_directories() -> list[Path]:
    """Return the directories for compiled code, in numba's own order of preference."""
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR) / "streamfit"]
    user_directory = Path(AppDirs(appname="numba", appauthor=False).user_cache_dir)
    return [_PACKAGE_DIRECTORY / "__pycache__", user_directory / "streamfit"]


def read_code(key: str) -> MachineCode | None:
    """Return the shipped or cached code for `key`. An unreadable or damaged file is ignored."""
    shipped_names = [_compute_file_name(key, target) for target in list_supported_baselines()]
    cached_name = _compute_file_name(key, get_compile_target())
    paths = [PRECOMPILED_DIRECTORY / name for name in shipped_names]
    for path in paths + [directory / cached_name for directory in _list_cache_directories()]:
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            # LLVM aborts the process on damaged machine code.
            if payload and checksum == _compute_checksum(payload):
                return MachineCode(*pickle.loads(payload))
    return None


def write_code(key: str, code: MachineCode) -> None:
    """Write `code` to the first writable cache directory. With none, each process compiles."""
    payload = pickle.dumps(tuple(code))
    for directory in _list_cache_directories():
        path = directory / _compute_file_name(key, get_compile_target())
        temporary_path = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
        try:
            directory.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(_compute_checksum(payload) + payload)
            temporary_path.replace(path)
            return
        except OSError:
            with contextlib.suppress(OSError):
                temporary_path.unlink()


def _compute_checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(_CHECKSUM_BYTES)
