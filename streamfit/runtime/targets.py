"""The CPUs that machine code is compiled for, and which of them this process can run."""

import functools
from typing import NamedTuple

from llvmlite import binding as llvm
from numba import config
from numba.core.codegen import get_host_cpu_features


class Target(NamedTuple):
    """A CPU, in the format of `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES`."""

    cpu_name: str
    # Such as "+avx2,-avx512f".
    features: str


# Cited: the x86-64 psABI's level 3, with LLVM's names. Haswell (2013) and Zen have it.
_X86_64_V3 = Target(
    "x86-64-v3",
    "+avx,+avx2,+bmi,+bmi2,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,"
    "+ssse3,+xsave",
)
# The instructions that every CPU of an architecture has.
_GENERIC = Target("generic", "")


@functools.cache
def get_compile_target() -> Target:
    """Return the CPU that numba compiles for: the host, unless its settings name another."""
    return Target(
        llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME,
        get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES,
    )


@functools.cache
def list_supported_baselines() -> list[Target]:
    """Return the targets of wheels whose code this process can run, the fastest first.

    A feature must be present in the host, and enabled in numba's settings.
    """
    features = set(get_host_cpu_features().split(",")) & set(
        get_compile_target().features.split(",")
    )
    has_level_3 = features.issuperset(_X86_64_V3.features.split(","))
    return [_X86_64_V3, _GENERIC] if has_level_3 else [_GENERIC]
